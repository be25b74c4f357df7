"""Replacements for the forward methods of a decoder layer's attention, MLP and norms.

They add tree attention, and are faster than the originals. One version serves all the supported architectures. The
modules remain those of transformers, so the weights keep their names and activation checkpointing works as usual.
"""

from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu
from transformers import PreTrainedModel

from fctrain.tree.attention import LayerAttentionFunction
from fctrain.tree.kernels import compile_on_gpu
from fctrain.tree.projections import project

MLP_CHUNK_TOKENS = 8192  # Without gradients, the MLP takes at most this many tokens at a time, to save memory.


def use_tree(model: PreTrainedModel) -> None:
    """Patches the model's layers to use tree attention.

    Every later call of the model must pass an attention function as `attend=`. A call without one fails, which is safer
    than treating a tree as an ordinary sequence.
    """
    model.config._attn_implementation = "fctrain_tree"  # transformers builds no mask for a name that it does not know.
    for layer in model.get_decoder().layers:
        layer.self_attn.forward = MethodType(_attention_forward, layer.self_attn)
        layer.mlp.forward = MethodType(_mlp_forward, layer.mlp)
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            norm.forward = MethodType(_norm_forward, norm)


def _attention_forward(
    module: Any,
    hidden_states: Tensor,  # [batch, tokens, hidden size]
    position_embeddings: tuple[Tensor, Tensor],
    attend: LayerAttentionFunction,
    **_: Any,
) -> tuple[Tensor, None]:
    projected = project(hidden_states.flatten(0, 1), module.q_proj, module.k_proj, module.v_proj)
    # Each of these is [batch, tokens, heads, head size].
    query, key, value = (tensor.view(*hidden_states.shape[:2], -1, module.head_dim) for tensor in projected)
    if hasattr(module, "q_norm"):  # Qwen3 normalizes each head's queries and keys.
        query, key = module.q_norm(query), module.k_norm(key)
    query, key = _apply_rotary(query, key, *position_embeddings)
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    attended = attend(module.layer_idx, query, key, value, module.scaling).transpose(1, 2)
    [output] = project(attended.reshape(projected[0].shape), module.o_proj)
    return output.view(hidden_states.shape), None


@compile_on_gpu
def _apply_rotary(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    """Applies the rotary position embeddings, `x * cos + rotate_half(x) * sin`, to the query and the key.

    The sign of `rotate_half` is moved into the much smaller `sin`, which leaves only a roll of `x`.
    """
    half = query.size(-1) // 2
    cos = cos[:, :, None]
    signed_sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)[:, :, None]
    return [torch.addcmul(tensor * cos, tensor.roll(half, -1), signed_sin) for tensor in (query, key)]


def _mlp_forward(module: Any, hidden_states: Tensor) -> Tensor:
    def mlp(tokens: Tensor) -> Tensor:
        activated = _swiglu(*project(tokens, module.gate_proj, module.up_proj))
        return project(activated, module.down_proj)[0]

    tokens = hidden_states.flatten(0, 1)
    # In training, a pass without a graph must draw the same dropout masks as the pass with one.
    if torch.is_grad_enabled() or module.training or len(tokens) <= MLP_CHUNK_TOKENS:
        output = mlp(tokens)
    else:
        output = torch.cat([mlp(chunk) for chunk in tokens.split(MLP_CHUNK_TOKENS)])
    return output.view(hidden_states.shape)


@compile_on_gpu
def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return silu(gate) * up


def _norm_forward(module: Any, hidden_states: Tensor) -> Tensor:
    return rms_norm(hidden_states, hidden_states.shape[-1:], module.weight, module.variance_epsilon)
