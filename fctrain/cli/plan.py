"""`fctrain plan`: prints the rows, tokens, steps and memory that a training run would take, without loading weights."""

from argparse import Namespace
from typing import Any

from rich import box
from rich.table import Table

from fctrain.api.training import plan_config
from fctrain.cli.options import positive
from fctrain.cli.output import print_json, results_console
from fctrain.training.plan_types import MemoryPlan, Plan, SftStagePlan


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "plan",
        help="count a run's rows, tokens and steps, and estimate its memory, without loading weights",
        description="Example: fctrain plan recipe=qwen2_5_7b data.train=rows.jsonl --gpu-memory 24",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the same overrides as for `fctrain train`")
    parser.add_argument("--gpu-memory", type=positive, metavar="GIB", help="default: this GPU's, or else 24, 40 and 80")
    parser.add_argument("--processes", type=positive, default=1, metavar="N", help="how many GPUs will share the run")
    parser.add_argument("--json", action="store_true", help="{model, rows, stages, memory, …}")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.config.compose import load_config

    config = load_config(["run_dir=unused", *options.overrides])
    plan = plan_config(config, processes=options.processes, gpu_memory=options.gpu_memory)
    if options.json:
        print_json(plan.as_dict())
    else:
        _print_stages(plan)
        _print_memory(plan.memory)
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
    results_console().print(table)
    print(f"The longest row has {plan.longest_row:,} tokens.")


def _print_memory(memory: MemoryPlan | None) -> None:
    if not memory:
        print("There is no memory estimate for packing=none.")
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


def _gib(count: int) -> float:
    return count / 2**30
