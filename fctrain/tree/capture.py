"""Recording CUDA graphs, with which a GPU replays thousands of small kernels without waiting for Python.

A graph replays the same kernels on the same addresses. So its inputs are copied into fixed tensors, and are padded to
one of a few sizes. `training_graphs` and `decoding_graphs` do that for a training step and a decoding step.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from fctrain.console import log
from fctrain.tree.attention import attention_back_end, head_size_of

# Work to record. It is given a function, and calls it wherever one graph should end and the next begin.
Work = Callable[[Callable[[], None]], None]
Replay = Callable[[], None]


def can_capture(model: Any) -> bool:
    """Whether a model on the prefix tree has the GPU's flash kernel, and launches the same kernels for equal shapes."""
    has_experts = any(hasattr(layer.mlp, "experts") for layer in model.get_decoder().layers)
    has_dropout = any(
        isinstance(module, torch.nn.Dropout) and module.p and module.training for module in model.modules()
    )
    has_flash = attention_back_end(model.device, model.dtype, head_size_of(model.config)) == "flash"
    return has_flash and not has_experts and not has_dropout


def embed(decoder: Any, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the input of the first decoder layer, and the rotary embeddings' cosines and sines.

    This stays outside the graphs, because PEFT's trainable embeddings copy indices to the GPU in each call.
    """
    embeddings = decoder.embed_tokens(tokens)
    return embeddings, *decoder.rotary_emb(embeddings, positions)


class Recorder:
    """Records graphs that share one pool of memory. One piece of work must be replayed whole before another begins."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.has_failed = False
        self._pool: Any = None

    def record(self, work: Work) -> list[Replay] | None:
        """Returns a function for each of the work's graphs, in order. If recording fails, it warns and returns None."""
        try:
            return self._record(work)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            log.warning("A CUDA graph could not be recorded (%s). Going on without.", str(error).splitlines()[0])
            self.has_failed = True
            return None

    def _record(self, work: Work) -> list[Replay]:
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        graphs: list[torch.cuda.CUDAGraph] = []

        def begin() -> None:
            graphs.append(torch.cuda.CUDAGraph())
            # Other threads, such as NCCL's watchdog, may go on using CUDA meanwhile.
            graphs[-1].capture_begin(self._pool, capture_error_mode="thread_local")

        def cut() -> None:
            graphs[-1].capture_end()
            begin()

        torch.cuda.synchronize(self.device)
        with torch.cuda.stream(_side_stream(self.device)):
            work(lambda: None)  # The first call compiles kernels, which cannot be done while recording.
            torch.cuda.synchronize(self.device)
            torch.cuda.empty_cache()
            with _while_recording():
                begin()
                try:
                    work(cut)
                finally:
                    if torch.cuda.is_current_stream_capturing():
                        graphs[-1].capture_end()
        return [graph.replay for graph in graphs]


@contextmanager
def _while_recording() -> Iterator[None]:
    """Keeps a recording apart from older graphs, which free their stream's cuBLAS workspace when they are collected.

    The new graphs get a workspace of their own, in their pool, and nothing is collected until they are finished.
    """
    collects = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collects:
            gc.enable()


@cache
def _side_stream(device: torch.device) -> Any:
    """CUDA cannot record on the default stream. Using only one other lets its freed memory be used again."""
    return torch.cuda.Stream(device)
