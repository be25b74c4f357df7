"""Measuring a trainer's step times and peak memory, and the device's best matrix-multiplication rate."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, Trainer, TrainerCallback

from fctrain.tree.kernels import matmul


@dataclass(frozen=True)
class Measurement:
    """The result of one training run. Each list has one entry for each optimizer step."""

    seconds: list[float]  # A step's time includes everything that the trainer does between two steps.
    losses: list[float]
    gradient_norms: list[float]
    peak_bytes: int
    reserved_bytes: int  # The most that torch held on a GPU. Only this includes the memory of CUDA graphs.
    recording_seconds: float = 0.0  # Spent on CUDA graphs before the first step.


def now(device: torch.device) -> float:
    """Returns the time in seconds, after waiting for a GPU to finish its queued work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def reset_peak(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    else:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # This resets Linux's record of the peak resident memory.


def peak_bytes(device: torch.device) -> int:
    """Returns the peak since `reset_peak`: what torch allocated on a GPU, or the process's resident memory on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(trainer: Trainer, seconds_before: float = 0.0) -> Measurement:
    """Trains, and times each step. `seconds_before` is earlier work that the steps need, and is spread over them."""
    device = trainer.args.device
    times = []

    class Clock(TrainerCallback):
        def on_epoch_begin(self, *_: Any, **__: Any) -> None:
            times.append(now(device))

        def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
            if "loss" in logs:
                times.append(now(device))

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Clock())
    reset_peak(device)
    trainer.train()
    logs = [entry for entry in trainer.state.log_history if "loss" in entry]
    seconds = [stop - start + seconds_before / len(logs) for start, stop in pairwise(times)]
    return Measurement(
        seconds=seconds,
        losses=[entry["loss"] for entry in logs],
        gradient_norms=[entry["grad_norm"] for entry in logs],
        peak_bytes=peak_bytes(device),
        reserved_bytes=torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0,
    )


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Returns the FLOP/s of the fastest of many large matrix products, by torch's own routine or by fctrain's."""
    size = 8192 if device.type == "cuda" else 2048
    repeats = 8 if device.type == "cuda" else 50  # A CPU can run at half speed for its first few seconds.
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    seconds = []
    routines: list[Callable[[Tensor, Tensor], Tensor]] = [torch.mm, matmul]
    for multiply in routines * repeats:
        start = now(device)
        multiply(left, right.T)
        seconds.append(now(device) - start)
    return 2 * size**3 / min(seconds)
