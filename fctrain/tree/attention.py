"""Attention in which each node of a prefix tree sees its ancestors and itself, with no mask over the whole tree.

Tensors are [1, heads, nodes, head size], as transformers passes them. Keys and values may have fewer heads.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from fctrain.console import log
from fctrain.tree.layout import Branch, PrefixTree, build_tree

IMPLEMENTATION = "fctrain_tree"
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
BLOCK_QUERIES = 256

Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]
LayerAttend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: LayerAttend, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """A model loaded with `IMPLEMENTATION` must be called with `attend=`, so it cannot ignore the tree in silence."""
    return attend(module.layer_idx, query, key, value, scaling).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _attention)


def why_unsupported(config: PreTrainedConfig, window: int) -> str | None:
    if config.model_type not in ARCHITECTURES:
        return f"the {config.model_type} architecture"
    if (getattr(config, "sliding_window", None) or window) < window:
        return "sliding-window attention"
    if config.rope_parameters.get("rope_type") in ("dynamic", "longrope"):
        return "rotary embeddings that change with the length"
    return "attention dropout" if config.attention_dropout else None


def tree_attention(tree: PrefixTree, device: torch.device, dtype: torch.dtype) -> Attend:
    if device.type == "cuda" and dtype != torch.float32 and _flash_works(device, dtype):
        return FlashAttention(tree, device)
    return BlockAttention(tree, device, dtype)


class BlockAttention:
    """One SDPA call for each run of short branches, and one for each long branch."""

    def __init__(self, tree: PrefixTree, device: torch.device, dtype: torch.dtype) -> None:
        self.sizes: list[int] = []
        self.blocks: list[tuple[Tensor, Tensor | None]] = []
        for block in _blocks(tree.branches):
            # In depth-first order, a block's ancestors are those of its first node.
            queries = np.arange(block[0].start, block[-1].stop)
            keys = np.concatenate([block[0].ancestors, queries])
            mask = None
            if not _mostly_own(block[0]):
                visible = (keys <= queries[:, None]) & (queries[:, None] < tree.subtree_end[keys])
                mask = torch.where(torch.from_numpy(visible), 0.0, -torch.inf).to(device, dtype)
            self.sizes.append(len(queries))
            self.blocks.append((torch.from_numpy(keys).to(device), mask))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        outputs = []
        for queries, (keys, mask) in zip(query.split(self.sizes, dim=2), self.blocks, strict=True):
            # Blank queries in the ancestors' places make the block square, and plain causal attention needs no mask.
            blanks = len(keys) - queries.size(2) if mask is None else 0
            output = scaled_dot_product_attention(
                pad(queries, (0, 0, blanks, 0)) if blanks else queries,
                key.index_select(2, keys),
                value.index_select(2, keys),
                attn_mask=mask,
                is_causal=mask is None,
                scale=scale,
                enable_gqa=True,
            )
            outputs.append(output[:, :, blanks:])
        return torch.cat(outputs, dim=2)


def _mostly_own(branch: Branch) -> bool:
    return branch.stop - branch.start > len(branch.ancestors)


def _blocks(branches: list[Branch]) -> Iterator[list[Branch]]:
    block = branches[:1]
    for branch in branches[1:]:
        if _mostly_own(block[0]) or _mostly_own(branch) or branch.stop - block[0].start > BLOCK_QUERIES:
            yield block
            block = []
        block.append(branch)
    yield block


class FlashAttention:
    """One variable-length flash call: each branch attends to its whole path, causally from the bottom right."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        query_lengths = [branch.stop - branch.start for branch in tree.branches]
        key_lengths = [len(branch.path) for branch in tree.branches]
        self.keys = torch.from_numpy(np.concatenate([branch.path for branch in tree.branches])).to(device)
        self.query_bounds = torch.tensor(np.cumsum([0, *query_lengths]), dtype=torch.int32, device=device)
        self.key_bounds = torch.tensor(np.cumsum([0, *key_lengths]), dtype=torch.int32, device=device)
        self.longest = max(query_lengths), max(key_lengths)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query, key, value = (tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
        output: Any = varlen_attn(
            query,
            key.index_select(0, self.keys),
            value.index_select(0, self.keys),
            self.query_bounds,
            self.key_bounds,
            *self.longest,
            scale=scale,
            window_size=(-1, 0),
            enable_gqa=True,
        )
        return output.transpose(0, 1)[None]


@cache
def _flash_works(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether this device's kernel gives the outputs and gradients of the block path on a small tree."""
    tree = build_tree([np.array([0] * shared + [shared] * 9, dtype=np.int32) for shared in (3, 20, 21, 40)])
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(1, heads, len(tree.tokens), 64, generator=generator) for heads in (4, 2, 2)]

    def results(attend: Attend, dtype: torch.dtype) -> Tensor:
        query, key, value = (tensor.to(device, dtype, copy=True).requires_grad_() for tensor in inputs)
        with torch.enable_grad():
            output = attend(query, key, value, 0.125)
            gradients = torch.autograd.grad(output.square().sum(), (query, key, value))
        return torch.cat([tensor.detach().float().flatten() for tensor in (output, *gradients)])

    expected = results(BlockAttention(tree, device, torch.float32), torch.float32)
    try:
        error = float((results(FlashAttention(tree, device), dtype) - expected).norm() / expected.norm())
        fault = None if error < 0.03 else f"it is off by {error:.0%}"
    except RuntimeError as refusal:
        fault = str(refusal).splitlines()[0]
    if fault:
        log.warning("Flash attention failed its check on %s (%s). Using the slower block attention.", device, fault)
    return fault is None
