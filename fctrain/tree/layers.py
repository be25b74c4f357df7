"""Faster forward passes for the parts of a decoder layer, which are alike in all the architectures the tree supports.

The layers themselves stay transformers' own, and so do their weights' names and their activation checkpointing.
"""

from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu
from transformers import PreTrainedModel

from fctrain.tree.attention import LayerAttend
from fctrain.tree.kernels import compiled
from fctrain.tree.projections import project

MLP_CHUNK_TOKENS = 8192  # in the MLP, when nothing is kept for a backward pass


def use_tree(model: PreTrainedModel) -> None:
    """From here on the model must be called with `attend=`, so it cannot ignore the tree in silence."""
    model.config._attn_implementation = "fctrain_tree"  # transformers builds no mask for a name it does not know
    for layer in model.get_decoder().layers:
        layer.self_attn.forward = MethodType(_attention, layer.self_attn)
        layer.mlp.forward = MethodType(_mlp, layer.mlp)
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            norm.forward = MethodType(_norm, norm)


def _attention(
    module: Any, hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], attend: LayerAttend, **_: Any
) -> tuple[Tensor, None]:
    projected = project(hidden_states.flatten(0, 1), module.q_proj, module.k_proj, module.v_proj)
    query, key, value = (tensor.view(*hidden_states.shape[:2], -1, module.head_dim) for tensor in projected)
    if hasattr(module, "q_norm"):
        query, key = module.q_norm(query), module.k_norm(key)
    query, key, value = (tensor.transpose(1, 2) for tensor in (*_rotated(query, key, *position_embeddings), value))
    attended = attend(module.layer_idx, query, key, value, module.scaling).transpose(1, 2)
    [output] = project(attended.reshape(projected[0].shape), module.o_proj)
    return output.view(hidden_states.shape), None


@compiled
def _rotated(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    half = query.size(-1) // 2
    cos, sin = cos[:, :, None], torch.cat([-sin[..., :half], sin[..., half:]], -1)[:, :, None]
    return [torch.addcmul(tensor * cos, tensor.roll(half, -1), sin) for tensor in (query, key)]


def _mlp(module: Any, hidden: Tensor) -> Tensor:
    def mlp(tokens: Tensor) -> Tensor:
        return project(_gated(*project(tokens, module.gate_proj, module.up_proj)), module.down_proj)[0]

    flat = hidden.flatten(0, 1)
    whole = torch.is_grad_enabled() or len(flat) <= MLP_CHUNK_TOKENS
    return (mlp(flat) if whole else torch.cat([mlp(part) for part in flat.split(MLP_CHUNK_TOKENS)])).view(hidden.shape)


@compiled
def _gated(gate: Tensor, up: Tensor) -> Tensor:
    return silu(gate) * up


def _norm(module: Any, hidden: Tensor) -> Tensor:
    return rms_norm(hidden, hidden.shape[-1:], module.weight, module.variance_epsilon)
