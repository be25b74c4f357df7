"""`fctrain plan`."""

from argparse import Namespace
from typing import Any

from rich import box
from rich.table import Table

from fctrain.cli.options import positive
from fctrain.cli.output import print_json, quiet_libraries, results_console

USUAL_GPUS = (24, 40, 80)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "plan",
        help="count a run's rows, tokens and steps, and estimate its memory, without loading weights",
        description="Example: fctrain plan recipe=qwen2_5_7b data.train=rows.jsonl --gpu-memory 24",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for `fctrain train`")
    parser.add_argument("--gpu-memory", type=positive, metavar="GIB", help="default: this GPU's, or else 24, 40 and 80")
    parser.add_argument("--processes", type=positive, default=1, metavar="N", help="how many GPUs will share the run")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.config.compose import load_config

    config = load_config(["run_dir=unused", *options.overrides])

    import torch

    from fctrain.training.memory import GIB
    from fctrain.training.plan import plan

    quiet_libraries()
    if torch.cuda.is_available() and not options.gpu_memory:
        devices = [torch.cuda.get_device_properties(0).total_memory]
    else:
        devices = [size * GIB for size in ([options.gpu_memory] if options.gpu_memory else USUAL_GPUS)]
    found = plan(config, options.processes, devices)
    if options.json:
        print_json(found)
    else:
        _print_stages(found)
        _print_memory(found["memory"], GIB)
    return 0


def _print_stages(found: dict[str, Any]) -> None:
    title = f"{found['model']} in {found['quantization'] or found['dtype']}"
    table = Table(
        "Stage", "Rows", "Steps", "Tokens", "Trained", "Computed", "Sharing", box=box.SIMPLE_HEAD, title=title
    )
    for stage in found["stages"]:
        if "steps" in stage:
            counts = (stage[key] for key in ("rows", "steps", "tokens", "trained_tokens", "computed_tokens"))
            table.add_row(stage["name"], *(f"{count:,}" for count in counts), f"{stage['sharing']:.1f}×")
        else:
            table.add_row(stage["name"], f"≤ {stage['pairs_at_most']:,} pairs", f"≤ {stage['steps_at_most']:,}")
    results_console().print(table)
    print(f"The longest row has {found['longest_row']:,} tokens.")


def _print_memory(memory: dict[str, Any] | None, gib: int) -> None:
    if not memory:
        print("There is no memory estimate for packing=none.")
        return
    weights, training, generation = (memory[f"{part}_bytes"] / gib for part in ("weight", "training", "generation"))
    place = "GPU" if memory["device"] == "cuda" else "CPU process"
    print(
        f"Memory on each {place}, at most: {training:.1f} GiB to train "
        f"and {generation:.1f} GiB to generate. The weights take {weights:.1f} GiB."
    )
    for device in memory["devices"]:
        verdict = f"{device['device_bytes'] / gib:.0f} GiB: {'fits' if device['fits'] else 'does not fit'}."
        if suggested := device["suggested"]:
            print(verdict, "Suggested:", *(f"runtime.{key}={str(value).lower()}" for key, value in suggested.items()))
        else:
            print(verdict, "No token budget is small enough. Try model.quantization=nf4, or a lower model.max_length.")
