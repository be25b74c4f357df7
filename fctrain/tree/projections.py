"""Frozen linear layers with their LoRA updates, for several layers that read one input.

PEFT makes each update at full width, scales it and adds it, which is three passes over memory, and keeps a copy of the
input for each layer. Here the layers share one product with their A matrices, and the frozen product is accumulated
onto the update, in both directions. A quantised weight is unpacked for each use, and never kept.
"""

from collections.abc import Sequence
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from fctrain.tree.kernels import add_product, product


def project(inputs: Tensor, *layers: Any) -> Sequence[Tensor]:
    """Each layer's output for `inputs`, which is [tokens, size]."""
    kinds = set(map(_kind, layers))
    if len(kinds) > 1:
        return [project(inputs, layer)[0] for layer in layers]
    if (kind := kinds.pop()) is None:
        return [_alone(inputs, layer) for layer in layers]

    name, _, scale = kind
    frozen = [layer.base_layer for layer in layers]
    down = _joined([layer.lora_A[name].weight for layer in layers], inputs.dtype)
    up = _joined([layer.lora_B[name].weight for layer in layers], inputs.dtype)
    outputs: Sequence[Tensor] = _Updates.apply(inputs, down, up, scale, frozen)
    # Outside the function, so that activation checkpointing can skip a layer's last frozen product.
    for output, layer in zip(outputs, frozen, strict=True):
        output.data = add_product(output.data, inputs.data, _weight(layer, inputs.dtype).T)
    return outputs


def _kind(layer: Any) -> tuple[str, int, float] | None:
    """The adapter's name, rank and scale; None for a layer that has no plain LoRA update."""
    if not isinstance(layer, LoraLayer) or layer.disable_adapters or layer.merged or layer.lora_variant:
        return None
    [name] = layer.active_adapters
    if name not in layer.r or layer.lora_bias[name] or (layer.training and getattr(layer.lora_dropout[name], "p", 0)):
        return None
    return name, layer.r[name], layer.scaling[name]


def _alone(inputs: Tensor, layer: Any) -> Tensor:
    if type(layer) is torch.nn.Linear and layer.bias is None and not torch.is_grad_enabled():
        return product(inputs, layer.weight.T)
    return layer(inputs)


def _joined(matrices: list[Tensor], dtype: torch.dtype) -> Tensor:
    return (torch.cat(matrices) if len(matrices) > 1 else matrices[0]).to(dtype)


def _weight(layer: Any, dtype: torch.dtype) -> Tensor:
    weight = layer.weight
    if weight.is_floating_point():
        return weight.data
    from bitsandbytes.functional import dequantize_4bit

    return dequantize_4bit(weight.data, weight.quant_state).to(dtype)


class _Updates(torch.autograd.Function):
    """Forward: each layer's update and bias. Backward: the gradients of the whole layers, frozen weights included."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, down: Tensor, up: Tensor, scale: float, frozen: list[Any]) -> Any:
        narrow = product(inputs, down.T).mul_(scale)
        ctx.save_for_backward(inputs, down, up, narrow)
        ctx.scale, ctx.frozen, ctx.widths = scale, frozen, [layer.out_features for layer in frozen]
        return tuple(
            product(own, own_up.T) if layer.bias is None else torch.addmm(layer.bias, own, own_up.T)
            for layer, own, own_up in zip(frozen, narrow.chunk(len(frozen), 1), up.split(ctx.widths), strict=True)
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, down, up, narrow = ctx.saved_tensors
        parts = list(zip(gradients, narrow.chunk(len(gradients), 1), up.split(ctx.widths), strict=True))
        of_up = _joined([product(own.T, gradient).T for gradient, own, _ in parts], up.dtype)
        of_narrow = torch.cat([product(gradient, own_up) for gradient, _, own_up in parts], 1).mul_(ctx.scale)
        of_inputs = None
        if ctx.needs_input_grad[0]:
            of_inputs = product(of_narrow, down)
            for gradient, layer in zip(gradients, ctx.frozen, strict=True):
                of_inputs = add_product(of_inputs, gradient, _weight(layer, inputs.dtype))
        return of_inputs, product(of_narrow.T, inputs), of_up, None, None
