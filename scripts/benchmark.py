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
from speed.comparison import FOR_A_LONG_PREFIX, SCHEDULES, USUAL, compare
from speed.meter import matmul_rate
from speed.subject import RANDOM_7B, load_subject
from speed.workloads import WORKLOADS, Workload, renumbered

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.console import log, show_log
from fctrain.errors import FctrainError
from fctrain.models.local.quiet import quiet_libraries


def chosen_workloads(names: list[str] | None, data: Path | None, device: torch.device) -> list[Workload]:
    workloads = [WORKLOADS[name] for name in names or WORKLOADS]
    workloads = [workload for workload in workloads if names or not workload.for_gpu or device.type == "cuda"]
    for workload in (workload for workload in workloads if workload.public):
        if data and not (data / str(workload.file)).is_file():
            raise FctrainError(f"{workload.name} needs {data / str(workload.file)}. Leave it out with --only.")
        if not data and names:
            raise FctrainError(f"{workload.name} needs --data.")
        if not data:
            log.warning("Skipping %s, which needs --data.", workload.name)
    return [workload for workload in workloads if data or not workload.public]


def benchmark(options: argparse.Namespace) -> dict[str, Any]:
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    workloads = chosen_workloads(options.only, options.data, device)
    default = RANDOM_7B if device.type == "cuda" else "HuggingFaceTB/SmolLM2-135M-Instruct"
    whole, schedule = load_subject(options.model or default, device), SCHEDULES[device.type]
    encoder, length = Encoder(QWEN, whole.tokenizer.backend_tokenizer), schedule.untimed + schedule.timed
    rate, results = matmul_rate(device, whole.model.dtype), []
    for workload in workloads:
        log.info("%s:", workload.name)
        subject, steps = whole, workload.steps(schedule.rounds * length, encoder, options.data)
        if workload.long and device.type == "cpu":
            steps, vocabulary = renumbered(steps)
            subject = whole.shrunk(vocabulary)
        rounds = [steps[start : start + length] for start in range(0, len(steps), length)]
        passes = (FOR_A_LONG_PREFIX if workload.long_prefix else USUAL)[device.type]
        results.append({"name": workload.name} | compare(subject, rounds, schedule.untimed, rate, passes))
        log.info("  %.2f times as fast.", results[-1]["speedup"])
    return {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads",
        "dtype": str(whole.model.dtype).removeprefix("torch."),
        "matmul_flops": rate,
        "libraries": {name: version(name) for name in ("torch", "transformers", "trl", "peft")},
        "workloads": results,
    }


def print_table(results: dict[str, Any]) -> None:
    title = f"{results['device']}, {results['dtype']}, {results['matmul_flops'] / 1e12:.3g} TFLOP/s"
    headings = "Step", "Dataset tok/s", "Computed tok/s", "Of matmul", "Peak", "At TRL's pass", "Speed-up"
    table = Table("Workload", "Trainer", *headings, title=title, box=box.SIMPLE_HEAD)
    for found in results["workloads"]:
        gain = f"{found['speedup']:.2f} = {found['from_sharing']:.2f} sharing × {found['from_the_rest']:.2f}"
        for name, trainer, note in ((found["name"], "fctrain", gain), ("", "trl", found["trl"]["settings"])):
            own = found[trainer]
            rates = (f"{own[f'{kind}_tokens_per_second']:,.0f}" for kind in ("dataset", "computed"))
            peaks = own["peak_bytes"], found["at_equal_passes"][f"{trainer}_peak_bytes"]
            cells = f"{own['step_seconds']:.3f} s", *rates, f"{own['matmul_share']:.0%}"
            table.add_row(name, trainer, *cells, *(f"{peak / 2**30:.1f} GiB" for peak in peaks), note)
    Console(width=160).print(table)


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
    for found in (found for found in results["workloads"] if not found["agrees"]):
        differences = found["loss_difference"], found["gradient_norm_difference"]
        log.error("%s: the losses differ by %.1e, and the gradient norms by %.1e.", found["name"], *differences)
    return int(not all(found["agrees"] for found in results["workloads"]))


if __name__ == "__main__":
    sys.exit(main())
