"""Attention over a prefix tree on a CPU, with one call of torch's fused attention kernel for each tile of queries.

The tiles are planned as in tiled.py. The kernel works on blocks of scores that stay in the processor's cache, and takes
all the heads at once. It is the private operator behind `scaled_dot_product_attention`. Calling it directly lets the
backward pass gather each tile's keys and values again, where autograd would save a copy for every tile.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fctrain.tree.layout import PrefixTree
from fctrain.tree.tiled import Tile, plan_tiles

MAX_SEQUENCE_LENGTH = 2048  # Under a longer prefix, the products of `tiled` are large enough to be as fast.
NODES_PER_TILE = 192  # With fewer queries than this, the kernel takes smaller and slower blocks.
KEY_MULTIPLE = 16  # A tile's keys are padded to a whole number of the processor's vectors.


class CpuFlashAttention:
    """Computes attention over one prefix tree on a CPU, in float32, with torch's fused attention kernel.

    One instance is made for a forward pass, and every layer calls it with its query, key and value.
    """

    def __init__(self, tree: PrefixTree) -> None:
        self.tiles = list(plan_tiles(tree, torch.device("cpu"), NODES_PER_TILE, KEY_MULTIPLE))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        by_node = (tensor.squeeze(0).transpose(0, 1).float().contiguous() for tensor in (query, key, value))
        output = _CpuFlashFunction.apply(*by_node, self.tiles, scale)
        return output.transpose(0, 1)[None].to(value.dtype)


def _grouped(tensor: Tensor, key_heads: int) -> Tensor:
    """Views [nodes, heads, head size] as [key heads, query heads per key head, nodes, head size].

    torch's fused CPU attention takes the first two dimensions as its batch and its heads, and divides their product
    between the threads.
    """
    return tensor.unflatten(1, (key_heads, -1)).permute(1, 2, 0, 3)


def _tile_inputs(query: Tensor, key: Tensor, value: Tensor, tile: Tile) -> tuple[list[Tensor], Tensor]:
    """Selects what torch's fused CPU attention needs for one tile of a prefix tree's queries.

    Returns a list of the tile's queries and the keys and values that they may attend to, and a mask [queries, keys].
    """
    tile_query = _grouped(query[tile.query_nodes], key.size(1))
    gathered = (_grouped(tensor.index_select(0, tile.key_nodes), key.size(1)) for tensor in (key, value))
    expanded = (tensor.expand(-1, tile_query.size(1), -1, -1) for tensor in gathered)
    return [tile_query, *expanded], pad(tile.mask, (len(tile.key_nodes) - tile.mask.size(1), 0))


class _CpuFlashFunction(torch.autograd.Function):
    """The forward and backward pass of attention over a prefix tree, with one fused CPU kernel call for each tile.

    The query, the key, the value and the output are [nodes, heads, head size].
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tiles: list[Tile], scale: float) -> Tensor:
        output = torch.empty_like(query)
        logsumexps = []  # Each is [key heads, query heads per key head, the tile's queries].
        for tile in tiles:
            inputs, mask = _tile_inputs(query, key, value, tile)
            tile_output, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                *inputs, attn_mask=mask, scale=scale
            )
            _grouped(output[tile.query_nodes], key.size(1)).copy_(tile_output)
            logsumexps.append(logsumexp)
        ctx.save_for_backward(query, key, value, output, *logsumexps)
        ctx.tiles, ctx.scale = tiles, scale
        return output

    # The kernel returns each tile's gradients, by the formulas in `tiled`. A query is in one tile only, and
    #     grad_K[node] = the sum of the kernel's grad_K[node], over the tiles and the query heads that attend to it
    # The same holds for grad_V.
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, *logsumexps = ctx.saved_tensors
        key_heads = key.size(1)
        grad_query, grad_key, grad_value = torch.empty_like(query), torch.zeros_like(key), torch.zeros_like(value)
        for tile, logsumexp in zip(ctx.tiles, logsumexps, strict=True):
            inputs, mask = _tile_inputs(query, key, value, tile)
            tile_grads = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                _grouped(grad_outputs[0][tile.query_nodes], key_heads),
                *inputs,
                _grouped(output[tile.query_nodes], key_heads),
                logsumexp,
                dropout_p=0.0,
                is_causal=False,
                attn_mask=mask,
                scale=ctx.scale,
            )
            _grouped(grad_query[tile.query_nodes], key_heads).copy_(tile_grads[0])
            for total, tile_grad in zip((grad_key, grad_value), tile_grads[1:], strict=True):
                total.index_add_(0, tile.key_nodes, tile_grad.sum(1).transpose(0, 1))
        return grad_query, grad_key, grad_value, None, None
