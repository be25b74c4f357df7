"""The KV cache for one batch of prompts during generation, with the attention functions that fill it and read it.

The prefix that all the prompts have in common is stored once. The rest of each sequence, its suffix, has a row of the
cache to itself, with one slot for each token. Suffixes are padded on the left, so that all rows write their next token
to the same slot. Unused slots are masked and not sliced off, because a product with a slice is four times slower on a
CPU in bfloat16.

There is a row for each request, but only the first `active` rows are decoded. Finished rows are moved to the other end
until the batch is over. So when a reply ends, or two samples of one prompt begin to differ, only that row is copied,
and not the whole cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from fctrain.tree.attention import AttentionFunction, tree_attention
from fctrain.tree.layout import PrefixTree, shared_length
from fctrain.tree.prefix_cache import Indices

# The rows grow by this many slots at a time, because most replies end long before the token limit.
CACHE_GROWTH = 64
QUERIES_PER_TILE = {"cpu": 128, "cuda": 1024}


@dataclass
class _LayerCache:
    """One decoder layer's part of a batch's KV cache, for the prompts' common prefix and for each sequence's rest.

    The first dimension of each tensor holds the keys and then the values.
    """

    prefix: Tensor  # [2, key heads, prefix length, head size]
    suffixes: Tensor  # [2, rows, key heads, slots, head size]


class BatchCache:
    """The KV cache for one batch of prompts during generation, which stores their common prefix only once.

    `paths` lists each distinct prompt's nodes in the prompts' prefix tree, and each such prompt starts in one row of
    the cache. `rows` is the most rows that can be needed, once all the samples of a prompt differ.
    """

    def __init__(self, paths: Sequence[Indices], rows: int, device: torch.device) -> None:
        self.prefix_length = min(shared_length(paths[0], path) for path in paths)
        suffixes = [torch.from_numpy(path[self.prefix_length :]) for path in paths]
        nodes = pad_sequence(suffixes, batch_first=True, padding_side="left")
        self.reply_start = nodes.size(1)  # The slot of every row's first generated token.
        self.suffix_nodes = pad(nodes, (0, CACHE_GROWTH)).to(device)  # [active, slots]: what each slot is filled from.
        self.rows, self.active, self.finished = rows, len(paths), 0
        self.prompt_lengths = np.zeros(rows, dtype=np.int64)
        self.prompt_lengths[: self.active] = [len(path) for path in paths]
        self.slot = self.reply_start - 1  # The slot that the current step writes to.
        self.is_masked = torch.empty(0)  # [active, 1, 1, slots], for the current step.
        self.layers: list[_LayerCache] = []

    def fill_layer(self, states: Tensor) -> None:
        """Adds one more decoder layer to the cache, filled with the keys and values that it computed for the prompts.

        `states` is [nodes, 2, key heads, head size], with an entry for each node of the prompts' prefix tree.
        """
        filled = states[self.suffix_nodes].permute(2, 0, 3, 1, 4)
        suffixes = states.new_empty(2, self.rows, *filled.shape[2:])
        suffixes[:, : self.active] = filled
        self.layers.append(_LayerCache(states[: self.prefix_length].permute(1, 2, 0, 3).contiguous(), suffixes))

    def rearrange(self, sources: Sequence[int], finished: Sequence[int]) -> None:
        """Reorders the KV cache's rows between decoding steps, as replies end and samples of a prompt diverge.

        Row i becomes a copy of the present row `sources[i]`, and only those rows are decoded further. The `finished`
        rows are moved to the cache's far end: the nth row ever to finish becomes the nth row from the end.
        """
        moves = [(target, source) for target, source in enumerate(sources) if target != source]
        moves += [(self.rows - 1 - self.finished - offset, source) for offset, source in enumerate(finished)]
        self.active = len(sources)
        self.finished += len(finished)
        if moves:
            to_rows, from_rows = np.array(moves).T
            self.prompt_lengths[to_rows] = self.prompt_lengths[from_rows]
            to_index, from_index = (self._on_device(rows) for rows in (to_rows, from_rows))
            for cache in self.layers:
                cache.suffixes.index_copy_(1, to_index, cache.suffixes.index_select(1, from_index))

    def advance(self) -> Tensor:
        """Prepares the KV cache and its attention mask for the next decoding step, which adds one token to each reply.

        Returns the position ids of those tokens, one for each row that is still being decoded.
        """
        self.slot += 1
        if self.slot == self.layers[0].suffixes.size(3):
            self._grow()
        prompt_lengths = self.prompt_lengths[: self.active]
        first_slots = self.reply_start - (prompt_lengths - self.prefix_length)
        slots = np.arange(self.layers[0].suffixes.size(3))
        self.is_masked = self._on_device((slots < first_slots[:, None]) | (slots > self.slot))[:, None, None]
        return self._on_device(prompt_lengths + self.slot - self.reply_start)

    def decode(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Computes one layer's attention in a decoding step, in which each unfinished sequence has one new token.

        The token's key and value are added to the KV cache. Its query then attends to the batch's common prefix and to
        the rest of its own sequence.
        """
        cache = self.layers[layer]
        prefix_keys, prefix_values = cache.prefix
        suffix_keys, suffix_values = cache.suffixes[:, : self.active]
        suffix_keys[:, :, self.slot] = key[:, :, 0]
        suffix_values[:, :, self.slot] = value[:, :, 0]
        # b: row, h: key head, g: query head within that key head's group, t: cached token, d: head size
        query_bhgd = query.reshape(len(query), key.size(1), -1, query.size(-1)) * scale
        prefix_scores = torch.einsum("bhgd,htd->bhgt", query_bhgd, prefix_keys)
        suffix_scores = (query_bhgd @ suffix_keys.mT).masked_fill_(self.is_masked, -torch.inf)
        weights = torch.cat([prefix_scores, suffix_scores], dim=-1).softmax(-1, dtype=torch.float32).to(value.dtype)
        prefix_output = torch.einsum("bhgt,htd->bhgd", weights[..., : self.prefix_length], prefix_values)
        suffix_output = weights[..., self.prefix_length :] @ suffix_values
        return (prefix_output + suffix_output).reshape(query.shape)

    def drain(self, finish_order: Indices, positions: Indices) -> Iterator[Tensor]:
        """Empties a finished batch's KV cache layer by layer, and yields the keys and values to keep for reuse.

        Token i of the n wanted is at `positions[i]` of a sequence, and `finish_order[i]` says how many sequences
        finished before that one. The tokens of the batch's common prefix must be listed first. Each layer's result is
        [n, 2, key heads, head size].
        """
        in_prefix = positions < self.prefix_length
        rows = self.rows - 1 - finish_order[~in_prefix]
        slots = positions[~in_prefix] - self.prompt_lengths[rows] + self.reply_start
        prefix_index, row_index, slot_index = map(self._on_device, (positions[in_prefix], rows, slots))
        while self.layers:
            cache = self.layers.pop(0)
            from_prefix = cache.prefix.permute(2, 0, 1, 3)[prefix_index]
            yield torch.cat([from_prefix, cache.suffixes[:, row_index, :, slot_index]])

    def _grow(self) -> None:
        """Makes room for `CACHE_GROWTH` more tokens in every row of the KV cache.

        Rows that are not in use are left unwritten, and so take no memory on a CPU.
        """
        for cache in self.layers:
            *outer, slots, head_size = cache.suffixes.shape
            grown = cache.suffixes.new_empty(*outer, slots + CACHE_GROWTH, head_size)
            for rows in (slice(self.active), slice(self.rows - self.finished, None)):
                grown[:, rows, :, :slots] = cache.suffixes[:, rows]
                grown[:, rows, :, slots:] = 0
            cache.suffixes = grown

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.suffix_nodes.device)


class Prefill:
    """The attention function for the forward pass that reads a batch's prompts, before any token is generated.

    It copies each layer's keys and values into the KV cache `batch`. Only the `new_nodes` of the prompts' prefix tree
    go through the model. For the other nodes, in order, `stored` has each layer's keys and values from earlier batches,
    as [nodes, 2, key heads, head size].
    """

    def __init__(
        self,
        tree: PrefixTree,
        new_nodes: Indices,
        stored: list[Tensor],
        batch: BatchCache,
        dtype: torch.dtype,
        head_size: int,
    ) -> None:
        device = batch.suffix_nodes.device
        self.batch, self.stored = batch, stored
        stored_nodes = np.setdiff1d(np.arange(len(tree.tokens)), new_nodes)
        self.new_nodes = torch.as_tensor(new_nodes, device=device)
        self.stored_nodes = torch.as_tensor(stored_nodes, device=device)
        self.attend: AttentionFunction
        if len(stored_nodes):
            self.attend = _PartialTreeAttention(tree, new_nodes, device)
        else:
            self.attend = tree_attention(tree, device, dtype, head_size)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        states = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
        if len(self.stored_nodes):
            all_states = states.new_empty(len(self.new_nodes) + len(self.stored_nodes), *states.shape[1:])
            all_states.index_copy_(0, self.stored_nodes, self.stored.pop(0))
            states = all_states.index_copy_(0, self.new_nodes, states)
            key, value = states.permute(1, 2, 0, 3)[:, None]
        self.batch.fill_layer(states)
        return self.attend(query, key, value, scale)


class _PartialTreeAttention:
    """Attention over a prefix tree in which only `query_nodes` have queries, because the other nodes were cached.

    It is given the keys and values of all the nodes. The queries are split into tiles, and each tile attends to the
    ancestors of any of its queries, under a mask.
    """

    def __init__(self, tree: PrefixTree, query_nodes: Indices, device: torch.device) -> None:
        self.tile_size = QUERIES_PER_TILE[device.type]
        self.tiles = []  # Each has its query nodes [queries, 1], its key nodes [keys], and their subtrees' ends [keys].
        for start in range(0, len(query_nodes), self.tile_size):
            queries = query_nodes[start : start + self.tile_size]
            # A node is a key of the tile if the first query at or after it lies in its subtree.
            nodes = np.arange(queries[-1] + 1)
            keys = np.flatnonzero(queries[np.searchsorted(queries, nodes)] < tree.subtree_end[nodes])
            arrays = queries[:, None], keys, tree.subtree_end[keys]
            self.tiles.append([torch.as_tensor(array, device=device) for array in arrays])

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        grouped = query[0].unflatten(0, (key.size(1), -1))  # [key heads, query heads per key head, queries, head size]
        outputs = []
        for tile_query, (queries, keys, ends) in zip(grouped.split(self.tile_size, 2), self.tiles, strict=True):
            tile_key, tile_value = (
                tensor[0].index_select(1, keys)[:, None].expand(-1, grouped.size(1), -1, -1) for tensor in (key, value)
            )
            visible = (keys <= queries) & (queries < ends)
            outputs.append(scaled_dot_product_attention(tile_query, tile_key, tile_value, visible, scale=scale))
        return torch.cat(outputs, 2).flatten(0, 1)[None]
