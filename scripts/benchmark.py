"""Time fctrain's trainers against stock TRL's, on the same model, rows, labels, precision and optimizer steps.

    python scripts/benchmark.py [--data DIR] [--json]
    python scripts/benchmark.py --merge PART.json ... [--json]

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
from speed.comparison import DEFAULT_SETTINGS, SCHEDULES, compare
from speed.measure import matmul_rate
from speed.model import RANDOM_7B, load_benchmark_model
from speed.peers import PEERS, against_peers, run_peer
from speed.trainers import FctrainSettings
from speed.whole_run import WHOLE_RUN, compare_whole_run
from speed.workloads import WORKLOADS, Workload, shrink_vocabulary

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.console import log, show_log
from fctrain.errors import FctrainError
from fctrain.models.local.loading import model_folder
from fctrain.models.local.quiet import quiet_libraries

PEER_WORKLOAD = "own_tools_sft"


def chosen_workloads(names: list[str] | None, data: Path | None, device: torch.device) -> list[Workload]:
    """Returns the workloads that are named, or by default all those that suit the device and have their files."""
    chosen = []
    for workload in (WORKLOADS[name] for name in names or WORKLOADS if name != WHOLE_RUN):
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
    """Runs each workload, and returns the figures that --json prints."""
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    name = options.model or (RANDOM_7B if device.type == "cuda" else "HuggingFaceTB/SmolLM2-135M-Instruct")
    peers = {peer: python for peer in PEERS if (python := getattr(options, peer.replace("-", "_")))}
    is_real_model_on_cpu = device.type == "cpu" and name != RANDOM_7B
    if (peers or WHOLE_RUN in (options.only or ())) and not is_real_model_on_cpu:
        raise FctrainError(f"{WHOLE_RUN} and the peers are timed only on a CPU, with a model that has weights.")
    if options.peers_only and not peers:
        raise FctrainError("--peers-only needs --llamafactory or --ms-swift.")
    only = [PEER_WORKLOAD] if options.peers_only else options.only
    workloads = chosen_workloads(only, options.data, device)
    full_model = load_benchmark_model(name, device)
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
        if options.one_round:
            steps = steps[:steps_per_round]
        rounds = [steps[start : start + steps_per_round] for start in range(0, len(steps), steps_per_round)]
        settings = FctrainSettings(workload.tokens_per_pass or DEFAULT_SETTINGS[device.type].tokens_per_pass)
        result: dict[str, Any] = {"name": workload.name}
        if not options.peers_only:
            result |= compare(model, rounds, schedule.untimed, matmul_flops, settings)
            log.info("  %.2f times as fast as TRL.", result["speedup"])
        if peers and workload.name == PEER_WORKLOAD:
            folder = model_folder(name, None, weights=True).resolve()
            result["peers"] = {peer: run_peer(peer, peers[peer], model, folder, steps, encoder) for peer in peers}
        results.append(result)
    if is_real_model_on_cpu and (not only or WHOLE_RUN in only):
        log.info("%s:", WHOLE_RUN)
        results.append({"name": WHOLE_RUN} | compare_whole_run(name, full_model, options.whole_run_micro_batch))
    return {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads",
        "dtype": str(full_model.model.dtype).removeprefix("torch."),
        "matmul_flops": matmul_flops,
        "libraries": {name: version(name) for name in ("torch", "transformers", "trl", "peft")},
        "workloads": results,
    }


def merge(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Joins the figures of separate runs, and compares fctrain with the fastest peer. Later figures win."""
    if len({(part["device"], part["dtype"]) for part in parts}) > 1:
        raise FctrainError("These results are from different devices or precisions.")
    by_name: dict[str, dict[str, Any]] = {}
    for result in (result for part in parts for result in part["workloads"]):
        earlier = by_name.get(result["name"], {})
        by_name[result["name"]] = earlier | result | {"peers": earlier.get("peers", {}) | result.get("peers", {})}
    workloads = [against_peers(result) if "from_sharing" in result else result for result in by_name.values()]
    return parts[0] | {"workloads": workloads}


def print_table(results: dict[str, Any]) -> None:
    title = f"{results['device']}, {results['dtype']}, {results['matmul_flops'] / 1e12:.3g} TFLOP/s"
    headings = "Step", "Dataset tok/s", "Computed tok/s", "Of matmul", "Peak", "At TRL's pass", "Speed-up"
    table = Table("Workload", "Trainer", *headings, title=title, box=box.SIMPLE_HEAD)
    for result in results["workloads"]:
        name, blank = result["name"], [""] * 5
        if name == WHOLE_RUN:
            table.add_row(name, "fctrain", f"{result['fctrain']['seconds']:.1f} s", *blank, f"{result['speedup']:.2f}")
            table.add_row("", "trl", f"{result['trl']['seconds']:.1f} s", *blank, result["trl"]["settings"])
        elif "fctrain" in result:
            speedup = f"{result['speedup']:.2f} = {result['from_sharing']:.2f} sharing × {result['from_the_rest']:.2f}"
            if result["peers"]:
                speedup += f"; {result['speedup_over_fastest_peer']:.2f} over the fastest, {result['fastest_peer']}"
            table.add_row(name, "fctrain", *_cells(result, "fctrain"), speedup)
            table.add_row("", "trl", *_cells(result, "trl"), result["trl"]["settings"])
        for peer, figures in result["peers"].items():
            table.add_row("", peer, f"{figures['step_seconds']:.3f} s", *blank, figures["settings"])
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
    names = [*WORKLOADS, WHOLE_RUN]
    parser.add_argument("--only", nargs="+", choices=names, metavar="WORKLOAD", help=", ".join(names))
    parser.add_argument("--one-round", action="store_true", help="time the first of the two rounds only")
    for peer in PEERS:
        parser.add_argument(f"--{peer}", type=Path, metavar="PYTHON", help=f"its interpreter, for {PEER_WORKLOAD}")
    parser.add_argument("--peers-only", action="store_true", help="time those two alone, to --merge later")
    parser.add_argument("--whole-run-micro-batch", type=int, choices=(1, 2, 4), help="TRL's, in place of a trial")
    parser.add_argument("--merge", nargs="+", type=Path, metavar="FILE", help="join what --json printed; run nothing")
    options = parser.parse_args()
    show_log()
    warnings.simplefilter("ignore", FutureWarning)
    datasets.disable_progress_bars()
    try:
        with quiet_libraries():
            parts = [json.loads(path.read_text()) for path in options.merge] if options.merge else [benchmark(options)]
        results = merge(parts)
    except (FctrainError, OSError, json.JSONDecodeError) as error:
        parser.error(str(error))
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        print_table(results)
    disagreeing = []
    for result in results["workloads"]:
        if not result.get("agrees", True):
            disagreeing.append(f"TRL in {result['name']}")
        disagreeing += [name for name, peer in result["peers"].items() if not peer.get("agrees", True)]
    for name in disagreeing:
        log.error("%s did not do the same work as fctrain. --json has the losses.", name)
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main())
