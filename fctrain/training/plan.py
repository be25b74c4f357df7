"""What a run would do and need, worked out from its data and the model's tokenizer and config. No weights are read."""

import math
import random
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import torch

from fctrain.augment.step import StepAugmenter
from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.chat.encoder import Encoded
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.console import log
from fctrain.demo.tiny_model import save_tiny_model
from fctrain.evaluation.cases import Case
from fctrain.models.local.adapters import check_adapter
from fctrain.models.local.base import BaseLM, open_model
from fctrain.runs.folder import dpo_stage_name
from fctrain.runs.metrics import HELD_OUT_SPLITS
from fctrain.training.corpus import describe, load_corpus
from fctrain.training.curriculum import SftStage, StepEncoder, plan_curriculum
from fctrain.training.dialect import dialect_of
from fctrain.training.general_chat import adds_rows, stand_in_rows, with_general_chat
from fctrain.training.given_data import GivenData
from fctrain.training.memory import GIB, MemoryEstimator, usable_bytes
from fctrain.training.mining import prompts_of_round
from fctrain.training.pairs import encode_pair
from fctrain.training.plan_types import DevicePlan, DpoRoundPlan, MemoryPlan, Plan, SftStagePlan
from fctrain.training.preflight import cases_of_split, fit_corpus, mining_solutions, require_work, select_cases
from fctrain.training.rehearsal import most_steps, rehearsal_rows
from fctrain.training.time_estimate import estimate_time, step_schedules, time_estimator
from fctrain.tree.packing import PLAIN, packing_of
from fctrain.tree.schedule import PASS_OVERHEAD

USUAL_GPU_GIB = (24, 40, 80)
PASS_BUDGETS = tuple(2**power for power in range(9, 17))
GENERATION_BUDGETS = tuple(2**power for power in range(12, 19))
CHECKPOINTING_SLOWDOWN = 1.4  # how much longer a pass takes with activation checkpointing
FORWARD_SHARE = 0.4  # how long a pass without a graph takes, against a forward and backward pass
SAMPLED_STEPS = 10  # of each stage, on which the token budgets are compared
COUNTED_ROWS = 5000  # a stage that trains on no more rows than this, over all epochs, has all its tokens counted
SAMPLED_ROWS = 1000  # about how many rows of a larger stage are tokenized

Step = list[Encoded]


def plan_run(config: Config, given: GivenData, world_size: int, gpu_gib: float | None, tflops: float | None) -> Plan:
    """Without `gpu_gib`, memory is planned for this machine's GPU, or else for the usual sizes."""
    corpus = load_corpus(config, given.load_tools, given.rows, given.load_environment(config))
    settings = config.model
    device = "cpu" if config.runtime.device == "cpu" else "cuda"
    if settings.dtype in ("auto", "fastest") and device == "cuda":
        settings = settings.model_copy(update={"dtype": "bfloat16"})
    with tempfile.TemporaryDirectory() as scratch:
        if settings.name == TINY_MODEL:
            save_tiny_model(Path(scratch))
            settings = settings.model_copy(update={"name": scratch})
        base = open_model(
            settings, torch.device("cpu"), tree=config.packing == "tree", weights=False, dialect=dialect_of(config)
        )
        weightless_model = check_adapter(base, config.adapter)

    windows, preferences = fit_corpus(corpus, base, config)
    describe(corpus, listed=False)
    sft_stages = plan_curriculum(windows, config)
    if sft_stages and adds_rows(config):
        log.info("General chat: its rows are counted with stand-ins for the base model's answers.")
        sft_stages = plan_curriculum(with_general_chat(windows, partial(stand_in_rows, config=config), base), config)
    sampled_cases, _ = cases_of_split(corpus, "mining", config, base)
    mining_cases = sampled_cases
    if corpus.tasks:  # A task's time is estimated from its solution's turns, or from its opening if it has no solution.
        mining_cases = select_cases(corpus.mining, "mining", config, base)[0] or sampled_cases
    require_work(sft_stages, mining_cases, preferences, corpus, config)

    # The longest row, or both sides of the longest pair, bounds how many keys and values a pass attends to.
    sft_plans, sampled_steps, longest = [], [], 0
    for stage in sft_stages:
        steps, step_count = _steps_of(stage, base, config, corpus.distractors)
        sft_plans.append(_sft_stage_plan(stage, steps, step_count, base, config, world_size))
        sampled_steps += steps[:SAMPLED_STEPS]
        longest = max(longest, *(len(row) for step in steps for row in step))
        if len(steps) < step_count:  # The sample may well miss the longest row.
            longest = max(longest, base.encoder.length(max(stage.windows, key=_characters)))
    for row in corpus.mining if mining_cases else ():
        longest = max(longest, min(base.encoder.length(row.item), base.window))
    for pair in preferences:
        encoded = encode_pair(pair.preference, base)
        longest = max(longest, packing_of(base.tree).added_tokens([], (encoded.chosen, encoded.rejected)))

    rehearsals = _rehearsals(sampled_cases, mining_solutions(corpus), base, config)
    dpo_plans = _dpo_round_plans(len(sampled_cases), len(preferences), rehearsals, config)
    stages: tuple[SftStagePlan | DpoRoundPlan, ...] = (*sft_plans, *dpo_plans)
    memory = time = None
    if base.tree:
        estimator = MemoryEstimator.from_model(weightless_model, base.dtype.itemsize, base.quantized, device)
        memory = _memory_plan(estimator, config, longest, world_size, _gpu_sizes(gpu_gib), sampled_steps)
        held_out = [select_cases(corpus.parts()[split], split, config, base)[0] for split in HELD_OUT_SPLITS]
        time = estimate_time(
            time_estimator(estimator, config, world_size, gpu_gib, tflops),
            config,
            base,
            stages=stages,
            sampled_steps=sampled_steps,
            held_out_cases=[case for cases in held_out for case in cases],
            mining_cases=mining_cases,
            preferences=[pair.preference for pair in preferences],
            rehearsals=rehearsals,
        )
    return Plan(
        model=config.model.name,
        dtype=str(base.dtype).removeprefix("torch."),
        quantization=settings.quantization,
        processes=world_size,
        rows={name: len(rows) for name, rows in corpus.parts().items()},
        dropped=len(corpus.dropped),
        longest_row=longest,
        stages=stages,
        memory=memory,
        time=time,
    )


def _steps_of(stage: SftStage, base: BaseLM, config: Config, distractors: Sequence[ToolSpec]) -> tuple[list[Step], int]:
    """Returns the stage's steps, or a seeded sample of them if it is large, and how many steps it has."""
    augmenter = StepAugmenter(config.augment, stage.windows, distractors)
    encoder = StepEncoder(stage, base.encoder, base.window, config, augmenter)
    step_count, sample_size = len(encoder.steps), math.ceil(SAMPLED_ROWS / stage.settings.rows_per_step)
    numbers: Sequence[int] = range(step_count)
    if sum(map(len, encoder.steps)) > COUNTED_ROWS and sample_size < step_count:
        numbers = random.Random(f"{config.seed} plan").sample(numbers, sample_size)
        log.info("%s: its tokens are estimated from %d of its %d steps.", stage.name, sample_size, step_count)
    return [encoder.encode(number) for number in numbers], step_count


def _characters(row: Conversation) -> int:
    texts = [message.content for message in row.messages] + [tool.definition_json for tool in row.tools]
    return sum(map(len, texts)) + sum(len(call.arguments_json) for call in row.calls())


def _sft_stage_plan(
    stage: SftStage, steps: list[Step], step_count: int, base: BaseLM, config: Config, world_size: int
) -> SftStagePlan:
    """`steps` are all of the stage's `step_count` steps, or a sample of them."""
    tokens = sum(len(row) for step in steps for row in step)
    computed = _computed_tokens(steps, base, config.runtime.tokens_per_pass, world_size)
    scale = step_count / len(steps)
    return SftStagePlan(
        name=stage.name,
        rows=len(stage.windows),
        steps=step_count,
        tokens=round(scale * tokens),
        trained_tokens=round(scale * sum(int(row.loss_mask.sum()) for step in steps for row in step)),
        computed_tokens=round(scale * computed),
        sharing=tokens / computed,
        counted_steps=len(steps),
    )


def _rehearsals(
    cases: Sequence[Case], solutions: Mapping[str, Conversation], base: BaseLM, config: Config
) -> dict[str, list[Encoded]]:
    """Returns the rows that each DPO round rehearses, by the round's name."""
    dpo, rehearsals = config.dpo, {}
    for number in range(1, dpo.rounds + 1):
        prompts = prompts_of_round(cases, number, dpo.mining) if dpo.rehearsal_weight else []
        rehearsals[dpo_stage_name(number)] = [row for _, row in rehearsal_rows(prompts, solutions, base)]
    return rehearsals


def _dpo_round_plans(
    mining_cases: int, preferences: int, rehearsals: Mapping[str, list[Encoded]], config: Config
) -> list[DpoRoundPlan]:
    dpo, mining = config.dpo, config.dpo.mining
    prompts = min(mining_cases, mining.max_prompts)
    pairs = preferences
    if prompts:
        pairs += max(prompts * min(mining.pairs_per_prompt, mining.samples), mining.min_pairs)
    if not pairs:
        return []
    samples = prompts * mining.samples
    return [
        DpoRoundPlan(name, samples, pairs, most_steps(pairs, len(rows), dpo), len(rows), sum(map(len, rows)))
        for name, rows in rehearsals.items()
    ]


def _computed_tokens(steps: list[Step], base: BaseLM, budget: int, world_size: int) -> int:
    """How many tokens go through the model, in all processes together, when the steps are cut into passes."""
    if base.tree:
        return sum(schedule.computed_tokens for schedule in step_schedules(steps, budget, world_size))
    computed = 0
    for step in steps:
        for batches in PLAIN.batches([(row,) for row in step], budget, world_size):
            computed += sum(len(batch) * max(len(step[index]) for index in batch) for batch in batches)
    return computed


def _gpu_sizes(gpu_gib: float | None) -> list[float]:
    if gpu_gib:
        return [gpu_gib * GIB]
    if torch.cuda.is_available():
        return [torch.cuda.get_device_properties(0).total_memory]
    return [size * GIB for size in USUAL_GPU_GIB]


def _memory_plan(
    estimator: MemoryEstimator,
    config: Config,
    longest_row: int,
    world_size: int,
    gpu_sizes: Sequence[float],
    sampled_steps: list[Step],
) -> MemoryPlan:
    runtime = config.runtime
    shards = world_size if runtime.shard_base else 1
    optimizers = [config.sft.optimizer, config.dpo.optimizer] if config.dpo.rounds else [config.sft.optimizer]

    @cache
    def time_and_kept_tokens(budget: int) -> tuple[float, int]:
        """The sampled steps' time, in tokens, and the most tokens whose keys and values the run keeps at once."""
        work, kept = 1.0, 0
        for schedule in step_schedules(sampled_steps, budget, world_size):
            work += schedule.backward_tokens + FORWARD_SHARE * (schedule.computed_tokens - schedule.backward_tokens)
            kept = max(kept, schedule.peak_kept_tokens())
        # The longest row may be in no sampled step, and DPO's steps are not known until their pairs are mined.
        if longest_row > budget or config.dpo.rounds:
            kept = max(kept, longest_row)
        return work * (1 + PASS_OVERHEAD / budget), kept

    def training_bytes(budget: int, checkpointing: bool) -> float:
        _, kept = time_and_kept_tokens(budget)
        return max(
            estimator.training_bytes(budget, name, checkpointing=checkpointing, shards=shards, kept_tokens=kept)
            for name in optimizers
        )

    def generation_bytes(budget: int) -> float:
        return estimator.generation_bytes(max(budget, longest_row + config.eval.max_new_tokens))

    def training_time(choice: tuple[int, bool]) -> float:
        """Checkpointing repeats most of the forward pass, but its larger passes may save more than that costs."""
        budget, checkpointing = choice
        relative_time, _ = time_and_kept_tokens(budget)
        return relative_time * (CHECKPOINTING_SLOWDOWN if checkpointing else 1)

    def quickest_settings(room: float) -> dict[str, int | bool] | None:
        choices = [(budget, checkpointing) for checkpointing in (False, True) for budget in PASS_BUDGETS]
        choices = [choice for choice in choices if training_bytes(*choice) <= room]
        generation_budgets = [budget for budget in GENERATION_BUDGETS if generation_bytes(budget) <= room]
        if not choices or not generation_budgets:
            return None
        budget, checkpointing = min(choices, key=training_time)
        return {
            "tokens_per_pass": budget,
            "activation_checkpointing": checkpointing,
            "generation_tokens": max(generation_budgets),
        }

    training = round(training_bytes(runtime.tokens_per_pass, runtime.activation_checkpointing))
    generation = round(generation_bytes(runtime.generation_tokens))
    devices = []
    for size in gpu_sizes if estimator.device == "cuda" else ():
        room = usable_bytes(size)
        devices.append(DevicePlan(round(size), max(training, generation) <= room, quickest_settings(room)))
    return MemoryPlan(estimator.device, round(estimator.weight_bytes(shards)), training, generation, tuple(devices))
