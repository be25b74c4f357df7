"""Tree attention from ordinary matrix products in float32, for a CPU or for a GPU that has no flash kernel.

The nodes are split into tiles of consecutive queries. In depth-first order, a tile can attend only to its own nodes and
to its first node's ancestors, so no other scores are computed. The mask covers only the keys that some of the tile's
queries must not see. The attention weights are not saved: the backward pass computes them again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fctrain.tree.kernels import matmul
from fctrain.tree.layout import PrefixTree

NODES_PER_TILE = {"cpu": 128, "cuda": 512}
# A tile's keys are padded to a multiple of this, so that shapes repeat and oneDNN can reuse the kernels it has built.
KEY_MULTIPLE = 64


@dataclass(frozen=True)
class Tile:
    """A block of consecutive nodes of a prefix tree whose attention is computed together, with the keys it may need."""

    query_nodes: slice  # Counted from the first node that has a query.
    key_nodes: Tensor  # The ancestors of the tile's first node, then the tile's own nodes, then padding.
    mask: Tensor  # [queries, n], of 0 and -inf. It is added to the scores of the last n keys.


class TiledAttention:
    """Computes attention over one prefix tree with ordinary matrix products in float32, which work on any device.

    One instance is made for a forward pass. It splits the tree's queries into tiles once, and every layer calls it.
    """

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self.tiles = list(plan_tiles(tree, device, NODES_PER_TILE[device.type], KEY_MULTIPLE))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # [1, heads, nodes, head size] -> [key heads, nodes, query heads per key head, head size]. In that shape, all
        # the queries of a tile that share a key head form one matrix.
        grouped_query = query[0].unflatten(0, (key.size(1), -1)).transpose(1, 2).contiguous().float() * scale
        output = _TiledFunction.apply(grouped_query, key[0].float(), value[0].float(), self.tiles)
        return output.transpose(0, 1).flatten(1, 2).transpose(0, 1)[None].to(value.dtype)


def plan_tiles(tree: PrefixTree, device: torch.device, tile_size: int, key_multiple: int) -> Iterator[Tile]:
    """Splits a prefix tree's queries into tiles of `tile_size` nodes, and yields each with its keys and attention mask.

    A tile's keys are its first node's ancestors and its own nodes, padded to a multiple of `key_multiple`.
    """
    branches = iter(tree.branches)
    branch = next(branches)
    for start in range(tree.num_kept, len(tree.tokens), tile_size):
        while branch.stop <= start:  # Find the branch that holds the tile's first node.
            branch = next(branches)
        queries = np.arange(start, min(start + tile_size, len(tree.tokens)))
        keys = np.concatenate([branch.path[: tree.positions[start]], queries])
        # The first keys are ancestors of every query in the tile, and need no mask.
        num_unmasked = np.count_nonzero((keys < start) & (tree.subtree_end[keys] > queries[-1]))
        masked_keys = keys[num_unmasked:]
        visible = (masked_keys <= queries[:, None]) & (queries[:, None] < tree.subtree_end[masked_keys])
        padding = (0, -len(keys) % key_multiple)
        mask = np.where(np.pad(visible, ((0, 0), padding)), np.float32(0), np.float32("-inf"))
        yield Tile(
            query_nodes=slice(start - tree.num_kept, start - tree.num_kept + len(queries)),
            key_nodes=torch.from_numpy(np.pad(keys, padding)).to(device),
            mask=torch.from_numpy(mask).to(device),
        )


def _attention_weights(tile_query: Tensor, tile_key: Tensor, tile: Tile) -> Tensor:
    """Returns softmax(Q Kᵀ + mask) for one tile and key head, as [queries * query heads per key head, keys]."""
    scores = matmul(tile_query.flatten(0, 1), tile_key.T)
    scores.view(*tile_query.shape[:2], -1)[..., -tile.mask.size(1) :].add_(tile.mask[:, None])
    return torch.softmax(scores, -1, out=scores)


def _heads_and_tiles(key: Tensor, value: Tensor, tiles: list[Tile]) -> Iterator[tuple[int, Tile, Tensor, Tensor]]:
    """Yields every combination of a key head and a tile of queries, with the keys and values that the tile attends to.

    Each item is the head's index, the tile, and the keys and the values as [keys, head size].
    """
    for head, (head_key, head_value) in enumerate(zip(key, value, strict=True)):
        # A branch's last tile has the most keys. It goes first, so that the others fit in the memory that it frees.
        for tile in reversed(tiles):
            yield head, tile, head_key.index_select(0, tile.key_nodes), head_value.index_select(0, tile.key_nodes)


class _TiledFunction(torch.autograd.Function):
    """The forward and backward pass of attention over a prefix tree, computed for one tile of queries at a time.

    The query, which is already scaled, and the output are [key heads, nodes, query heads per key head, head size].
    The key and the value are [key heads, nodes, head size].
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tiles: list[Tile]) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.tiles = tiles
        output = torch.empty_like(query)
        for head, tile, tile_key, tile_value in _heads_and_tiles(key, value, tiles):
            tile_query = query[head, tile.query_nodes]
            tile_output = matmul(_attention_weights(tile_query, tile_key, tile), tile_value)
            output[head, tile.query_nodes] = tile_output.view(tile_query.shape)
        return output

    # For one tile, with the scores S = Q Kᵀ + mask, the weights P = softmax(S) and the output O = P V:
    #     grad_V = Pᵀ grad_O
    #     grad_P = grad_O Vᵀ
    #     grad_S = P * (grad_P - rowsum(P * grad_P))
    #     grad_Q = grad_S K
    #     grad_K = grad_Sᵀ Q
    # where * is elementwise. A node's grad_K and grad_V are summed over all the tiles that attend to it.
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        [grad_output] = grad_outputs
        query, key, value = ctx.saved_tensors
        grad_query = torch.empty_like(query)
        grad_key = key.new_zeros(key.shape)
        grad_value = value.new_zeros(value.shape)
        for head, tile, tile_key, tile_value in _heads_and_tiles(key, value, ctx.tiles):
            tile_query = query[head, tile.query_nodes]
            tile_grad_output = grad_output[head, tile.query_nodes].flatten(0, 1)
            weights = _attention_weights(tile_query, tile_key, tile)
            grad_value[head].index_add_(0, tile.key_nodes, matmul(tile_grad_output.T, weights).T.contiguous())
            # This starts as grad_P, and the softmax's backward kernel turns it into grad_S in place.
            grad_scores = matmul(tile_grad_output, tile_value.T)
            torch._softmax_backward_data(grad_scores, weights, -1, weights.dtype, grad_input=grad_scores)
            grad_query[head, tile.query_nodes] = matmul(grad_scores, tile_key).view(tile_query.shape)
            grad_key[head].index_add_(0, tile.key_nodes, matmul(tile_query.flatten(0, 1).T, grad_scores).T.contiguous())
        return grad_query, grad_key, grad_value, None
