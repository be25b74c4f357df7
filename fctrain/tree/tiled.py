"""Tree attention in plain products, in float32: for a CPU, and for a GPU that has no flash kernel.

The nodes are cut into tiles. In depth-first order a tile sees only its first node's ancestors and itself, so no score
is computed outside those, and a mask covers only the keys that some of the tile must not see. No weights are kept for
the backward pass, which computes them again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fctrain.tree.kernels import product
from fctrain.tree.layout import PrefixTree

TILE_NODES = {"cpu": 128, "cuda": 512}
KEY_MULTIPLE = 64  # so that shapes recur, and with them oneDNN's kernels


@dataclass(frozen=True)
class Tile:
    nodes: slice
    keys: Tensor
    mask: Tensor  # [nodes, last keys], to add to the scores


class TiledAttention:
    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self.tiles = list(_tiles(tree, device))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # [key heads, nodes, query heads of each, head size]: a tile of one key head is then one matrix.
        grouped = query[0].unflatten(0, (key.size(1), -1)).transpose(1, 2).contiguous().float() * scale
        output = _Attention.apply(grouped, key[0].float(), value[0].float(), self.tiles)
        return output.transpose(0, 1).flatten(1, 2).transpose(0, 1)[None].to(value.dtype)


def _tiles(tree: PrefixTree, device: torch.device) -> Iterator[Tile]:
    size, branches = TILE_NODES[device.type], iter(tree.branches)
    branch = next(branches)
    for start in range(0, len(tree.tokens), size):
        while branch.stop <= start:
            branch = next(branches)
        nodes = np.arange(start, min(start + size, len(tree.tokens)))
        keys = np.concatenate([branch.path[: tree.positions[start]], nodes])
        seen_by_all = np.count_nonzero((keys < start) & (tree.subtree_end[keys] > nodes[-1]))
        others, padding = keys[seen_by_all:], (0, -len(keys) % KEY_MULTIPLE)
        visible = np.pad((others <= nodes[:, None]) & (nodes[:, None] < tree.subtree_end[others]), ((0, 0), padding))
        mask = torch.from_numpy(np.where(visible, np.float32(0), np.float32("-inf")))
        yield Tile(
            slice(start, start + len(nodes)), torch.from_numpy(np.pad(keys, padding)).to(device), mask.to(device)
        )


def _weights(queries: Tensor, keys: Tensor, tile: Tile) -> Tensor:
    scores = product(queries.flatten(0, 1), keys.T)
    scores.view(*queries.shape[:2], -1)[..., -tile.mask.size(1) :].add_(tile.mask[:, None])
    return torch.softmax(scores, -1, out=scores)


def _pieces(key: Tensor, value: Tensor, tiles: list[Tile]) -> Iterator[tuple[int, Tile, Tensor, Tensor]]:
    for head, (keys, values) in enumerate(zip(key, value, strict=True)):
        for tile in reversed(tiles):  # a branch's widest first, so that the others fit in the memory that it frees
            yield head, tile, keys.index_select(0, tile.keys), values.index_select(0, tile.keys)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tiles: list[Tile]) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.tiles, output = tiles, torch.empty_like(query)
        for head, tile, keys, values in _pieces(key, value, tiles):
            queries = query[head, tile.nodes]
            output[head, tile.nodes] = product(_weights(queries, keys, tile), values).view(queries.shape)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        of_query, of_key, of_value = torch.empty_like(query), key.new_zeros(key.shape), value.new_zeros(value.shape)
        for head, tile, keys, values in _pieces(key, value, ctx.tiles):
            queries, of_output = query[head, tile.nodes], gradients[0][head, tile.nodes].flatten(0, 1)
            weights = _weights(queries, keys, tile)
            of_value[head].index_add_(0, tile.keys, product(of_output.T, weights).T.contiguous())
            of_scores = product(of_output, values.T)
            torch._softmax_backward_data(of_scores, weights, -1, weights.dtype, grad_input=of_scores)
            of_query[head, tile.nodes] = product(of_scores, keys).view(queries.shape)
            of_key[head].index_add_(0, tile.keys, product(queries.flatten(0, 1).T, of_scores).T.contiguous())
        return of_query, of_key, of_value, None
