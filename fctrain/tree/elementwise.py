"""The elementwise steps of a decoder layer: RMSNorm, the rotary embeddings and SwiGLU.

On a GPU, fused or compiled kernels run them. On a CPU, torch would allocate a new tensor for each intermediate result,
and save several of them. So on a CPU, each step has a hand-written version for float32 that works in place.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fctrain.tree.kernels import compile_on_gpu


def rms_norm(hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Normalizes the last dimension of `hidden` by its root mean square, and multiplies it by `weight`."""
    if _has_cpu_version(hidden) and not weight.requires_grad:
        return _RmsNormFunction.apply(hidden, weight, epsilon)
    return functional.rms_norm(hidden, hidden.shape[-1:], weight, epsilon)


def apply_rotary(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    """Applies the rotary position embeddings, `x * cos + rotate_half(x) * sin`, to the query and the key.

    These are [batch, tokens, heads, head size], and `cos` and `sin` are [batch, tokens, head size].
    """
    if _has_cpu_version(query):
        return [_RotaryFunction.apply(tensor, cos[:, :, None], sin[:, :, None]) for tensor in (query, key)]
    return _rotary_by_rolling(query, key, cos, sin)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """Returns `silu(gate) * up`. It may overwrite both of its arguments."""
    if not _has_cpu_version(gate):
        return _plain_swiglu(gate, up)
    if gate.requires_grad or up.requires_grad:
        return _SwigluFunction.apply(gate, up)
    return functional.silu(gate, inplace=True).mul_(up)


def _has_cpu_version(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


@compile_on_gpu
def _rotary_by_rolling(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    """Applies the rotary position embeddings to the query and the key, on a GPU or in 16 bits.

    The sign flip of `rotate_half(x)` is moved into the much smaller `sin`, which leaves only a roll of `x`.
    """
    half = query.size(-1) // 2
    cos = cos[:, :, None]
    signed_sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)[:, :, None]
    return [torch.addcmul(tensor * cos, tensor.roll(half, -1), signed_sin) for tensor in (query, key)]


@compile_on_gpu
def _plain_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


class _RmsNormFunction(torch.autograd.Function):
    """The forward and backward pass of RMSNorm with a frozen weight, written to allocate little memory on a CPU.

    It saves only its input and each token's inverse root mean square.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        mean_square = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True).square_().div_(hidden.size(-1))
        inverse_rms = mean_square.add_(epsilon).rsqrt_()  # [..., 1]
        ctx.save_for_backward(hidden, weight, inverse_rms)
        return (hidden * inverse_rms).mul_(weight)

    # For one token, y = r x * w, where r = 1 / sqrt(mean(x²) + epsilon) and * is elementwise. So
    #     grad_x = r grad_y * w - r³ mean(grad_y * x * w) x
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        [grad_output] = grad_outputs
        hidden, weight, inverse_rms = ctx.saved_tensors
        buffer = grad_output * hidden
        correction = (buffer @ weight)[..., None] * inverse_rms.pow(3) / hidden.size(-1)  # [..., 1]
        grad_hidden = torch.mul(grad_output, weight, out=buffer).mul_(inverse_rms)
        return grad_hidden.addcmul_(hidden, correction, value=-1), None, None


def _rotate(tensor: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    """Returns `tensor * cos + direction * rotate_half(tensor) * sin`. The two halves of `sin` must be equal."""
    half = tensor.size(-1) // 2
    rotated = tensor * cos
    rotated[..., :half].addcmul_(tensor[..., half:], sin[..., :half], value=-direction)
    rotated[..., half:].addcmul_(tensor[..., :half], sin[..., :half], value=direction)
    return rotated


class _RotaryFunction(torch.autograd.Function):
    """The forward and backward pass of the rotary position embeddings, written to allocate little memory on a CPU.

    It rotates either the queries or the keys, as [batch, tokens, heads, head size].
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotate(tensor, cos, sin, direction=1)

    # The forward pass is y = R(angle) x, for a rotation R. Its transpose turns the other way, so
    #     grad_x = R(-angle) grad_y
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return _rotate(grad_outputs[0], cos, sin, direction=-1), None, None


class _SwigluFunction(torch.autograd.Function):
    """The forward and backward pass of `silu(gate) * up` on a CPU, which overwrites its inputs to save memory.

    It saves the two partial derivatives for the backward pass, where autograd would save three tensors of that size.
    """

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        dy_dgate = torch.ops.aten.silu_backward(up, gate)
        dy_dup = functional.silu(gate.detach(), inplace=True)
        ctx.save_for_backward(dy_dgate, dy_dup)
        return up.detach().mul_(dy_dup)

    # With y = silu(gate) * up, where * is elementwise:
    #     grad_gate = grad_y * dy/dgate,    dy/dgate = silu'(gate) * up
    #     grad_up   = grad_y * dy/dup,      dy/dup   = silu(gate)
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(grad_outputs[0] * derivative for derivative in ctx.saved_tensors)
