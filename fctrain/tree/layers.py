"""Replacements for the forward methods of a decoder layer, and of its MLP and norms.

They add tree attention, and are faster than the originals. One version serves all the supported architectures. The
modules remain those of transformers, so the weights keep their names and activation checkpointing works as usual.
"""

from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from fctrain.tree.attention import LayerAttentionFunction
from fctrain.tree.elementwise import apply_rotary, rms_norm, swiglu
from fctrain.tree.heap import use_huge_pages
from fctrain.tree.projections import project

MLP_CHUNK_TOKENS = 8192  # Without gradients, the MLP takes at most this many tokens at a time, to save memory.


def use_tree(model: PreTrainedModel) -> None:
    """Patches the model's decoder layers so that they read a prefix tree in place of ordinary sequences.

    Every later call of the model must pass an attention function as `attend=`. A call without one fails, which is safer
    than treating a tree as an ordinary sequence.

    A call may also pass `output_nodes=`, the indices of the tokens whose hidden states it needs. It then gets only
    those, in that order, and the last layer skips its output projection and its MLP for all the others.
    """
    model.config._attn_implementation = "fctrain_tree"  # transformers builds no mask for a name that it does not know.
    for layer in model.get_decoder().layers:
        layer.forward = MethodType(_layer_forward, layer)
        # A mixture of experts routes each token by itself, so transformers' own code reads a tree correctly.
        if not hasattr(layer.mlp, "experts"):
            layer.mlp.forward = MethodType(_mlp_forward, layer.mlp)
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            norm.forward = MethodType(_norm_forward, norm)


def _layer_forward(module: Any, hidden_states: Tensor, **options: Any) -> Tensor:
    # transformers checkpoints activations inside the method that this one replaces, so this one has to do it too.
    if module.gradient_checkpointing and module.training and torch.is_grad_enabled():
        return module._gradient_checkpointing_func(partial(decoder_layer, module, **options), hidden_states)
    return decoder_layer(module, hidden_states, **options)


def decoder_layer(module: Any, hidden_states: Tensor, output_nodes: Tensor | None = None, **options: Any) -> Tensor:
    """Computes one decoder layer. `options` must hold `position_embeddings` and the attention function `attend`."""
    if module.self_attn.layer_idx < module.self_attn.config.num_hidden_layers - 1:
        output_nodes = None  # The next layer needs every token's hidden state, for its keys and values.
    if hidden_states.is_cpu:
        use_huge_pages(hidden_states.nbytes)
    attended = _attention_forward(module.self_attn, module.input_layernorm(hidden_states), output_nodes, **options)
    if output_nodes is not None:
        hidden_states = hidden_states.index_select(1, output_nodes)
    hidden_states = hidden_states + attended
    return hidden_states + module.mlp(module.post_attention_layernorm(hidden_states))


def _attention_forward(
    module: Any,
    hidden_states: Tensor,  # [batch, tokens, hidden size]
    output_nodes: Tensor | None,
    position_embeddings: tuple[Tensor, Tensor],
    attend: LayerAttentionFunction,
    **_: Any,
) -> Tensor:
    projected = project(hidden_states.flatten(0, 1), module.q_proj, module.k_proj, module.v_proj)
    # Each of these is [batch, tokens, heads, head size].
    query, key, value = (tensor.view(*hidden_states.shape[:2], -1, module.head_dim) for tensor in projected)
    if hasattr(module, "q_norm"):  # Qwen3 normalizes each head's queries and keys.
        query, key = module.q_norm(query), module.k_norm(key)
    query, key = apply_rotary(query, key, *position_embeddings)
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    attended = attend(module.layer_idx, query, key, value, module.scaling).transpose(1, 2)
    if output_nodes is not None:
        attended = attended.index_select(1, output_nodes)
    [output] = project(attended.flatten(2).flatten(0, 1), module.o_proj)
    return output.unflatten(0, attended.shape[:2])


def _mlp_forward(module: Any, hidden_states: Tensor) -> Tensor:
    def mlp(tokens: Tensor) -> Tensor:
        activated = swiglu(*project(tokens, module.gate_proj, module.up_proj))
        return project(activated, module.down_proj)[0]

    tokens = hidden_states.flatten(0, 1)
    # In training, a pass without a graph must draw the same dropout masks as the pass with one.
    if torch.is_grad_enabled() or module.training or len(tokens) <= MLP_CHUNK_TOKENS:
        output = mlp(tokens)
    else:
        output = torch.cat([mlp(chunk) for chunk in tokens.split(MLP_CHUNK_TOKENS)])
    return output.view(hidden_states.shape)


def _norm_forward(module: Any, hidden_states: Tensor) -> Tensor:
    return rms_norm(hidden_states, module.weight, module.variance_epsilon)
