"""Attention over a prefix tree, in which each node attends to its ancestors and itself, and the choice of a back end.

No back end builds a mask over the whole tree. They all take and return tensors of the shape
[1, heads, nodes, head size], as transformers passes them. The keys and values may have fewer heads than the queries.
They may also have more nodes, because those that an earlier forward pass computed come first and have no queries.
"""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from fctrain.console import log
from fctrain.tree import kernels
from fctrain.tree.cpu_flash import MAX_SEQUENCE_LENGTH, CpuFlashAttention
from fctrain.tree.flash import FlashAttention
from fctrain.tree.layout import PrefixTree, build_tree
from fctrain.tree.tiled import TiledAttention

SUPPORTED_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
FLASH_TOLERANCE = 0.03  # The relative error that the flash kernel may have in 16 bits, against float32.

BackEnd = Literal["flash", "cpu_flash", "tiled"]
# (query, key, value, scale) -> output
AttentionFunction = Callable[[Tensor, Tensor, Tensor, float], Tensor]
# (layer index, query, key, value, scale) -> output
LayerAttentionFunction = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def why_unsupported(config: PreTrainedConfig, window: int) -> str | None:
    """Names the feature that keeps a model from using the prefix tree, or returns None if the model can use it.

    `window` is the most tokens that a sequence may have.
    """
    if config.model_type not in SUPPORTED_ARCHITECTURES:
        return f"the {config.model_type} architecture"
    sliding_window = getattr(config, "sliding_window", None)
    if sliding_window and sliding_window < window:
        return "sliding-window attention"
    if config.rope_parameters.get("rope_type") in ("dynamic", "longrope"):
        return "rotary embeddings that change with the length"
    if config.hidden_act != "silu":
        return f"the {config.hidden_act} activation"
    if config.attention_dropout:
        return "attention dropout"
    return None


def head_size_of(config: PreTrainedConfig) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def attention_back_end(device: torch.device, dtype: torch.dtype, head_size: int) -> BackEnd:
    """Chooses how tree attention is computed: with a flash kernel where one works and is faster, or else in tiles."""
    if device.type == "cuda" and dtype != torch.float32 and _flash_works(device, dtype, head_size):
        return "flash"
    # The CPU's flash kernel multiplies with MKL, where tiled attention can turn to oneDNN.
    if device.type == "cpu" and not kernels.mkl_is_slow():
        return "cpu_flash"
    return "tiled"


def tree_attention(tree: PrefixTree, device: torch.device, dtype: torch.dtype, head_size: int) -> AttentionFunction:
    """Returns the attention function for this tree, with the back end that suits the device and the model's heads."""
    back_end = attention_back_end(device, dtype, head_size)
    if back_end == "flash":
        return FlashAttention(tree, device)
    if back_end == "cpu_flash" and tree.positions.max() < MAX_SEQUENCE_LENGTH:
        return CpuFlashAttention(tree)
    return TiledAttention(tree, device)


@cache
def _flash_works(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """Returns whether the GPU's flash attention gives the same outputs and gradients as the slower tiled attention.

    The two are compared once on a small prefix tree, both whole and with its first nodes left to an earlier forward
    pass. The kernel has other code for each head size, so the model's own is used. A failure is logged as a warning.
    """
    whole = build_tree([np.array([0] * shared + [shared] * 9, dtype=np.int32) for shared in (3, 20, 21, 40)])
    with_kept = whole.subtree(kept=np.arange(30), computed=np.arange(30, len(whole.tokens)))
    try:
        relative_error = float(np.max([_flash_error(tree, device, dtype, head_size) for tree in (whole, with_kept)]))
        if relative_error < FLASH_TOLERANCE:
            return True
        reason = f"it is off by {relative_error:.0%}"
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
    log.warning("Flash attention failed its check on %s (%s). Using the slower tiled attention.", device, reason)
    return False


def _flash_error(tree: PrefixTree, device: torch.device, dtype: torch.dtype, head_size: int) -> float:
    """Measures flash attention's relative error against float32 tiled attention, on random inputs for a prefix tree.

    Flash attention may cover a tree with one kernel call or with two. Both are tried, and the larger error is returned.
    """
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(1, heads, len(tree.tokens), head_size, generator=generator) for heads in (4, 2, 2)]
    inputs[0] = inputs[0][:, :, tree.num_kept :]

    def output_and_gradients(attend: AttentionFunction, dtype: torch.dtype) -> Tensor:
        query, key, value = (tensor.to(device, dtype, copy=True).requires_grad_() for tensor in inputs)
        with torch.enable_grad():
            output = attend(query, key, value, head_size**-0.5)
            gradients = torch.autograd.grad(output.square().sum(), (query, key, value))
        return torch.cat([tensor.detach().float().flatten() for tensor in (output, *gradients)])

    expected = output_and_gradients(TiledAttention(tree, device), torch.float32)
    two_calls, one_call = FlashAttention(tree, device, min_keys_saved=0), FlashAttention(tree, device)
    actual = torch.stack([output_and_gradients(attend, dtype) for attend in (two_calls, one_call)])
    return float((actual - expected).norm(dim=1).max() / expected.norm())
