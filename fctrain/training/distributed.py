"""This process's place among those that accelerate or torchrun started. They all see the same run folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as distributed
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from fctrain.config.settings import RuntimeConfig
from fctrain.console import log
from fctrain.errors import FctrainError

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    launched_with_fsdp: bool = False

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shards_base_model(self, runtime: RuntimeConfig) -> bool:
        return self.world_size > 1 and (runtime.shard_base or self.launched_with_fsdp)

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with _together():
                distributed.all_gather_object(values, value)
        return values

    def on_main(self, action: Callable[[], T]) -> T:
        """The main process acts, and the others wait for its result. So all take the same way through a run."""
        return self.gather(action() if self.is_main else None)[0]  # type: ignore[return-value]

    def sum_gradients(self, parameters: torch.nn.ParameterList) -> None:
        if self.world_size == 1:
            return
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
        with _together():
            distributed.all_reduce(flat)
        for parameter, gradient in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = gradient.view_as(parameter)

    def close(self) -> None:
        if self.world_size > 1:
            distributed.destroy_process_group()


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise FctrainError(
            f"Lost contact with another process ({cause}). The same command continues the run."
        ) from error


def init_distributed(device: str) -> DistributedContext:
    if device == "cuda" and not torch.cuda.is_available():
        raise FctrainError("This run needs a CUDA GPU, and torch finds none. recipe=quickstart runs on a CPU.")
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        raise FctrainError("fctrain does not use DeepSpeed. Launch it with DDP, or with FSDP2 to shard the model.")
    # fctrain shards the frozen layers itself. Trainer would shard the adapter too, and store it in another format.
    fsdp = parse_flag_from_env("ACCELERATE_USE_FSDP")
    os.environ.pop("ACCELERATE_USE_FSDP", None)
    # Sequences differ in length from pass to pass, which would leave gaps between fixed blocks of GPU memory.
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    cpu = device == "cpu" or not torch.cuda.is_available() or parse_flag_from_env("ACCELERATE_USE_CPU")
    # One process may wait long for another, which is downloading a model or generating long replies.
    state = PartialState(cpu=cpu, timeout=timedelta(hours=3))
    if not cpu and state.num_processes == 1 and torch.cuda.device_count() > 1:
        log.info("Using one GPU of %d. `accelerate launch -m fctrain train` uses them all.", torch.cuda.device_count())
    own = torch.device("cpu") if cpu else torch.device("cuda", state.local_process_index)
    return DistributedContext(own, state.process_index, state.num_processes, fsdp)
