"""Training in several processes, as `accelerate launch` or `torchrun` starts them, or in one.

All processes run the same code and must see the same run folder. `distributed_context` sets a process up for training,
and afterwards restores the global state that training changes, so that a program can train more than once.
"""

import atexit
import os
import pickle
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import parse_flag_from_env

from fctrain.config.settings import RuntimeConfig
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.models.local.cuda import why_no_gpu

T = TypeVar("T")

GLOO_EXIT_SECONDS = 0.5  # How long a process that is about to exit leaves for gloo's threads to finish.
# One process may wait long for another, which is downloading a model or generating long replies.
TIMEOUT = timedelta(hours=3)
# How much is sent at once. On GPUs, each process needs a buffer of this size for every rank.
BROADCAST_BYTES = 16 << 20

# These are hidden from Trainer. Its FSDP would shard the adapter too and save it in another format, so fctrain shards
# the frozen layers itself. The precision comes from `model.dtype` alone.
_HIDDEN_VARIABLES = ("ACCELERATE_USE_FSDP", "ACCELERATE_MIXED_PRECISION")
_ALLOCATOR_VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"
_VARIABLES_THAT_ACCELERATE_SETS = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT")

_training_lock = threading.Lock()


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank, with the collective operations that training needs.

    Every process must call `gather`, `on_main`, `broadcast` and `sum_gradients` at the same point, or the others wait.
    """

    device: torch.device
    rank: int = 0
    world_size: int = 1
    launched_with_fsdp: bool = False

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shards_base_model(self, runtime: RuntimeConfig) -> bool:
        """Returns whether the base model's frozen layers are split over the processes in training."""
        return self.world_size > 1 and (runtime.shard_base or self.launched_with_fsdp)

    def gather(self, value: T) -> list[T]:
        """Returns the value that each process passed, in order of rank. `gather(None)` serves as a barrier."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with _explain_lost_contact():
                dist.all_gather_object(values, value)
        return values

    def on_main(self, action: Callable[[], T]) -> T:
        """Runs `action` in the main process only, and returns its result in every process.

        Decisions that depend on the run folder are made this way, so that all processes take the same branch. For the
        same reason, a FctrainError or an OSError from `action` is raised in every process.
        """
        result = None
        if self.is_main:
            try:
                result = action()
            except (FctrainError, OSError) as error:
                self.gather((None, str(error)))
                raise
        result, message = self.gather((result, None))[0]
        if message is not None:
            raise FctrainError(message)
        return result  # type: ignore[return-value]

    def broadcast(self, action: Callable[[], T]) -> T:
        """Runs `action` in the main process only, and sends its result to every process in parts of a bounded size.

        Use it in place of `on_main` for a result that may be as large as a data set. As there, a FctrainError or an
        OSError from `action` is raised in every process.
        """
        if self.world_size == 1:
            return action()
        results: list[T] = []
        self.on_main(lambda: results.append(action()))  # This passes an error on, and leaves the result here.
        if self.is_main:
            [result] = results
            pickled = pickle.dumps(result)
            for start in range(0, len(pickled), BROADCAST_BYTES):
                self.gather(pickled[start : start + BROADCAST_BYTES])
            self.gather(b"")
            return result
        received = bytearray()
        while piece := self.gather(b"")[0]:
            received += piece
        return pickle.loads(received)

    def sum_gradients(self, parameters: torch.nn.ParameterList) -> None:
        """Replaces each gradient with its sum over all processes. A process that had no rows contributes zeros."""
        if self.world_size == 1:
            return
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in parameters]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        with _explain_lost_contact():
            dist.all_reduce(flat)
        sizes = [weight.numel() for weight in parameters]
        for weight, gradient in zip(parameters, flat.split(sizes), strict=True):
            weight.grad = gradient.view_as(weight)


@contextmanager
def distributed_context(device: str) -> Iterator[DistributedContext]:
    """Sets this process up to train on `device` (`auto`, `cpu` or `cuda`), for the length of a `with` block.

    After the block, the caller's environment variables, accelerate state and random generators are as they were. All of
    these are global, so only one block may be open in a process at a time.

    A process group that the caller made is used and left alone. One that is made here lasts until the process exits,
    because torch cannot reliably start a second one after the first is destroyed.
    """
    if device == "cuda" and not torch.cuda.is_available():
        raise FctrainError(
            f"This run needs a CUDA GPU, and torch finds none. recipe=quickstart runs on a CPU. {why_no_gpu()}"
        )
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        raise FctrainError("fctrain does not use DeepSpeed. Launch it with DDP, or with FSDP2 to shard the model.")
    launched_with_fsdp = parse_flag_from_env("ACCELERATE_USE_FSDP")
    use_cpu = device == "cpu" or not torch.cuda.is_available() or parse_flag_from_env("ACCELERATE_USE_CPU")
    had_process_group = dist.is_initialized()

    with _one_run_at_a_time(), _training_environment(), _fresh_accelerate_state():
        state = PartialState(cpu=use_cpu, timeout=TIMEOUT)
        if not use_cpu and state.num_processes == 1 and (gpu_count := torch.cuda.device_count()) > 1:
            log.info("Using one GPU of %d. `accelerate launch -m fctrain train` uses them all.", gpu_count)
        own_device = torch.device("cpu") if use_cpu else torch.device("cuda", state.local_process_index)
        with _restore_random_state(own_device):
            yield DistributedContext(own_device, state.process_index, state.num_processes, launched_with_fsdp)

    # An error skips this, because destroying a group can hang while other processes are still waiting in it.
    if dist.is_initialized() and not had_process_group:
        atexit.register(_destroy_process_group)


@contextmanager
def _one_run_at_a_time() -> Iterator[None]:
    if not _training_lock.acquire(blocking=False):
        raise FctrainError("This process is already training. Wait for that run to end, or use another process.")
    try:
        yield
    finally:
        _training_lock.release()


@contextmanager
def _training_environment() -> Iterator[None]:
    """Changes the environment variables that training depends on, and restores them afterwards."""
    names = (*_HIDDEN_VARIABLES, _ALLOCATOR_VARIABLE, *_VARIABLES_THAT_ACCELERATE_SETS)
    saved = {name: os.environ.get(name) for name in names}
    for name in _HIDDEN_VARIABLES:
        os.environ.pop(name, None)
    # Forward passes differ in length, which would fragment GPU memory that is allocated in blocks of fixed size.
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault(_ALLOCATOR_VARIABLE, "expandable_segments:True")
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _fresh_accelerate_state() -> Iterator[None]:
    """Clears accelerate's global state inside a `with` block, and restores it afterwards.

    Every Accelerator in a process shares that state, and creating TrainingArguments resets it. Without this, a caller's
    own Accelerator or Trainer would be left with fctrain's device and precision.
    """
    singletons = [state._shared_state for state in (PartialState, AcceleratorState, GradientState)]
    saved = [dict(singleton) for singleton in singletons]
    for singleton in singletons:
        singleton.clear()
    try:
        yield
    finally:
        for singleton, contents in zip(singletons, saved, strict=True):
            singleton.clear()
            singleton.update(contents)


@contextmanager
def _restore_random_state(device: torch.device) -> Iterator[None]:
    """Restores the global random generators of Python, NumPy and torch after a `with` block. Trainer seeds them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _destroy_process_group() -> None:
    if dist.is_initialized():  # The caller may have destroyed it already.
        uses_gloo = dist.get_backend() == "gloo"
        dist.destroy_process_group()
        if uses_gloo:
            # Gloo's threads live on while anything, such as FSDP's device mesh, still refers to the group.
            # If one frees the last operation's tensors while Python shuts down, it aborts the process.
            time.sleep(GLOO_EXIT_SECONDS)


@contextmanager
def _explain_lost_contact() -> Iterator[None]:
    """Turns the error of a collective operation, which usually means that another process died, into a FctrainError."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise FctrainError(
            f"Lost contact with another process ({cause}). The same command continues the run."
        ) from error
