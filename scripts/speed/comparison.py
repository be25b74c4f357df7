"""Comparing the two trainers on one workload: find TRL's fastest settings, then run both on the same steps."""

import math
import time
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.util import find_spec
from statistics import fmean
from typing import Any

import torch

from fctrain.console import log
from fctrain.training.memory import MemoryEstimator
from fctrain.tree.attention import head_size_of, tree_attention
from fctrain.tree.layout import PrefixTree
from fctrain.tree.schedule import PassSchedule, training_schedule
from speed.measure import Measurement
from speed.model import BenchmarkModel
from speed.trainers import CUDNN, FctrainSettings, TrlSettings, layouts, micro_batches, run_fctrain, run_trl
from speed.workloads import Step

# The token budgets of the recipes for a CPU and for a GPU.
DEFAULT_SETTINGS = {"cpu": FctrainSettings(4096), "cuda": FctrainSettings(8192)}
# The largest relative difference that is allowed in a step's loss or gradient norm.
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 5e-2}
TRIAL_SEQUENCES_ON_CPU = 4


@dataclass(frozen=True)
class Schedule:
    """How many steps are run. In each round, one trainer runs and then the other, both from the same adapter."""

    rounds: int
    untimed: int  # The warm-up steps at the start of each run.
    timed: int


SCHEDULES = {"cpu": Schedule(rounds=2, untimed=0, timed=1), "cuda": Schedule(rounds=2, untimed=1, timed=3)}


@dataclass(frozen=True)
class Computation:
    """How much a trainer computes for the timed steps, with the shared or the padded tokens taken into account."""

    tokens: int  # The tokens that go through the layers.
    attended_keys: int  # The keys that those tokens attend to, in total.


def compare(
    benchmark_model: BenchmarkModel,
    rounds: list[list[Step]],
    untimed: int,
    matmul_flops: float,
    settings: FctrainSettings,
) -> dict[str, Any]:
    """Runs both trainers on each round's steps, and returns the workload's entry in the benchmark's JSON.

    The first `untimed` steps of each round are warm-up. `matmul_flops` is the device's best rate.
    """
    device, dtype = benchmark_model.model.device, benchmark_model.model.dtype
    timed_steps = [step for steps in rounds for step in steps[untimed:]]
    trl_settings = _tune_and_warm_up(benchmark_model, rounds, untimed, settings)
    fctrain_runs, trl_runs = [], []
    for steps in rounds:
        fctrain_runs.append(run_fctrain(benchmark_model, steps, settings))
        trl_runs.append(run_trl(benchmark_model, steps, trl_settings))

    without_graphs = None
    if device.type == "cuda" and fctrain_runs[0].recording_seconds:
        eager = run_fctrain(benchmark_model, rounds[0], replace(settings, cuda_graphs=False))
        without_graphs = fmean(eager.seconds[untimed:])

    start = time.perf_counter()
    schedules = [training_schedule(step, settings.tokens_per_pass) for step in timed_steps]
    trees = [tree for schedule in schedules for tree in _backward_trees(schedule)]
    for tree in trees:
        tree_attention(tree, device, dtype, head_size_of(benchmark_model.model.config))
    packing_seconds = (time.perf_counter() - start) / len(timed_steps)

    lengths = [
        length for step in timed_steps for batch in trl_settings.batches(step) for length in trl_settings.lengths(batch)
    ]
    padded = Computation(sum(lengths), sum(length * (length + 1) // 2 for length in lengths))
    shared = Computation(
        sum(schedule.backward_tokens for schedule in schedules),
        sum(int((tree.positions[tree.num_kept :] + 1).sum()) for tree in trees),
    )
    fctrain = _throughput(benchmark_model, fctrain_runs, timed_steps, untimed, shared, matmul_flops)
    trl = _throughput(benchmark_model, trl_runs, timed_steps, untimed, padded, matmul_flops)
    speedup = trl["step_seconds"] / fctrain["step_seconds"]
    sharing = fctrain["dataset_tokens_per_second"] / fctrain["computed_tokens_per_second"]

    paired_runs = list(zip(fctrain_runs, trl_runs, strict=True))
    loss_difference = max(_relative_difference(ours.losses, theirs.losses) for ours, theirs in paired_runs)
    norm_difference = max(
        _relative_difference(ours.gradient_norms, theirs.gradient_norms) for ours, theirs in paired_runs
    )

    # For a fair comparison of memory, fctrain runs once more with passes as large as TRL's largest micro-batch.
    trl_pass_tokens = max(
        sum(trl_settings.lengths(batch)) for step in rounds[0] for batch in trl_settings.batches(step)
    )
    at_equal_passes = run_fctrain(
        benchmark_model, rounds[0][:1] * (untimed + 1), FctrainSettings(trl_pass_tokens, cuda_graphs=False)
    )
    estimate = _estimated_peak_bytes(benchmark_model, schedules, settings)
    return {
        "model": benchmark_model.name,
        "speedup": speedup,
        "from_sharing": sharing,
        "from_the_rest": speedup / sharing,
        "agrees": max(loss_difference, norm_difference) <= TOLERANCE[dtype],
        "loss_difference": loss_difference,
        "gradient_norm_difference": norm_difference,
        "step_seconds_without_cuda_graphs": without_graphs,
        "packing_share": packing_seconds / fctrain["step_seconds"],
        "fctrain": fctrain | asdict(settings) | {"estimated_peak_bytes": estimate},
        "trl": trl | {"settings": str(trl_settings)},
        "at_equal_passes": {
            "tokens_per_pass": trl_pass_tokens,
            "fctrain_peak_bytes": at_equal_passes.peak_bytes,
            "trl_peak_bytes": trl_runs[0].peak_bytes,
        },
    }


def _tune_and_warm_up(
    benchmark_model: BenchmarkModel, rounds: list[list[Step]], untimed: int, settings: FctrainSettings
) -> TrlSettings:
    """Finds TRL's fastest settings, which also warms TRL up, and then warms fctrain up. A CPU uses only a few rows."""
    first_step = rounds[0][0]
    if benchmark_model.model.device.type == "cuda":
        trial_step, warm_up_steps = first_step, rounds[0]
    else:
        trial_step, warm_up_steps = first_step[: TRIAL_SEQUENCES_ON_CPU // len(first_step[0])], [first_step[:2]]
    trl_settings = fastest_trl_settings(benchmark_model, trial_step, untimed)
    run_fctrain(benchmark_model, warm_up_steps, settings)
    if trl_settings.layout == CUDNN:  # This lets cuDNN make its plan for every shape before the timing starts.
        run_trl(benchmark_model, [step for steps in rounds for step in steps[untimed:]], trl_settings)
    return trl_settings


def fastest_trl_settings(benchmark_model: BenchmarkModel, step: Step, untimed: int) -> TrlSettings:
    """Times each layout at the most promising micro-batch size, and then each size with the fastest layout."""

    @cache
    def step_seconds(settings: TrlSettings) -> float:
        try:
            seconds = run_trl(benchmark_model, [step] * (untimed + 1), settings).seconds[-1]
        except torch.OutOfMemoryError:
            seconds = math.inf
        log.info("  TRL with %s: %.3f s.", settings, seconds)
        return seconds

    def fastest(candidates: list[TrlSettings]) -> TrlSettings:
        return min(candidates, key=step_seconds) if len(candidates) > 1 else candidates[0]

    device = benchmark_model.model.device
    sizes = micro_batches(step, device)
    liger = device.type == "cuda" and bool(find_spec("liger_kernel"))
    if not untimed:  # The trials have no warm-up step of their own.
        run_trl(benchmark_model, [step[:1]], TrlSettings(1))
    layout = fastest([TrlSettings(sizes[0], layout, liger) for layout in layouts(step, device)]).layout
    return fastest([TrlSettings(size, layout, liger) for size in sizes])


def _backward_trees(schedule: PassSchedule) -> list[PrefixTree]:
    """Returns the part of the step's tree that each pass sees, for the passes that go backward."""
    passes = [tree_pass for tree_pass in schedule.passes if tree_pass.backward]
    return [schedule.packed.tree.subtree(tree_pass.kept_ancestors, tree_pass.nodes) for tree_pass in passes]


def _estimated_peak_bytes(
    benchmark_model: BenchmarkModel, schedules: list[PassSchedule], settings: FctrainSettings
) -> int:
    """Returns the peak memory that `fctrain plan` would estimate for the largest of these passes."""
    model, checkpointing = benchmark_model.model, settings.activation_checkpointing
    tokens = max(len(tree_pass.nodes) for schedule in schedules for tree_pass in schedule.passes)
    kept = max(schedule.peak_kept_tokens() for schedule in schedules)
    estimator = MemoryEstimator.from_model(model, model.dtype.itemsize, quantized=False, device=model.device.type)
    return round(estimator.training_bytes(tokens, "adamw_torch_fused", checkpointing=checkpointing, kept_tokens=kept))


def _relative_difference(values: list[float], references: list[float]) -> float:
    differences = [abs(value - reference) / abs(reference) for value, reference in zip(values, references, strict=True)]
    return max(differences) if all(map(math.isfinite, differences)) else math.inf


def _throughput(
    benchmark_model: BenchmarkModel,
    runs: list[Measurement],
    timed_steps: list[Step],
    untimed: int,
    computation: Computation,
    matmul_flops: float,
) -> dict[str, Any]:
    """Summarizes one trainer's runs: its step time, its token rates, and its share of the device's best rate."""
    each_step_seconds = [seconds for run in runs for seconds in run.seconds[untimed:]]
    losses = [loss for run in runs for loss in run.losses[untimed:]]
    total_seconds = sum(each_step_seconds)
    sequences = [sequence for step in timed_steps for row in step for sequence in row]
    config = benchmark_model.model.config
    layers = benchmark_model.model.get_decoder().layers
    frozen_parameters = sum(parameter.numel() for parameter in layers.parameters() if not parameter.requires_grad)
    trained_tokens = sum(int(sequence.loss_mask.sum()) for sequence in sequences)

    # These two count the operations of one forward pass.
    linear = 2 * (frozen_parameters * computation.tokens + config.vocab_size * config.hidden_size * trained_tokens)
    attention = 4 * config.hidden_size * len(layers) * computation.attended_keys
    # The backward pass costs the same again for frozen weights, and twice as much again for attention.
    operations = 2 * linear + 3 * attention
    is_dpo = len(timed_steps[0][0]) == 2
    if is_dpo:  # The reference model adds one forward pass.
        operations += linear + attention
    return {
        "step_seconds": total_seconds / len(each_step_seconds),
        "each_step_seconds": each_step_seconds,
        "dataset_tokens_per_second": sum(map(len, sequences)) / total_seconds,
        "computed_tokens_per_second": computation.tokens / total_seconds,
        "steps": [
            {"tokens": sum(len(sequence) for row in step for sequence in row), "loss": loss}
            for step, loss in zip(timed_steps, losses, strict=True)
        ],
        "matmul_share": operations / total_seconds / matmul_flops,
        "peak_bytes": max(run.peak_bytes for run in runs),
        "reserved_bytes": max(run.reserved_bytes for run in runs),
        "recording_seconds": max(run.recording_seconds for run in runs),
    }
