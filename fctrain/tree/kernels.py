"""The fastest routines for matrix products on a CPU, and for chains of elementwise operations on a GPU.

Each choice depends only on the shapes and the device, and never on a timing. A resumed run therefore rounds exactly as
the interrupted one did.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from fctrain.console import log

# For a product of fewer multiplications, oneDNN takes longer to build its kernel than the kernel saves.
MIN_ONEDNN_MULTIPLICATIONS = 1 << 23
# For a tensor of fewer elements, calling a compiled function takes longer than the fusion saves.
MIN_COMPILED_ELEMENTS = 1 << 23

T = TypeVar("T")


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Returns `left @ right` for two matrices, through oneDNN where that is faster. It does not support autograd."""
    if not _should_use_onednn(left, right):
        return left @ right
    return torch.ops.mkldnn._linear_pointwise(left, _without_gaps(right).T, None, "none", [], "")


def add_matmul(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Returns `total + left @ right` as one fused operation. It may overwrite `total`, and has no autograd support."""
    if not _should_use_onednn(left, right):
        return total.addmm_(left, right)
    return torch.ops.mkldnn._linear_pointwise.binary(left, total, _without_gaps(right).T, None, "add")


def _should_use_onednn(left: Tensor, right: Tensor) -> bool:
    is_large = left.numel() * right.size(1) >= MIN_ONEDNN_MULTIPLICATIONS
    return is_large and left.is_cpu and left.dtype == torch.float32 and mkl_is_slow()


@cache
def mkl_is_slow() -> bool:
    """Returns whether this is a CPU on which oneDNN is faster than MKL, torch's default for float32 products.

    MKL does not use AVX-512 on AMD's CPUs, and so runs at half of oneDNN's speed there.
    """
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "Intel" not in cpu["cpu_name"] and bool(cpu.get("avx512_f"))


def _without_gaps(matrix: Tensor) -> Tensor:
    """Copies a matrix unless it is contiguous by rows or by columns. oneDNN is a hundred times slower on any other."""
    return matrix if matrix.T.is_contiguous() else matrix.contiguous()


def compile_on_gpu(function: Callable[..., T]) -> Callable[..., T]:
    """Decorates a function of tensors to run through torch.compile when its first argument is large and on a GPU."""
    get_compiled = cache(lambda: torch.compile(function))

    @wraps(function)
    def call(first: Tensor, *others: Any) -> T:
        if first.is_cuda and first.numel() >= MIN_COMPILED_ELEMENTS and _compiler_works(first.device):
            return get_compiled()(first, *others)
        return function(first, *others)

    return call


@cache
def _compiler_works(device: torch.device) -> bool:
    """Tries torch.compile once. It fails without Triton or a C compiler, and on a GPU that is too old."""
    try:
        torch.compile(lambda tensor: tensor.sin() + 1)(torch.zeros(8, device=device))
    except RuntimeError as error:
        log.warning("torch.compile does not work here (%s). Using unfused kernels.", str(error).splitlines()[0])
        return False
    return True
