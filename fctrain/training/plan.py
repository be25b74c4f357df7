"""What a run would do and need, worked out from its data and the model's tokenizer and config. No weights are read."""

import math
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import torch

from fctrain.chat.conversation import ToolSpec
from fctrain.chat.encoder import Encoded
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.data.token_cache import cached_encoder
from fctrain.demo.tiny_model import save_tiny_model
from fctrain.models.local.adapters import check_adapter
from fctrain.models.local.base import BaseLM, open_model
from fctrain.training.corpus import describe, load_corpus
from fctrain.training.curriculum import SftStage, encode_steps, plan_curriculum
from fctrain.training.given_data import GivenData
from fctrain.training.memory import GIB, MemoryEstimator, usable_bytes
from fctrain.training.pairs import encode_pair
from fctrain.training.plan_types import DevicePlan, DpoRoundPlan, MemoryPlan, Plan, SftStagePlan
from fctrain.training.preflight import encode_corpus, require_work, select_cases
from fctrain.tree.packing import pack, packing_of

USUAL_GPU_GIB = (24, 40, 80)
PASS_BUDGETS = tuple(2**power for power in range(9, 17))
GENERATION_BUDGETS = tuple(2**power for power in range(12, 19))
CHECKPOINTING_SLOWDOWN = 1.4  # how much longer a pass takes with activation checkpointing
PASS_OVERHEAD = 512  # the fixed cost of a pass, in tokens
SAMPLED_STEPS = 10  # of each stage, on which the token budgets are compared

Step = list[Encoded]


def plan_run(config: Config, given: GivenData, world_size: int, gpu_gib: float | None) -> Plan:
    """Without `gpu_gib`, memory is planned for this machine's GPU, or else for the usual sizes."""
    corpus, settings = load_corpus(config, given.load_tools, given.rows), config.model
    device = "cpu" if config.runtime.device == "cpu" else "cuda"
    if settings.dtype in ("auto", "fastest") and device == "cuda":
        settings = settings.model_copy(update={"dtype": "bfloat16"})
    with tempfile.TemporaryDirectory() as scratch:
        if settings.name == TINY_MODEL:
            save_tiny_model(Path(scratch))
            settings = settings.model_copy(update={"name": scratch})
        base = open_model(settings, torch.device("cpu"), tree=config.packing == "tree", weights=False)
        weightless_model = check_adapter(base, config.adapter)

    windows, preferences = encode_corpus(corpus, base, config)
    describe(corpus, listed=False)
    sft_stages = plan_curriculum(windows, config)
    mining_cases, _ = select_cases(corpus.mining, "mining", config, base)
    require_work(sft_stages, mining_cases, preferences, corpus, config)

    # The longest row matters because a row, or both sides of a pair, always goes through the model in one pass.
    sft_plans, sampled_steps, longest = [], [], 0
    for stage in sft_stages:
        steps = _steps_of(stage, base, config, corpus.distractors)
        sft_plans.append(_sft_stage_plan(stage, steps, base, config, world_size))
        sampled_steps += steps[:SAMPLED_STEPS]
        longest = max(longest, *(len(row) for step in steps for row in step))
    for row in corpus.mining if mining_cases else ():
        longest = max(longest, min(len(base.encoder.encode(row.item)), base.window))
    for pair in preferences:
        encoded = encode_pair(pair.preference, base)
        longest = max(longest, packing_of(base.tree).added_tokens([], (encoded.chosen, encoded.rejected)))

    @cache
    def relative_time(budget: int) -> float:
        return (1 + _computed_tokens(sampled_steps, base, budget, world_size)) * (1 + PASS_OVERHEAD / budget)

    memory = None
    if base.tree:
        estimator = MemoryEstimator.from_model(weightless_model, base.dtype.itemsize, base.quantized, device)
        memory = _memory_plan(estimator, config, longest, world_size, _gpu_sizes(gpu_gib), relative_time)
    return Plan(
        model=config.model.name,
        dtype=str(base.dtype).removeprefix("torch."),
        quantization=settings.quantization,
        processes=world_size,
        rows={name: len(rows) for name, rows in corpus.parts().items()},
        dropped=len(corpus.dropped),
        longest_row=longest,
        stages=(*sft_plans, *_dpo_round_plans(len(mining_cases), len(preferences), config)),
        memory=memory,
    )


def _steps_of(stage: SftStage, base: BaseLM, config: Config, distractors: Sequence[ToolSpec]) -> list[Step]:
    with cached_encoder(base.encoder) as encoder:
        rows, steps = encode_steps(stage, encoder, base.window, config, distractors)
    return [[rows[index] for index in step] for step in steps]


def _sft_stage_plan(stage: SftStage, steps: list[Step], base: BaseLM, config: Config, world_size: int) -> SftStagePlan:
    tokens = sum(len(row) for step in steps for row in step)
    computed = _computed_tokens(steps, base, config.runtime.tokens_per_pass, world_size)
    return SftStagePlan(
        name=stage.name,
        rows=len(stage.windows),
        steps=len(steps),
        tokens=tokens,
        trained_tokens=sum(int(row.loss_mask.sum()) for step in steps for row in step),
        computed_tokens=computed,
        sharing=tokens / computed,
    )


def _dpo_round_plans(mining_cases: int, preferences: int, config: Config) -> list[DpoRoundPlan]:
    dpo, mining = config.dpo, config.dpo.mining
    prompts = min(mining_cases, mining.max_prompts)
    pairs = preferences
    if prompts:
        pairs += max(prompts * min(mining.pairs_per_prompt, mining.samples), mining.min_pairs)
    if not pairs:
        return []
    steps = math.ceil(max(1, round(dpo.epochs * pairs)) / dpo.rows_per_step)
    return [
        DpoRoundPlan(f"dpo:{number}", prompts * mining.samples, pairs, steps) for number in range(1, dpo.rounds + 1)
    ]


def _computed_tokens(steps: list[Step], base: BaseLM, budget: int, world_size: int) -> int:
    """How many tokens go through the model, in all processes together, when the steps are cut into passes."""
    computed = 0
    for step in steps:
        for passes in packing_of(base.tree).passes([(row,) for row in step], budget, world_size):
            for indices in passes:
                rows = [step[index] for index in indices]
                computed += len(pack(rows).tree.tokens) if base.tree else len(rows) * max(map(len, rows))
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
    relative_time: Callable[[int], float],
) -> MemoryPlan:
    runtime = config.runtime
    shards = world_size if runtime.shard_base else 1
    optimizers = [config.sft.optimizer, config.dpo.optimizer] if config.dpo.rounds else [config.sft.optimizer]

    def training_bytes(budget: int, checkpointing: bool) -> float:
        tokens = max(budget, longest_row)
        return max(
            estimator.training_bytes(tokens, name, checkpointing=checkpointing, shards=shards) for name in optimizers
        )

    def generation_bytes(budget: int) -> float:
        return estimator.generation_bytes(max(budget, longest_row + config.eval.max_new_tokens))

    def training_time(choice: tuple[int, bool]) -> float:
        """Checkpointing repeats most of the forward pass, but its larger passes may share more than that costs."""
        budget, checkpointing = choice
        return relative_time(budget) * (CHECKPOINTING_SLOWDOWN if checkpointing else 1)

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
