"""One workload: find TRL's fastest settings, then let the two trainers take turns on the same steps."""

import math
import time
from dataclasses import asdict, dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from fctrain.console import log
from fctrain.training.memory import MemoryEstimator
from fctrain.tree.attention import tree_attention
from fctrain.tree.layout import PrefixTree
from fctrain.tree.packing import TREE, pack
from speed.meter import Measured
from speed.subject import Subject
from speed.trainers import CUDNN, Passes, Stock, layouts, micro_batches, run_ours, run_stock
from speed.workloads import Step

USUAL = {"cpu": Passes(4096), "cuda": Passes(8192)}
# Rows share a prefix only within a pass, so under one of 4,000 tokens a pass must be large.
FOR_A_LONG_PREFIX = {"cpu": Passes(49152), "cuda": Passes(49152, activation_checkpointing=True)}
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 5e-2}  # relative, for a step's loss and gradient norm
TRIAL_SEQUENCES_ON_CPU = 4


@dataclass(frozen=True)
class Schedule:
    rounds: int  # in each, one trainer runs and then the other, both from the same adapter
    untimed: int  # steps at the start of a run
    timed: int


SCHEDULES = {"cpu": Schedule(rounds=2, untimed=0, timed=1), "cuda": Schedule(rounds=2, untimed=1, timed=3)}


def compare(subject: Subject, rounds: list[list[Step]], untimed: int, rate: float, own: Passes) -> dict[str, Any]:
    device, budget, first = subject.model.device, own.tokens_per_pass, rounds[0][0]
    # The trial warms TRL up, and this run fctrain.
    stock = _fastest_stock(
        subject, first if device.type == "cuda" else first[: TRIAL_SEQUENCES_ON_CPU // len(first[0])], untimed
    )
    run_ours(subject, rounds[0] if device.type == "cuda" else [first[:2]], own)
    if stock.layout == CUDNN:  # so that it has planned for every shape
        run_stock(subject, [step for steps in rounds for step in steps[untimed:]], stock)
    runs = [(run_ours(subject, steps, own), run_stock(subject, steps, stock)) for steps in rounds]
    our_runs, stock_runs = map(list, zip(*runs, strict=True))

    timed = [step for steps in rounds for step in steps[untimed:]]
    start = time.perf_counter()
    trees = [tree for _, tree in _passes(timed, budget)]
    for tree in trees:
        tree_attention(tree, device, subject.model.dtype)
    packing_seconds = (time.perf_counter() - start) / len(timed)

    padded = [length for step in timed for batch in stock.batches(step) for length in stock.lengths(batch)]
    our_keys, stock_keys = sum(int((tree.positions + 1).sum()) for tree in trees), sum(n * (n + 1) // 2 for n in padded)
    ours = _figures(subject, our_runs, timed, untimed, sum(len(tree.tokens) for tree in trees), our_keys, rate)
    theirs = _figures(subject, stock_runs, timed, untimed, sum(padded), stock_keys, rate)
    stock_pass = max(sum(stock.lengths(batch)) for step in rounds[0] for batch in stock.batches(step))
    fullest, _ = max(_passes(rounds[0], stock_pass), key=lambda found: len(found[1].tokens))
    speedup = theirs["step_seconds"] / ours["step_seconds"]
    sharing = ours["dataset_tokens_per_second"] / ours["computed_tokens_per_second"]
    differences = {
        "loss_difference": max(_difference(a.losses, b.losses) for a, b in runs),
        "gradient_norm_difference": max(_difference(a.gradient_norms, b.gradient_norms) for a, b in runs),
    }
    return {
        "model": subject.name,
        "speedup": speedup,
        "from_sharing": sharing,
        "from_the_rest": speedup / sharing,
        "agrees": max(differences.values()) <= TOLERANCE[subject.model.dtype],
        **differences,
        "packing_share": packing_seconds / ours["step_seconds"],
        "fctrain": ours | asdict(own) | {"estimated_peak_bytes": _estimate(subject, trees, own)},
        "trl": theirs | {"settings": str(stock)},
        "at_equal_passes": {
            "tokens_per_pass": stock_pass,
            "fctrain_peak_bytes": run_ours(subject, [fullest] * (untimed + 1), Passes(stock_pass)).peak_bytes,
            "trl_peak_bytes": stock_runs[0].peak_bytes,
        },
    }


def _fastest_stock(subject: Subject, step: Step, untimed: int) -> Stock:
    """The best layout at the likeliest micro-batch, and then the best micro-batch for that layout."""

    @cache
    def seconds(stock: Stock) -> float:
        try:
            found = run_stock(subject, [step] * (untimed + 1), stock).seconds[-1]
        except torch.OutOfMemoryError:
            found = math.inf
        log.info("  TRL with %s: %.3f s.", stock, found)
        return found

    def best(candidates: list[Stock]) -> Stock:
        return min(candidates, key=seconds) if len(candidates) > 1 else candidates[0]

    device = subject.model.device
    sizes, liger = micro_batches(step, device), device.type == "cuda" and bool(find_spec("liger_kernel"))
    if not untimed:
        run_stock(subject, [step[:1]], Stock(1))
    layout = best([Stock(sizes[0], layout, liger) for layout in layouts(step, device)]).layout
    return best([Stock(size, layout, liger) for size in sizes])


def _passes(steps: list[Step], budget: int) -> list[tuple[Step, PrefixTree]]:
    passes = [[step[index] for index in indices] for step in steps for indices in TREE.passes(step, budget)[0]]
    return [(rows, pack([sequence for row in rows for sequence in row]).tree) for rows in passes]


def _estimate(subject: Subject, trees: list[PrefixTree], own: Passes) -> int:
    """What `fctrain plan` would say of the largest of these passes."""
    model, tokens = subject.model, max(len(tree.tokens) for tree in trees)
    size = MemoryEstimator.from_model(model, model.dtype.itemsize, False, model.device.type)
    return round(size.training_bytes(tokens, "adamw_torch_fused", checkpointing=own.activation_checkpointing))


def _difference(ours: list[float], theirs: list[float]) -> float:
    differences = [abs(a - b) / abs(b) for a, b in zip(ours, theirs, strict=True)]
    return max(differences) if all(map(math.isfinite, differences)) else math.inf


def _figures(
    subject: Subject, runs: list[Measured], steps: list[Step], untimed: int, computed: int, keys: int, rate: float
) -> dict[str, Any]:
    """`computed` tokens went through the layers, and attended to `keys` keys between them."""
    each = [seconds for run in runs for seconds in run.seconds[untimed:]]
    sequences = [sequence for step in steps for row in step for sequence in row]
    config, layers = subject.model.config, subject.model.get_decoder().layers
    frozen = sum(parameter.numel() for parameter in layers.parameters() if not parameter.requires_grad)
    head = config.vocab_size * config.hidden_size * sum(int(sequence.loss_mask.sum()) for sequence in sequences)
    # A frozen weight takes one product forward and one backward, attention two and four. DPO adds a forward pass.
    linear, attention = 2 * (frozen * computed + head), 4 * config.hidden_size * len(layers) * keys
    operations = 2 * linear + 3 * attention + (linear + attention) * (len(steps[0][0]) == 2)
    return {
        "step_seconds": sum(each) / len(each),
        "each_step_seconds": each,
        "dataset_tokens_per_second": sum(map(len, sequences)) / sum(each),
        "computed_tokens_per_second": computed / sum(each),
        "matmul_share": operations / sum(each) / rate,
        "peak_bytes": max(run.peak_bytes for run in runs),
    }
