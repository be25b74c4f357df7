"""The quickest way to multiply matrices on a CPU, and to run a chain of elementwise steps on a GPU.

Each choice depends on the shapes and the device alone, never on a timing, so a resumed run rounds as the first did.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from fctrain.console import log

LARGE_PRODUCT = 1 << 23  # multiplications; below this, oneDNN takes longer to build its kernel than it saves
LARGE_TENSOR = 1 << 23  # elements; below this, calling a compiled function takes longer than it saves

Result = TypeVar("Result")


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` without autograd, for two matrices."""
    if not _suits_onednn(left, right):
        return left @ right
    return torch.ops.mkldnn._linear_pointwise(left, _dense(right).T, None, "none", [], "")


def add_product(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`total + left @ right` without autograd, in one pass over memory. It may overwrite `total`."""
    if not _suits_onednn(left, right):
        return total.addmm_(left, right)
    return torch.ops.mkldnn._linear_pointwise.binary(left, total, _dense(right).T, None, "add")


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    large = left.numel() * right.size(1) >= LARGE_PRODUCT
    return large and left.is_cpu and left.dtype == torch.float32 and _mkl_is_slow()


@cache
def _mkl_is_slow() -> bool:
    """Torch sends float32 products to MKL, which leaves AMD's AVX-512 unused and so runs at half of oneDNN's rate."""
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "Intel" not in cpu["cpu_name"] and bool(cpu.get("avx512_f"))


def _dense(matrix: Tensor) -> Tensor:
    """oneDNN reads a matrix by rows or by columns, but is over a hundred times slower on a slice with gaps."""
    return matrix if matrix.T.is_contiguous() else matrix.contiguous()


def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    """Fuse a function of tensors with torch.compile, when its first argument is large and on a GPU."""
    fused = cache(lambda: torch.compile(function))

    @wraps(function)
    def call(first: Tensor, *others: Any) -> Result:
        worthwhile = first.is_cuda and first.numel() >= LARGE_TENSOR and _compiler_works(first.device)
        return (fused() if worthwhile else function)(first, *others)

    return call


@cache
def _compiler_works(device: torch.device) -> bool:
    try:
        torch.compile(lambda tensor: tensor.sin() + 1)(torch.zeros(8, device=device))
    except RuntimeError as refusal:  # no Triton, no C compiler, or a GPU that is too old
        log.warning("torch.compile does not work here (%s). Using unfused kernels.", str(refusal).splitlines()[0])
        return False
    return True
