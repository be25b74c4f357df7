"""The keys and values that generation keeps from one batch to the next, so that a prefix is not computed again.

A token's key and value depend only on the weights and on the tokens before it. So a prompt reuses the longest prefix
that it has in common with any stored sequence, and nothing has to be invalidated when a conversation is cut or its
tools change. A cache belongs to one model with one adapter.

Each stored token has one slot in a pool. Sequences with a common prefix share that prefix's slots.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fctrain.chat.encoder import TokenIds
from fctrain.tree.layout import PrefixTree, build_tree, shared_length, sort_key

Indices = NDArray[np.int64]
# (each token's sequence [n], its position in it [n]) -> each layer's keys and values [n, 2, key heads, head size]
ReadTokens = Callable[[Indices, Indices], Iterable[Tensor]]

# The most tokens that are kept of sequences which no current prompt continues, such as another agent's conversation.
IDLE_TOKENS = 16384
POOL_GROWTH = 1.25  # A pool that is too small grows to this multiple of the slots it needs, because growing copies it.


@dataclass(frozen=True, slots=True, eq=False)
class _Entry:
    """A token sequence whose keys and values are cached. `slots` has each token's index in the cache's tensors."""

    ids: TokenIds
    slots: Indices


_NO_MATCH = _Entry(np.empty(0, dtype=np.int32), np.empty(0, dtype=np.int64))


class PrefixCache:
    """Holds the keys and values of recent prompts and replies, so that a prompt that starts the same way reuses them.

    This cache and the KV cache of the batch that is being generated together hold at most `budget` tokens.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.clear()

    def clear(self) -> None:
        self._entries: list[_Entry] = []  # The most recently used comes first.
        self._pools: list[Tensor] = []  # One for each layer: [slots, 2, key heads, head size].

    @property
    def capacity(self) -> int:
        """The number of tokens whose keys and values fit in the memory that the cache has allocated so far."""
        return len(self._pools[0]) if self._pools else 0

    def expect(self, prompts: Sequence[TokenIds]) -> None:
        """Tells the cache which prompts come next, so that it keeps the stored sequences that best match their starts.

        Of the other stored sequences, it keeps only the most recently used, up to `IDLE_TOKENS` tokens.
        """
        matched = {entry for entry, _ in self._longest_matches(prompts)}
        self._entries.sort(key=lambda entry: entry not in matched)
        self._keep_first(int(self._used_slots(matched).sum()) + IDLE_TOKENS)

    def lookup(self, tree: PrefixTree, sequences: Sequence[TokenIds]) -> Indices:
        """Returns the cache's index for each node of `tree`, or -1 for a node whose key and value it does not hold.

        `tree` is the prefix tree of `sequences`.
        """
        slots = np.full(len(tree.tokens), -1)
        for path, (entry, length) in zip(tree.paths, self._longest_matches(sequences), strict=True):
            slots[path[:length]] = entry.slots[:length]
        return slots

    def take(self, slots: Indices, batch_tokens: int) -> list[Tensor]:
        """Returns a copy of each layer's cached keys and values at the indices `slots`, for a new batch to start from.

        It also evicts sequences until that batch's `batch_tokens` tokens fit in the budget beside this cache. The cache
        shrinks one layer at a time, so the budget also holds while both copies exist.
        """
        room = max(0, self.budget - batch_tokens)
        kept = None
        if self.capacity > room:
            # A sequence that the batch takes whole is dropped first, because the batch will store it again.
            taken = set(slots.tolist())
            self._entries.sort(key=lambda entry: entry.slots[-1] in taken)
            self._keep_first(room)
            is_used = self._used_slots(self._entries)
            new_slot = is_used.cumsum() - 1
            self._entries = [_Entry(entry.ids, new_slot[entry.slots]) for entry in self._entries]
            kept = np.flatnonzero(is_used)
        copies = []
        for layer, pool in enumerate(self._pools):
            copies.append(pool.index_select(0, torch.as_tensor(slots, device=pool.device)))
            if kept is not None:
                self._pools[layer] = pool.index_select(0, torch.as_tensor(kept, device=pool.device))
        return copies

    def store(self, sequences: Sequence[TokenIds], read: ReadTokens) -> None:
        """Adds a finished batch's sequences to the cache, so that later prompts can reuse their keys and values.

        `read` fetches the keys and values from the batch, and is asked only for tokens that are not cached yet. `take`
        must have been called before the batch ran, to make room.
        """
        sequences = [ids[: self.budget] for ids in sequences]  # A batch of one sequence may be over the budget.
        tree = build_tree(sequences)
        slots = self.lookup(tree, sequences)
        new_nodes = np.flatnonzero(slots < 0)
        is_used = self._used_slots(self._entries)
        needed = int(is_used.sum()) + len(new_nodes)
        capacity = self.capacity
        if needed > capacity:
            capacity = max(needed, min(self.budget, int(needed * POOL_GROWTH)))
        slots[new_nodes] = np.flatnonzero(~np.pad(is_used, (0, capacity - len(is_used))))[: len(new_nodes)]

        sequence_of_node = np.empty(len(slots), dtype=np.int64)
        for index, path in enumerate(tree.paths):
            sequence_of_node[path] = index
        for layer, tokens in enumerate(read(sequence_of_node[new_nodes], tree.positions[new_nodes])):
            self._write(layer, capacity, torch.as_tensor(slots[new_nodes], device=tokens.device), tokens)

        # An entry that a new one extends or repeats is no longer needed.
        extended = {entry for entry, length in self._longest_matches(sequences) if length == len(entry.ids)}
        distinct = {int(path[-1]): _Entry(ids, slots[path]) for ids, path in zip(sequences, tree.paths, strict=True)}
        self._entries = [*distinct.values(), *(entry for entry in self._entries if entry not in extended)]

    def _write(self, layer: int, capacity: int, slots: Tensor, tokens: Tensor) -> None:
        """Writes some tokens' keys and values at the indices `slots` of one layer's cache tensor.

        That tensor is first created, or enlarged, if it has room for fewer than `capacity` tokens.
        """
        if layer == len(self._pools):
            self._pools.append(tokens.new_empty(capacity, *tokens.shape[1:]))
        elif len(old := self._pools[layer]) < capacity:
            self._pools[layer] = tokens.new_empty(capacity, *tokens.shape[1:])
            self._pools[layer][: len(old)] = old
        self._pools[layer].index_copy_(0, slots, tokens)

    def _longest_matches(self, sequences: Sequence[TokenIds]) -> list[tuple[_Entry, int]]:
        """For each of `sequences`, returns the cached one with the longest common prefix, and that prefix's length."""
        entries = sorted([_NO_MATCH, *self._entries], key=lambda entry: sort_key(entry.ids))
        keys = [sort_key(entry.ids) for entry in entries]
        matches = []
        for ids in sequences:
            index = bisect_left(keys, sort_key(ids), lo=1)  # In sorted order, the best match is one of two neighbours.
            neighbours = [(entry, shared_length(entry.ids, ids)) for entry in entries[index - 1 : index + 1]]
            matches.append(max(neighbours, key=lambda match: match[1]))
        return matches

    def _used_slots(self, entries: Iterable[_Entry]) -> NDArray[np.bool_]:
        is_used = np.zeros(self.capacity, dtype=np.bool_)
        for entry in entries:
            is_used[entry.slots] = True
        return is_used

    def _keep_first(self, limit: int) -> None:
        """Evicts cached sequences until at most `limit` tokens are stored, and favours those that are listed first."""
        is_used = np.zeros(self.capacity, dtype=np.bool_)
        kept = []
        for entry in self._entries:
            added = np.count_nonzero(~is_used[entry.slots])
            if added <= limit:
                limit -= int(added)
                is_used[entry.slots] = True
                kept.append(entry)
        self._entries = kept
