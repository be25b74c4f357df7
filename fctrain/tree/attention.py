"""Attention in which each node of a prefix tree sees its ancestors and itself, with no mask over the whole tree.

Tensors are [1, heads, nodes, head size], as transformers passes them. Keys and values may have fewer heads.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from fctrain.console import log
from fctrain.tree.flash import SPARE_KEYS, FlashAttention
from fctrain.tree.layout import PrefixTree, build_tree
from fctrain.tree.tiled import TiledAttention

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")

Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]
LayerAttend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def why_unsupported(config: PreTrainedConfig, window: int) -> str | None:
    if config.model_type not in ARCHITECTURES:
        return f"the {config.model_type} architecture"
    if (getattr(config, "sliding_window", None) or window) < window:
        return "sliding-window attention"
    if config.rope_parameters.get("rope_type") in ("dynamic", "longrope"):
        return "rotary embeddings that change with the length"
    if config.hidden_act != "silu":
        return f"the {config.hidden_act} activation"
    return "attention dropout" if config.attention_dropout else None


def tree_attention(tree: PrefixTree, device: torch.device, dtype: torch.dtype) -> Attend:
    if device.type == "cuda" and dtype != torch.float32 and _flash_works(device, dtype):
        return FlashAttention(tree, device)
    return TiledAttention(tree, device)


@cache
def _flash_works(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether this device's kernel gives the tiled path's outputs and gradients, in one call and in two."""
    tree = build_tree([np.array([0] * shared + [shared] * 9, dtype=np.int32) for shared in (3, 20, 21, 40)])
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(1, heads, len(tree.tokens), 64, generator=generator) for heads in (4, 2, 2)]

    def results(attend: Attend, dtype: torch.dtype) -> Tensor:
        query, key, value = (tensor.to(device, dtype, copy=True).requires_grad_() for tensor in inputs)
        with torch.enable_grad():
            output = attend(query, key, value, 0.125)
            gradients = torch.autograd.grad(output.square().sum(), (query, key, value))
        return torch.cat([tensor.detach().float().flatten() for tensor in (output, *gradients)])

    expected = results(TiledAttention(tree, device), torch.float32)
    try:
        found = torch.stack([results(FlashAttention(tree, device, spare), dtype) for spare in (0, SPARE_KEYS)])
        error = float((found - expected).norm(dim=1).max() / expected.norm())
        fault = None if error < 0.03 else f"it is off by {error:.0%}"
    except RuntimeError as refusal:
        fault = str(refusal).splitlines()[0]
    if fault:
        log.warning("Flash attention failed its check on %s (%s). Using the slower tiled attention.", device, fault)
    return fault is None
