"""Token sequences laid out as a prefix tree, in which each distinct prefix appears once.

Sorting puts each sequence next to the one it shares most with. It then adds one branch, its tokens past that shared
prefix, so the nodes are in depth-first order without a trie ever being built.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fctrain.chat.encoder import TokenIds

Nodes = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Branch:
    """The nodes `start:stop`, which are the end of `path`. The rest of the path is their ancestors."""

    start: int
    stop: int
    path: Nodes

    @property
    def ancestors(self) -> Nodes:
        return self.path[: len(self.path) - (self.stop - self.start)]


@dataclass(frozen=True, slots=True)
class PrefixTree:
    tokens: NDArray[np.int64]
    positions: NDArray[np.int64]  # where each node's token stands in its sequences
    subtree_end: Nodes  # node k is seen by the nodes k:subtree_end[k]
    branches: list[Branch]
    paths: list[Nodes]  # for each sequence given, the node of each token


def sort_key(ids: TokenIds) -> bytes:
    return ids.tobytes()


def shared_length(first: TokenIds | Nodes, second: TokenIds | Nodes) -> int:
    length = min(len(first), len(second))
    differs = np.flatnonzero(first[:length] != second[:length])
    return int(differs[0]) if len(differs) else length


def build_tree(sequences: Sequence[TokenIds]) -> PrefixTree:
    paths = [np.empty(0, dtype=np.int64)] * len(sequences)
    branches: list[Branch] = []
    tokens, positions = [], []
    previous, path, size = sequences[0][:0], paths[0], 0
    for index in sorted(range(len(sequences)), key=lambda index: sort_key(sequences[index])):
        ids = sequences[index]
        shared = shared_length(previous, ids)
        start, size = size, size + len(ids) - shared
        paths[index] = path = np.concatenate([path[:shared], np.arange(start, size)])
        if size > start:
            branches.append(Branch(start, size, path))
            tokens.append(ids[shared:])
            positions.append(np.arange(shared, len(ids)))
        previous = ids

    subtree_end = np.empty(size, dtype=np.int64)
    for branch in branches:
        subtree_end[branch.path] = branch.stop
    return PrefixTree(np.concatenate(tokens, dtype=np.int64), np.concatenate(positions), subtree_end, branches, paths)
