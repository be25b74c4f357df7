"""Freeing a device's memory, and explaining to the user what to do when it runs out."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fctrain.errors import FctrainError

# Only CUDA's allocator has an error class of its own. cuBLAS and the CPU's allocator raise a plain RuntimeError.
_OUT_OF_MEMORY_MESSAGE = re.compile("out of memory|ALLOC_FAILED|can't allocate memory")


def free_memory() -> None:
    """Releases the memory of models that are no longer used. Call it before loading the next model.

    A model and its trainer refer to each other, so only the garbage collector can free them.
    """
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def explain_out_of_memory(activity: str, advice: str) -> Iterator[None]:
    """Turns an out-of-memory error into a FctrainError that names the activity and gives the advice."""
    try:
        yield
    except RuntimeError as error:
        if not _OUT_OF_MEMORY_MESSAGE.search(str(error)):
            raise
        raise FctrainError(f"{activity} ran out of memory. {advice}") from error
