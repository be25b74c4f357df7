"""What a run would do and need, from its data and the model's tokenizer and dimensions. No weights are read."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from fctrain.chat.encoder import Encoded
from fctrain.config import Config
from fctrain.data.cache import cached
from fctrain.models.base import BaseModel, open_model
from fctrain.models.tiny import TINY_MODEL, save_tiny_model
from fctrain.train.corpus import Corpus, describe, load_corpus
from fctrain.train.curriculum import encode_steps, plan_curriculum
from fctrain.train.memory import Footprint, usable_bytes
from fctrain.train.preflight import cases_in, encode_corpus, require_work
from fctrain.tree.packing import pack, packing_of

PASS_BUDGETS = (512, 1024, 2048, 4096, 8192, 16384)  # a larger pass is no faster
CACHE_BUDGETS = tuple(2**power for power in range(12, 19))


def plan(config: Config, processes: int, device_bytes: Sequence[float]) -> dict[str, Any]:
    corpus, settings = load_corpus(config), config.model
    device = "cpu" if config.runtime.device == "cpu" else "cuda"
    if settings.dtype == "auto":
        settings = settings.model_copy(update={"dtype": "bfloat16" if device == "cuda" else "float32"})
    with tempfile.TemporaryDirectory() as scratch:
        if settings.name == TINY_MODEL:
            save_tiny_model(Path(scratch))
            settings = settings.model_copy(update={"name": scratch})
        base = open_model(settings, torch.device("cpu"), tree=config.packing == "tree", weights=False)
        skeleton = base.check_adapter(config.adapter)
    stages, longest = _stages(config, corpus, base, processes)
    size = Footprint.of(skeleton, base.dtype.itemsize, base.quantized, device) if base.tree else None
    return {
        "model": config.model.name,
        "dtype": settings.dtype,
        "quantization": settings.quantization,
        "processes": processes,
        "rows": {name: len(rows) for name, rows in corpus.parts().items()},
        "dropped": len(corpus.dropped),
        "longest_row": longest,
        "stages": stages,
        "memory": size and _memory(size, config, longest, processes, device_bytes),
    }


def _stages(config: Config, corpus: Corpus, base: BaseModel, processes: int) -> tuple[list[dict[str, Any]], int]:
    """Each stage's counts, and the most tokens in a row that must go through whole."""
    by_stage, preferences = encode_corpus(corpus, base, config)
    describe(corpus, listed=False)
    curriculum, stages, longest = plan_curriculum(by_stage, config), [], 0
    for stage in curriculum:
        with cached(base.encoder) as encoder:
            rows, steps = encode_steps(stage, encoder, base.window, config, corpus.distractors)
        counts = _counts([[rows[index] for index in step] for step in steps], base, config, processes)
        stages.append({"name": stage.name, "rows": len(stage.windows), "steps": len(steps), **counts})
        longest = max(longest, *map(len, rows))

    dpo, mining = config.dpo, config.dpo.mining
    cases, _ = cases_in(corpus.mining, "mining", dpo.rounds * mining.max_prompts, base, config.seed)
    require_work(bool(curriculum or (dpo.rounds and (cases or preferences))), corpus)
    if prompts := min(len(cases), mining.max_prompts):
        longest = max(longest, *(min(len(base.encoder.encode(row.item)), base.window) for row in corpus.mining))
    longest = max(
        [longest, *(len(side) for pair in preferences for side in (pair.encoded.chosen, pair.encoded.rejected))]
    )
    if pairs := len(preferences) + (
        prompts and max(prompts * min(mining.pairs_per_prompt, mining.samples), mining.min_pairs)
    ):
        steps_at_most = -(-max(1, round(dpo.epochs * pairs)) // dpo.rows_per_step)
        counts = {"samples": prompts * mining.samples, "pairs_at_most": pairs, "steps_at_most": steps_at_most}
        stages += [{"name": f"dpo:{number}", **counts} for number in range(1, dpo.rounds + 1)]
    return stages, longest


def _counts(steps: list[list[Encoded]], base: BaseModel, config: Config, processes: int) -> dict[str, Any]:
    computed = 0
    for step in steps:
        shares = packing_of(base.tree).passes([(row,) for row in step], config.runtime.tokens_per_pass, processes)
        for rows in ([step[index] for index in indices] for share in shares for indices in share):
            computed += len(pack(rows).tree.tokens) if base.tree else len(rows) * max(map(len, rows))
    tokens = sum(len(row) for step in steps for row in step)
    trained = sum(int(row.trained.sum()) for step in steps for row in step)
    return {"tokens": tokens, "trained_tokens": trained, "computed_tokens": computed, "sharing": tokens / computed}


def _memory(size: Footprint, config: Config, longest: int, processes: int, devices: Sequence[float]) -> dict[str, Any]:
    runtime, shards = config.runtime, processes if config.runtime.shard_base else 1

    def training(budget: int, checkpointing: bool) -> float:
        optimizers = [config.sft.optimizer, *[config.dpo.optimizer] * bool(config.dpo.rounds)]
        tokens = max(budget, longest)
        return max(size.training_bytes(tokens, name, checkpointing=checkpointing, shards=shards) for name in optimizers)

    def generation(budget: int) -> float:
        return size.generation_bytes(max(budget, longest + config.eval.max_new_tokens))

    def largest(budgets: Sequence[int], need: Callable[[int], float], room: float) -> int | None:
        return max((budget for budget in budgets if need(budget) <= room), default=None)

    def advice(total: float) -> dict[str, Any]:
        room = usable_bytes(total)
        # Checkpointing repeats most of the forward pass, and is worth it only where passes would else be small.
        plain = largest(PASS_BUDGETS, lambda budget: training(budget, False), room)
        checkpointing = plain is None or (plain < max(4096, 2 * longest) and plain < PASS_BUDGETS[-2])
        budget = largest(PASS_BUDGETS, lambda budget: training(budget, checkpointing), room)
        cache = largest(CACHE_BUDGETS, generation, room)
        settings = {"tokens_per_pass": budget, "activation_checkpointing": checkpointing, "generation_tokens": cache}
        return {
            "device_bytes": round(total),
            "fits": max(needs.values()) <= room,
            "suggested": budget and cache and settings,
        }

    needs = {
        "weight_bytes": round(size.weight_bytes(shards)),
        "training_bytes": round(training(runtime.tokens_per_pass, runtime.activation_checkpointing)),
        "generation_bytes": round(generation(runtime.generation_tokens)),
    }
    return {"device": size.device, **needs, "devices": [advice(total) for total in devices if size.device == "cuda"]}
