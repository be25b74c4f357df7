"""Laying token sequences out as a prefix tree, in which each distinct prefix appears once.

A node is one token of the tree. Sorting puts each sequence next to the one with which it shares the longest prefix.
Each sequence then adds one branch, which holds its tokens after that prefix. This numbers the nodes in depth-first
order without building a trie. The sequences ABCD, ABE and AF become the nodes A B C D E F, in three branches.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fctrain.chat.encoder import TokenIds

NodeIndices = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Branch:
    """The tokens that one sequence adds to a prefix tree, after the prefix that it shares with earlier sequences.

    They are the consecutive nodes `start:stop`.
    """

    start: int
    stop: int
    path: NodeIndices  # All the nodes of that sequence: the branch's ancestors, and then the branch itself.

    @property
    def ancestors(self) -> NodeIndices:
        return self.path[: len(self.path) - (self.stop - self.start)]


@dataclass(frozen=True, slots=True)
class PrefixTree:
    """Token sequences merged into a tree, so that a prefix which several of them share appears only once.

    The nodes are numbered in depth-first order. `tokens`, `positions` and `subtree_end` have one entry for each node.
    """

    tokens: NDArray[np.int64]
    positions: NDArray[np.int64]  # The token's position in its sequences, which is the node's depth.
    subtree_end: NodeIndices  # Node k and its descendants are the nodes `k:subtree_end[k]`. Only they attend to it.
    branches: list[Branch]
    paths: list[NodeIndices]  # For each input sequence, in the order given, the node of each of its tokens.

    @property
    def num_kept(self) -> int:
        """How many nodes at the start of this tree were computed by an earlier forward pass, which kept their keys.

        Other nodes attend to them, but they have no queries and are in no branch. It is 0 except after `subtree`.
        """
        return self.branches[0].start

    def ancestors_of(self, node: int) -> NodeIndices:
        """Returns the nodes on the path from the tree's root to `node`, without `node` itself."""
        branch = self.branches[bisect_right(self.branches, node, key=lambda branch: branch.stop)]
        return branch.path[: self.positions[node]]

    def subtree(self, kept: NodeIndices, computed: NodeIndices) -> "PrefixTree":
        """Returns the part of this tree that one forward pass needs for its attention, with the nodes numbered from 0.

        `computed` are the nodes that go through the model in that pass, in order. `kept` are their other ancestors, a
        path from the root whose keys and values come from an earlier pass. Only computed nodes are put in branches.
        """
        nodes = np.concatenate([kept, computed])
        branches = []
        start = len(kept)
        stops = np.searchsorted(nodes, [branch.stop for branch in self.branches]).tolist()
        for branch, stop in zip(self.branches, stops, strict=True):
            if stop > start:
                path = branch.path[: self.positions[nodes[stop - 1]] + 1]
                branches.append(Branch(start, stop, np.searchsorted(nodes, path)))
                start = stop
        subtree_end = np.searchsorted(nodes, self.subtree_end[nodes])
        return PrefixTree(self.tokens[nodes], self.positions[nodes], subtree_end, branches, paths=[])


def sort_key(ids: TokenIds) -> bytes:
    """Returns a key by which sequences with a common prefix sort next to each other."""
    return ids.tobytes()


def shared_length(first: TokenIds | NodeIndices, second: TokenIds | NodeIndices) -> int:
    """Returns the length of the longest prefix that the two arrays have in common."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def build_tree(sequences: Sequence[TokenIds]) -> PrefixTree:
    """Merges the sequences into a prefix tree."""
    path: NodeIndices = np.empty(0, dtype=np.int64)
    paths = [path] * len(sequences)
    branches: list[Branch] = []
    tokens, positions = [], []
    previous_ids = sequences[0][:0]
    num_nodes = 0
    for index in sorted(range(len(sequences)), key=lambda index: sort_key(sequences[index])):
        ids = sequences[index]
        shared = shared_length(previous_ids, ids)
        start = num_nodes
        num_nodes += len(ids) - shared
        path = np.concatenate([path[:shared], np.arange(start, num_nodes)])
        paths[index] = path
        if num_nodes > start:  # A sequence that repeats the previous one adds no branch.
            branches.append(Branch(start, num_nodes, path))
            tokens.append(ids[shared:])
            positions.append(np.arange(shared, len(ids)))
        previous_ids = ids

    subtree_end = np.empty(num_nodes, dtype=np.int64)
    for branch in branches:  # The last branch whose path holds a node is where the node's subtree ends.
        subtree_end[branch.path] = branch.stop
    return PrefixTree(np.concatenate(tokens, dtype=np.int64), np.concatenate(positions), subtree_end, branches, paths)
