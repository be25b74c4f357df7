"""`fctrain plan`: prints the rows, tokens, steps and memory that a training run would take, without loading weights."""

from argparse import Namespace
from typing import Any

from rich import box
from rich.table import Table

from fctrain.api.training import MAX_TFLOPS, MIN_TFLOPS, plan_config
from fctrain.cli.options import number_within, positive
from fctrain.cli.output import print_json, results_console
from fctrain.training.plan_types import MemoryPlan, Plan, SftStagePlan, TimePlan


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "plan",
        help="count a run's rows, tokens and steps, and estimate its memory and time, without loading weights",
        description="Example: fctrain plan recipe=qwen2_5_7b data.train=rows.jsonl --gpu-memory 24",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the same overrides as for `fctrain train`")
    parser.add_argument("--gpu-memory", type=positive, metavar="GIB", help="default: this GPU's, or else 24, 40 and 80")
    parser.add_argument("--processes", type=positive, default=1, metavar="N", help="how many GPUs will share the run")
    parser.add_argument(
        "--tflops",
        type=number_within(MIN_TFLOPS, MAX_TFLOPS),
        metavar="RATE",
        help="each device's rate of matrix products (default: measured here, or an H200's for a GPU that is not here)",
    )
    parser.add_argument("--json", action="store_true", help="{model, rows, stages, memory, time, …}")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.config.compose import load_config

    config = load_config(["run_dir=unused", *options.overrides])
    plan = plan_config(config, processes=options.processes, gpu_memory=options.gpu_memory, tflops=options.tflops)
    if options.json:
        print_json(plan.as_dict())
    else:
        _print_stages(plan)
        _print_memory(plan.memory)
        if plan.time:
            _print_time(plan.time)
    return 0


def _print_stages(plan: Plan) -> None:
    headings = "Stage", "Rows", "Steps", "Tokens", "Trained", "Computed", "Sharing"
    table = Table(*headings, box=box.SIMPLE_HEAD, title=f"{plan.model} in {plan.quantization or plan.dtype}")
    for stage in plan.stages:
        if isinstance(stage, SftStagePlan):
            counts = stage.rows, stage.steps, stage.tokens, stage.trained_tokens, stage.computed_tokens
            table.add_row(stage.name, *(f"{count:,}" for count in counts), f"{stage.sharing:.1f}×")
        else:
            table.add_row(stage.name, f"≤ {stage.pairs_at_most:,} pairs", f"≤ {stage.steps_at_most:,}")
            if stage.rehearsal_rows:
                table.add_row("  rehearsal", f"{stage.rehearsal_rows:,}", "", f"{stage.rehearsal_tokens:,}")
    results_console().print(table)
    print(f"The longest row has {plan.longest_row:,} tokens.")


def _print_memory(memory: MemoryPlan | None) -> None:
    if not memory:
        print("There is no estimate of memory or time for packing=none.")
        return
    place = "GPU" if memory.device == "cuda" else "CPU process"
    print(
        f"Memory on each {place}, at most: {_gib(memory.training_bytes):.1f} GiB to train "
        f"and {_gib(memory.generation_bytes):.1f} GiB to generate. "
        f"The weights take {_gib(memory.weight_bytes):.1f} GiB."
    )
    for device in memory.devices:
        verdict = f"{_gib(device.device_bytes):.0f} GiB: {'fits' if device.fits else 'does not fit'}."
        if device.suggested:
            overrides = [f"runtime.{key}={str(value).lower()}" for key, value in device.suggested.items()]
            print(verdict, "Suggested:", *overrides)
        else:
            print(verdict, "No token budget is small enough. Try model.quantization=nf4, or a lower model.max_length.")


def _print_time(time: TimePlan) -> None:
    table = Table("Stage", "Training", "Generation", box=box.SIMPLE_HEAD)
    for stage in time.stages:
        training = _duration(stage.training_seconds) if stage.training_seconds else ""
        table.add_row(stage.name, training, _duration(stage.generation_seconds))
    results_console().print(table)
    place = "each GPU" if time.device == "cuda" else "the CPU"
    print(
        f"The run takes roughly {_duration(time.seconds)}, after start-up. That assumes {time.efficiency:.0%} of "
        f"{time.tflops:,.4g} TFLOP/s on {place}, {time.tflops_source}. --tflops states another rate."
    )
    print("It also assumes that replies are as long as the data's, and that DPO rounds find the most pairs they can.")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"


def _gib(count: int) -> float:
    return count / 2**30
