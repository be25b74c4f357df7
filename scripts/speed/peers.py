"""Timing LLaMA-Factory and ms-swift, each in its own environment, on the steps that fctrain and TRL train on."""

import json
import math
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from fctrain.chat.encoder import Encoded, Encoder
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_json, write_json
from speed.model import BenchmarkModel
from speed.trainers import LEARNING_RATE
from speed.workloads import Step

PEERS = ("llamafactory", "ms-swift")
WORKER = Path(__file__).with_name("peer_worker.py")
# A peer may compute a few more tokens than the rows have, as padding, and its log rounds the loss.
TOKEN_TOLERANCE = 0.05
LOSS_TOLERANCE = 1e-3


def run_peer(
    peer: str, python: Path, benchmark_model: BenchmarkModel, folder: Path, steps: list[Step], encoder: Encoder
) -> dict[str, Any]:
    """Trains on each step with the peer, from the benchmark's adapter. `folder` holds the base model."""
    with tempfile.TemporaryDirectory() as scratch:
        job_file, result_file, adapter = (Path(scratch, name) for name in ("job.json", "result.json", "adapter"))
        benchmark_model.model.save_pretrained(adapter, save_embedding_layers=False)
        job = {
            "peer": peer,
            "model": str(_float32_folder(folder, Path(scratch, "model"))),
            "model_type": benchmark_model.model.config.model_type,
            "adapter": str(adapter),
            "learning_rate": LEARNING_RATE,
            "end": encoder.dialect.end_of_turn,
            "steps": [[_as_text(row, encoder) for (row,) in step] for step in steps],
        }
        job_file.write_text(json.dumps(job))
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment |= {"HF_HUB_OFFLINE": "1", "USE_HF": "1", "HF_DATASETS_CACHE": scratch}
        # -P keeps this folder's modules from hiding the peer's own.
        command: list[str | Path] = [python.absolute(), "-P", WORKER, job_file, result_file]
        done = subprocess.run(command, env=environment, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise FctrainError(f"{peer} did not run with {python}:\n{done.stderr[-3000:]}")
        result = json.loads(result_file.read_text())
    log.info("  %s with %s: %.3f s.", peer, result["settings"], result["step_seconds"])
    return result


def _float32_folder(folder: Path, copy: Path) -> Path:
    """Returns a copy of a model's folder whose config asks for float32.

    LLaMA-Factory loads the dtype that the config names, and bfloat16 is many times slower on a CPU that lacks it.
    """
    copy.mkdir()
    for file in folder.iterdir():
        if file.name != "config.json":
            (copy / file.name).symlink_to(file)
    write_json(copy / "config.json", read_json(folder / "config.json") | {"dtype": "float32", "torch_dtype": "float32"})
    return copy


def _as_text(row: Encoded, encoder: Encoder) -> dict[str, Any]:
    """Returns a row as the text of its untrained and trained spans, in (prompt, reply) pairs."""
    texts = [text for text, _ in encoder.spans(row)]
    replies = [reply.removesuffix(encoder.dialect.end_of_turn) for reply in texts[1::2]]
    return {"turns": list(zip(texts[::2], replies, strict=False)), "tokens": len(row)}


def against_peers(result: dict[str, Any]) -> dict[str, Any]:
    """Returns a workload's entry with the speed-up over its fastest peer, and whether each peer did the same work."""
    peers = {name: peer | {"agrees": _agrees(peer, result)} for name, peer in result.get("peers", {}).items()}
    seconds = {name: peer["step_seconds"] for name, peer in (peers | {"trl": result["trl"]}).items()}
    fastest = min(seconds, key=lambda name: seconds[name])
    speedup = seconds[fastest] / result["fctrain"]["step_seconds"]
    return result | {"peers": peers, "fastest_peer": fastest, "speedup_over_fastest_peer": speedup}


def _agrees(peer: dict[str, Any], result: dict[str, Any]) -> bool:
    """Compares each step's tokens and loss with fctrain's. Equal losses show that the labels were the same too."""
    expected = result["fctrain"]["steps"]
    return len(peer["steps"]) == len(expected) and all(
        math.isclose(theirs["tokens"], ours["tokens"], rel_tol=TOKEN_TOLERANCE)
        and math.isclose(theirs["loss"], ours["loss"], rel_tol=LOSS_TOLERANCE)
        for theirs, ours in zip(peer["steps"], expected, strict=True)
    )
