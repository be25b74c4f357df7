"""Speeds up training on a CPU by asking Linux to back the C heap, where torch keeps its tensors, with huge pages.

A forward pass allocates its activations afresh, and Linux hands that memory over in pages of 4 KB, with one page fault
for each. Those faults can take a tenth of a step. A huge page is 2 MB, but most systems give one only when asked to.

This changes how the whole process's `malloc` grows its heap, and never a result. It does nothing without glibc.
"""

import ctypes
import mmap
import platform
from functools import cache
from pathlib import Path

MIB = 2**20
MIN_HIDDEN_BYTES = MIB // 2  # A pass with smaller hidden states causes too few faults to matter.

# The options of glibc's `mallopt`, as malloc.h numbers them.
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
MALLOC_OPTIONS = {
    M_TOP_PAD: 128 * MIB,  # The heap grows by this much more than it needs, so it can be marked before it is used.
    M_TRIM_THRESHOLD: 256 * MIB,  # It shrinks again when this much is free at its end.
    M_MMAP_THRESHOLD: 32 * MIB,  # It holds the blocks up to this size, which is also where glibc's own limit settles.
}


def use_huge_pages(hidden_bytes: int) -> None:
    """Asks Linux to back the C heap with huge pages, so that allocating tensors on a CPU causes fewer page faults.

    Call it before each decoder layer, because the request covers only the heap's present size. `hidden_bytes` is the
    size of the layer's input, and a small one makes this do nothing.
    """
    if hidden_bytes < MIN_HIDDEN_BYTES or not (heap := _configure_heap()):
        return
    libc, start = heap
    # This is only advice. A kernel without huge pages refuses it, and then nothing changes.
    libc.madvise(start, max(libc.sbrk(0) - start, 0), mmap.MADV_HUGEPAGE)


@cache
def _configure_heap() -> tuple[ctypes.CDLL, int] | None:
    """Tells glibc's `malloc` to grow and shrink its heap in large steps, once and for the whole process.

    Returns the C library and the address at which the heap starts, or None if this system cannot use huge pages.
    """
    if platform.libc_ver()[0] != "glibc" or not hasattr(mmap, "MADV_HUGEPAGE"):
        return None
    try:
        with Path("/proc/self/maps").open("rb") as maps:
            starts = [int(line.partition(b"-")[0], 16) for line in maps if line.endswith(b"[heap]\n")]
    except OSError:  # Some sandboxes have no /proc.
        return None
    if not starts:
        return None
    libc = ctypes.CDLL(None)
    libc.sbrk.argtypes, libc.sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t
    libc.madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    for option, value in MALLOC_OPTIONS.items():
        libc.mallopt(option, value)
    return libc, starts[0]
