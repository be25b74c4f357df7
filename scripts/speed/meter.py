"""Timing a trainer's steps, its peak memory, and the device's own rate."""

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
class Measured:
    seconds: list[float]  # of each step, with all that the trainer does between two
    losses: list[float]
    gradient_norms: list[float]
    peak_bytes: int


def now(device: torch.device) -> float:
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
        Path("/proc/self/clear_refs").write_text("5")


def peak_bytes(device: torch.device) -> int:
    """What torch has allocated on a GPU, or the whole process's resident memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(trainer: Trainer, seconds_before: float = 0.0) -> Measured:
    """`seconds_before` is work that the steps depend on, and is spread over them."""
    device, times = trainer.args.device, []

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
    return Measured(seconds, [e["loss"] for e in logs], [e["grad_norm"] for e in logs], peak_bytes(device))


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second, in the best of many large products by torch's own routine and by ours."""
    size = 8192 if device.type == "cuda" else 2048
    repeats = 8 if device.type == "cuda" else 50  # a CPU's first seconds can run at half speed
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    seconds = []
    routines: list[Callable[[Tensor, Tensor], Tensor]] = [torch.mm, matmul]
    for multiply in routines * repeats:
        start = now(device)
        multiply(left, right.T)
        seconds.append(now(device) - start)
    return 2 * size**3 / min(seconds)
