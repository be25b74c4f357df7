"""A faster forward pass for PEFT's LoRA layers.

PEFT makes the update at full width, scales it and adds it: three passes over memory. Here the narrow tensor is scaled,
and the last product is accumulated straight into the layer's output.
"""

from types import MethodType

import torch
from peft.tuners.lora import Linear
from torch import Tensor


def fuse_lora(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is Linear and type(layer.base_layer) is torch.nn.Linear:
            layer.forward = MethodType(_forward, layer)


def _forward(layer: Linear, inputs: Tensor) -> Tensor:
    if layer.disable_adapters or layer.merged:
        return layer.base_layer(inputs)
    [name] = layer.active_adapters
    flat = inputs.flatten(0, -2)
    output = layer.base_layer(flat)
    down, up = (matrices[name].weight.to(output.dtype) for matrices in (layer.lora_A, layer.lora_B))
    narrow = layer.lora_dropout[name](flat) @ down.T * layer.scaling[name]
    return output.addmm_(narrow, up.T).unflatten(0, inputs.shape[:-1])
