"""A faster forward and backward pass for LoRA layers that read the same input, such as `q_proj`, `k_proj` and `v_proj`.

PEFT computes each LoRA update at full width, scales it and adds it, which takes three passes over memory. It also saves
a copy of the input for each layer. Here the layers share one product with their stacked A matrices, and the product
with the frozen weight is accumulated straight onto the update. A 4-bit weight is dequantized for each use, and that
copy is never saved.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from fctrain.tree.kernels import add_matmul, matmul


class _PlainLora(NamedTuple):
    """The settings that LoRA layers must have in common to be computed together."""

    adapter_name: str
    rank: int
    scale: float


def project(inputs: Tensor, *layers: Any) -> Sequence[Tensor]:
    """Applies several linear layers to the same `inputs` [tokens, input size], and returns each layer's output.

    The result equals `layer(inputs)`, but LoRA layers with the same settings are computed together, which is faster.
    """
    distinct_settings = {_plain_lora(layer) for layer in layers}
    if len(distinct_settings) > 1:
        return [project(inputs, layer)[0] for layer in layers]
    [lora] = distinct_settings
    if lora is None:
        return [_call_unfused(inputs, layer) for layer in layers]

    base_layers = [layer.base_layer for layer in layers]
    lora_a = _concatenate([layer.lora_A[lora.adapter_name].weight for layer in layers], inputs.dtype)
    lora_b = _concatenate([layer.lora_B[lora.adapter_name].weight for layer in layers], inputs.dtype)
    outputs: Sequence[Tensor] = _LoraFunction.apply(inputs, lora_a, lora_b, lora.scale, base_layers)
    # The frozen products are added here, unseen by autograd. Activation checkpointing stops recomputing a layer once it
    # has every saved tensor, so it can then skip the layer's last frozen product.
    for output, base_layer in zip(outputs, base_layers, strict=True):
        output.data = add_matmul(output.data, inputs.data, _frozen_weight(base_layer, inputs.dtype).T)
    return outputs


def _plain_lora(layer: Any) -> _PlainLora | None:
    """Returns a layer's LoRA settings if the fused LoRA code can compute it, or None if PEFT's own code must run.

    The fused code needs an active adapter with no dropout, no LoRA bias and no variant such as DoRA.
    """
    if not isinstance(layer, LoraLayer) or layer.disable_adapters or layer.merged or layer.lora_variant:
        return None
    [name] = layer.active_adapters
    if name not in layer.r or layer.lora_bias[name]:
        return None
    if layer.training and getattr(layer.lora_dropout[name], "p", 0):
        return None
    return _PlainLora(name, layer.r[name], layer.scaling[name])


def _call_unfused(inputs: Tensor, layer: Any) -> Tensor:
    """Returns `layer(inputs)` for a linear layer that the fused LoRA code cannot compute.

    When no gradient is needed, a plain `Linear` without a bias is computed with the faster `kernels.matmul`.
    """
    if type(layer) is torch.nn.Linear and layer.bias is None and not torch.is_grad_enabled():
        return matmul(inputs, layer.weight.T)
    return layer(inputs)


def _concatenate(matrices: list[Tensor], dtype: torch.dtype) -> Tensor:
    """Concatenates matrices along their rows, in `dtype`. A single matrix that already has that dtype is not copied."""
    return (torch.cat(matrices) if len(matrices) > 1 else matrices[0]).to(dtype)


def _frozen_weight(base_layer: Any, dtype: torch.dtype) -> Tensor:
    """Returns the layer's weight as [output size, input size], dequantized if it is stored in 4 bits."""
    weight = base_layer.weight
    if weight.is_floating_point():
        return weight.data
    from bitsandbytes.functional import dequantize_4bit

    return dequantize_4bit(weight.data, weight.quant_state).to(dtype)


class _LoraFunction(torch.autograd.Function):
    """The forward and backward pass of several LoRA layers that read the same input, computed together for speed.

    The forward pass returns only each layer's LoRA update and bias, and its caller `project` adds the product with the
    frozen weight. The backward pass is that of the whole layers, frozen weights included.

    `lora_a` is [layers * rank, input size], and `lora_b` is [the sum of the output sizes, rank].
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, lora_a: Tensor, lora_b: Tensor, scale: float, base_layers: list[Any]) -> Any:
        low_rank = matmul(inputs, lora_a.T).mul_(scale)  # [tokens, layers * rank]
        ctx.save_for_backward(inputs, lora_a, lora_b, low_rank)
        ctx.scale, ctx.base_layers = scale, base_layers
        ctx.output_sizes = [layer.out_features for layer in base_layers]
        by_layer = zip(base_layers, low_rank.chunk(len(base_layers), 1), lora_b.split(ctx.output_sizes), strict=True)
        outputs = []
        for layer, layer_low_rank, layer_lora_b in by_layer:
            if layer.bias is None:
                outputs.append(matmul(layer_low_rank, layer_lora_b.T))
            else:
                outputs.append(torch.addmm(layer.bias, layer_low_rank, layer_lora_b.T))
        return tuple(outputs)

    # Layer i computes Yᵢ = X Wᵢᵀ + Zᵢ Bᵢᵀ + bias, where Zᵢ = scale X Aᵢᵀ is its part of `low_rank`. So
    #     grad_Bᵢ = grad_Yᵢᵀ Zᵢ
    #     Gᵢ      = scale grad_Yᵢ Bᵢ                         (`grad_low_rank`, the gradient of X Aᵢᵀ)
    #     grad_Aᵢ = Gᵢᵀ X
    #     grad_X  = the sum over i of Gᵢ Aᵢ + grad_Yᵢ Wᵢ
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, lora_a, lora_b, low_rank = ctx.saved_tensors
        low_ranks = low_rank.chunk(len(grad_outputs), 1)
        lora_bs = lora_b.split(ctx.output_sizes)
        grad_lora_bs, grad_low_ranks = [], []
        for grad_output, layer_low_rank, layer_lora_b in zip(grad_outputs, low_ranks, lora_bs, strict=True):
            grad_lora_bs.append(matmul(layer_low_rank.T, grad_output).T)
            grad_low_ranks.append(matmul(grad_output, layer_lora_b))
        grad_lora_b = _concatenate(grad_lora_bs, lora_b.dtype)
        grad_low_rank = torch.cat(grad_low_ranks, 1).mul_(ctx.scale)  # [tokens, layers * rank]
        grad_inputs = None
        if ctx.needs_input_grad[0]:
            grad_inputs = matmul(grad_low_rank, lora_a)
            for grad_output, layer in zip(grad_outputs, ctx.base_layers, strict=True):
                grad_inputs = add_matmul(grad_inputs, grad_output, _frozen_weight(layer, inputs.dtype))
        grad_lora_a = matmul(grad_low_rank.T, inputs)
        return grad_inputs, grad_lora_a, grad_lora_b, None, None
