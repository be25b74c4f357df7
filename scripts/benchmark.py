"""Time fctrain's trainers against stock TRL's, on the same model, rows, labels, precision and optimizer steps.

    python scripts/benchmark.py [--data DIR] [--json]

It exits with 1 if their losses or gradient norms differ. docs/speed.md has the method and the files for --data.
"""

import argparse
import json
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import datasets
import torch
from rich import box
from rich.console import Console
from rich.table import Table
from speed.comparison import DEFAULT_SETTINGS, LONG_PREFIX_SETTINGS, SCHEDULES, compare
from speed.measure import matmul_rate
from speed.model import RANDOM_7B, load_benchmark_model
from speed.workloads import WORKLOADS, Workload, shrink_vocabulary

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.console import log, show_log
from fctrain.errors import FctrainError
from fctrain.models.local.quiet import quiet_libraries


def chosen_workloads(names: list[str] | None, data: Path | None, device: torch.device) -> list[Workload]:
    """Returns the workloads that are named, or by default all those that suit the device and have their files."""
    chosen = []
    for workload in (WORKLOADS[name] for name in names or WORKLOADS):
        if workload.gpu_only and device.type != "cuda" and not names:
            continue
        if workload.public and not data:
            if names:
                raise FctrainError(f"{workload.name} needs --data.")
            log.warning("Skipping %s, which needs --data.", workload.name)
            continue
        if workload.public and data and not (data / str(workload.file)).is_file():
            raise FctrainError(f"{workload.name} needs {data / str(workload.file)}. Leave it out with --only.")
        chosen.append(workload)
    return chosen


def benchmark(options: argparse.Namespace) -> dict[str, Any]:
    """Runs each workload, and returns what --json prints."""
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    workloads = chosen_workloads(options.only, options.data, device)
    default_model = RANDOM_7B if device.type == "cuda" else "HuggingFaceTB/SmolLM2-135M-Instruct"
    full_model = load_benchmark_model(options.model or default_model, device)
    encoder = Encoder(QWEN, full_model.tokenizer.backend_tokenizer)
    schedule = SCHEDULES[device.type]
    steps_per_round = schedule.untimed + schedule.timed
    matmul_flops = matmul_rate(device, full_model.model.dtype)
    results = []
    for workload in workloads:
        log.info("%s:", workload.name)
        model = full_model
        steps = workload.steps(schedule.rounds * steps_per_round, encoder, options.data)
        if workload.long and device.type == "cpu":
            steps, vocabulary_size = shrink_vocabulary(steps)
            model = full_model.shrunk(vocabulary_size)
        rounds = [steps[start : start + steps_per_round] for start in range(0, len(steps), steps_per_round)]
        settings = (LONG_PREFIX_SETTINGS if workload.long_prefix else DEFAULT_SETTINGS)[device.type]
        results.append({"name": workload.name} | compare(model, rounds, schedule.untimed, matmul_flops, settings))
        log.info("  %.2f times as fast.", results[-1]["speedup"])
    return {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads",
        "dtype": str(full_model.model.dtype).removeprefix("torch."),
        "matmul_flops": matmul_flops,
        "libraries": {name: version(name) for name in ("torch", "transformers", "trl", "peft")},
        "workloads": results,
    }


def print_table(results: dict[str, Any]) -> None:
    title = f"{results['device']}, {results['dtype']}, {results['matmul_flops'] / 1e12:.3g} TFLOP/s"
    headings = "Step", "Dataset tok/s", "Computed tok/s", "Of matmul", "Peak", "At TRL's pass", "Speed-up"
    table = Table("Workload", "Trainer", *headings, title=title, box=box.SIMPLE_HEAD)
    for result in results["workloads"]:
        speedup = f"{result['speedup']:.2f} = {result['from_sharing']:.2f} sharing × {result['from_the_rest']:.2f}"
        table.add_row(result["name"], "fctrain", *_cells(result, "fctrain"), speedup)
        table.add_row("", "trl", *_cells(result, "trl"), result["trl"]["settings"])
    Console(width=160).print(table)


def _cells(result: dict[str, Any], trainer: str) -> list[str]:
    figures = result[trainer]
    peak_at_equal_passes = result["at_equal_passes"][f"{trainer}_peak_bytes"]
    return [
        f"{figures['step_seconds']:.3f} s",
        f"{figures['dataset_tokens_per_second']:,.0f}",
        f"{figures['computed_tokens_per_second']:,.0f}",
        f"{figures['matmul_share']:.0%}",
        f"{figures['peak_bytes'] / 2**30:.1f} GiB",
        f"{peak_at_equal_passes / 2**30:.1f} GiB",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the public data sets")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--model", help=f"a Hub name, a folder or {RANDOM_7B} (default on a GPU; else SmolLM2-135M)")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    options = parser.parse_args()
    show_log()
    warnings.simplefilter("ignore", FutureWarning)
    datasets.disable_progress_bars()
    try:
        with quiet_libraries():
            results = benchmark(options)
    except FctrainError as error:
        parser.error(str(error))
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        print_table(results)
    disagreeing = [result for result in results["workloads"] if not result["agrees"]]
    for result in disagreeing:
        differences = result["loss_difference"], result["gradient_norm_difference"]
        log.error("%s: the losses differ by %.1e, and the gradient norms by %.1e.", result["name"], *differences)
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main())
