"""What a run would do and need, from its data and the model's tokenizer and dimensions. No weights are read."""

import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from fctrain.chat.encoder import Encoded
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.data.token_cache import cached_encoder
from fctrain.demo.tiny_model import save_tiny_model
from fctrain.models.local.adapters import check_adapter
from fctrain.models.local.base import BaseLM, open_model
from fctrain.training.corpus import Corpus, describe, load_corpus
from fctrain.training.curriculum import encode_steps, plan_curriculum
from fctrain.training.memory import MemoryEstimator, usable_bytes
from fctrain.training.preflight import cases_in, encode_corpus, require_work
from fctrain.tree.packing import pack, packing_of

PASS_BUDGETS = tuple(2**power for power in range(9, 17))
CACHE_BUDGETS = tuple(2**power for power in range(12, 19))
# To rank budgets: what checkpointing multiplies a pass's time by, and a pass's fixed cost, in tokens.
CHECKPOINTING_COST, PASS_OVERHEAD = 1.4, 512
SAMPLED_STEPS = 10  # of each stage

Step = list[Encoded]


def plan(config: Config, world_size: int, device_bytes: Sequence[float]) -> dict[str, Any]:
    corpus, settings = load_corpus(config), config.model
    device = "cpu" if config.runtime.device == "cpu" else "cuda"
    if settings.dtype in ("auto", "fastest") and device == "cuda":
        settings = settings.model_copy(update={"dtype": "bfloat16"})
    with tempfile.TemporaryDirectory() as scratch:
        if settings.name == TINY_MODEL:
            save_tiny_model(Path(scratch))
            settings = settings.model_copy(update={"name": scratch})
        base = open_model(settings, torch.device("cpu"), tree=config.packing == "tree", weights=False)
        skeleton = check_adapter(base, config.adapter)
    stages, longest, sample = _stages(config, corpus, base, world_size)

    def work(budget: int) -> float:
        return (1 + _computed(sample, base, budget, world_size)) * (1 + PASS_OVERHEAD / budget)

    size = MemoryEstimator.from_model(skeleton, base.dtype.itemsize, base.quantized, device) if base.tree else None
    return {
        "model": config.model.name,
        "dtype": str(base.dtype).removeprefix("torch."),
        "quantization": settings.quantization,
        "processes": world_size,
        "rows": {name: len(rows) for name, rows in corpus.parts().items()},
        "dropped": len(corpus.dropped),
        "longest_row": longest,
        "stages": stages,
        "memory": size and _memory(size, config, longest, world_size, device_bytes, cache(work)),
    }


def _stages(
    config: Config, corpus: Corpus, base: BaseLM, world_size: int
) -> tuple[list[dict[str, Any]], int, list[Step]]:
    """Each stage's counts, the most tokens in a row that must go through whole, and a few of the steps."""
    by_stage, preferences = encode_corpus(corpus, base, config)
    describe(corpus, listed=False)
    curriculum, stages, longest, sample = plan_curriculum(by_stage, config), [], 0, []
    for stage in curriculum:
        with cached_encoder(base.encoder) as encoder:
            rows, steps = encode_steps(stage, encoder, base.window, config, corpus.distractors)
        filled = [[rows[index] for index in step] for step in steps]
        counts = _counts(filled, _computed(filled, base, config.runtime.tokens_per_pass, world_size))
        sample += filled[:SAMPLED_STEPS]
        stages.append({"name": stage.name, "rows": len(stage.windows), "steps": len(steps), **counts})
        longest = max(longest, *map(len, rows))

    dpo, mining = config.dpo, config.dpo.mining
    cases, _ = cases_in(corpus.mining, "mining", dpo.rounds * mining.max_prompts, base, config.seed)
    require_work(bool(curriculum or (dpo.rounds and (cases or preferences))), corpus)
    if prompts := min(len(cases), mining.max_prompts):
        longest = max(longest, *(min(len(base.encoder.encode(row.item)), base.window) for row in corpus.mining))
    packing, given = packing_of(base.tree), [(pair.encoded.chosen, pair.encoded.rejected) for pair in preferences]
    longest = max([longest, *(packing.added_tokens([], row) for row in given)])
    mined = max(prompts * min(mining.pairs_per_prompt, mining.samples), mining.min_pairs) if prompts else 0
    if pairs := len(preferences) + mined:
        steps_at_most = -(-max(1, round(dpo.epochs * pairs)) // dpo.rows_per_step)
        counts = {"samples": prompts * mining.samples, "pairs_at_most": pairs, "steps_at_most": steps_at_most}
        stages += [{"name": f"dpo:{number}", **counts} for number in range(1, dpo.rounds + 1)]
    return stages, longest, sample


def _computed(steps: list[Step], base: BaseLM, budget: int, world_size: int) -> int:
    computed = 0
    for step in steps:
        shares = packing_of(base.tree).passes([(row,) for row in step], budget, world_size)
        for rows in ([step[index] for index in indices] for share in shares for indices in share):
            computed += len(pack(rows).tree.tokens) if base.tree else len(rows) * max(map(len, rows))
    return computed


def _counts(steps: list[Step], computed: int) -> dict[str, Any]:
    tokens = sum(len(row) for step in steps for row in step)
    trained = sum(int(row.loss_mask.sum()) for step in steps for row in step)
    return {"tokens": tokens, "trained_tokens": trained, "computed_tokens": computed, "sharing": tokens / computed}


def _memory(
    size: MemoryEstimator,
    config: Config,
    longest: int,
    world_size: int,
    devices: Sequence[float],
    work: Callable[[int], float],
) -> dict[str, Any]:
    runtime, shards = config.runtime, world_size if config.runtime.shard_base else 1

    def training(budget: int, checkpointing: bool) -> float:
        optimizers = [config.sft.optimizer, *[config.dpo.optimizer] * bool(config.dpo.rounds)]
        tokens = max(budget, longest)
        return max(size.training_bytes(tokens, name, checkpointing=checkpointing, shards=shards) for name in optimizers)

    def generation(budget: int) -> float:
        return size.generation_bytes(max(budget, longest + config.eval.max_new_tokens))

    def advice(total: float) -> dict[str, Any]:
        room = usable_bytes(total)
        # Checkpointing repeats most of the forward pass, but its larger passes may share more than that costs.
        fitting = [(budget, on) for on in (False, True) for budget in PASS_BUDGETS if training(budget, on) <= room]
        quickest = min(fitting, key=lambda choice: work(choice[0]) * CHECKPOINTING_COST ** choice[1], default=None)
        cached_tokens = max((budget for budget in CACHE_BUDGETS if generation(budget) <= room), default=None)
        settings = None
        if quickest and cached_tokens:
            names = "tokens_per_pass", "activation_checkpointing", "generation_tokens"
            settings = dict(zip(names, (*quickest, cached_tokens), strict=True))
        return {"device_bytes": round(total), "fits": max(needs.values()) <= room, "suggested": settings}

    needs = {
        "weight_bytes": round(size.weight_bytes(shards)),
        "training_bytes": round(training(runtime.tokens_per_pass, runtime.activation_checkpointing)),
        "generation_bytes": round(generation(runtime.generation_tokens)),
    }
    return {"device": size.device, **needs, "devices": [advice(total) for total in devices if size.device == "cuda"]}
