"""Planning the forward passes over a prefix tree that has more tokens than one pass may compute.

The tree's nodes, in depth-first order, are cut into consecutive pieces that each fit the token budget. Outside itself,
a piece attends only to the ancestors of its first node. Their keys and values are kept from an earlier pass.

Training takes the pieces from the last to the first, so that a node's descendants go backward before it does. The
ancestors that a piece needs are first computed without an autograd graph, and are computed once more, with one, when
their own piece's turn comes. So a node is computed once or twice, whatever the budget. The exception is a short run of
ancestors that is not worth a pass of its own: each piece that needs it computes it again.

This module runs no model. passes.py runs a schedule, and `fctrain plan` counts tokens from one.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fctrain.chat.encoder import Encoded
from fctrain.tree.layout import NodeIndices, PrefixTree, build_tree

# The sequences of one training row: one for SFT, or the two sides of a DPO pair.
SequenceGroup = tuple[Encoded, ...]

PASS_OVERHEAD = 512  # The fixed cost of a pass, in tokens.
# A piece repeats ancestors, where it could have them kept, if they are within both of these limits.
MAX_REPEATED_TOKENS = 64
MAX_REPEATED_SHARE = 1 / 16  # Of the budget.


@dataclass(frozen=True)
class PackedTree:
    """The prefix tree of some training sequences, with the next-token predictions that their loss is computed on.

    A prediction is a node together with the token that should follow it. One that several sequences make is listed, and
    computed, only once. The predictions are in the order of their nodes.
    """

    tree: PrefixTree
    nodes: NodeIndices  # [predictions]
    targets: NDArray[np.int64]  # [predictions]
    # For each trained token, one sequence after another, its prediction's index.
    prediction_of_token: NDArray[np.int64]


def pack(sequences: Sequence[Encoded]) -> PackedTree:
    """Builds the prefix tree of the sequences, and finds the distinct predictions that their loss masks select."""
    trained_positions = [np.flatnonzero(sequence.loss_mask) for sequence in sequences]
    with_positions = list(zip(sequences, trained_positions, strict=True))
    # Nothing is predicted from a sequence's last trained token or from any later one, so those are left out.
    tree = build_tree([sequence.ids[: positions[-1]] for sequence, positions in with_positions])
    nodes = np.concatenate([path[positions - 1] for path, positions in zip(tree.paths, trained_positions, strict=True)])
    targets = np.concatenate([sequence.ids[positions] for sequence, positions in with_positions])
    # Each node and its target are put into the two halves of one integer, for np.unique.
    predictions, prediction_of_token = np.unique(nodes << 32 | targets, return_inverse=True)
    return PackedTree(tree, predictions >> 32, predictions & 0xFFFFFFFF, prediction_of_token)


def sequences_of(rows: Sequence[SequenceGroup]) -> list[Encoded]:
    """Lists the rows' sequences in the order that TRL expects: for DPO, all the chosen sides and then the rejected.

    A DPO step may also hold SFT rows, which then stand among the chosen sides.
    """
    return [row[0] for row in rows] + [sequence for row in rows for sequence in row[1:]]


@dataclass(frozen=True)
class TreePass:
    """The plan for one forward pass over a part of a prefix tree: which nodes it computes, attends to and scores.

    It computes either a whole piece of the tree, or only those nodes of a piece that later pieces attend to.
    """

    piece: int  # The piece's number, in depth-first order.
    nodes: NodeIndices  # The nodes that the pass computes.
    kept_ancestors: NodeIndices  # The other nodes that it attends to.
    # For each piece that holds some of those, from the root down, how many. They are its first `nodes_to_keep`.
    kept_by_piece: dict[int, int]
    nodes_to_keep: NodeIndices  # The piece's nodes that are kept ancestors of later pieces. They lie on one path.
    predictions: range  # The indices of the predictions that the pass scores.
    backward: bool  # Whether the pass builds a graph and goes backward through it.


@dataclass(frozen=True)
class PassSchedule:
    """The plan for running some sequences through the model: their prefix tree, and its forward passes in order."""

    sequences: Sequence[Encoded]
    packed: PackedTree
    passes: list[TreePass]

    @property
    def computed_tokens(self) -> int:
        """How many tokens go through the model in all the passes. A token that two passes compute counts twice."""
        return sum(len(tree_pass.nodes) for tree_pass in self.passes)

    @property
    def backward_tokens(self) -> int:
        """How many tokens go through a backward pass. The passes that run without gradients are not counted."""
        return sum(len(tree_pass.nodes) for tree_pass in self.passes if tree_pass.backward)

    def released_pieces(self) -> list[list[int]]:
        """Lists, for each forward pass, the pieces of the tree whose kept keys and values can be freed after it."""
        last_use = {
            piece: number
            for number, tree_pass in enumerate(self.passes)
            for piece in (tree_pass.piece, *tree_pass.kept_by_piece)
        }
        released: list[list[int]] = [[] for _ in self.passes]
        for piece, number in last_use.items():
            released[number].append(piece)
        return released

    def peak_kept_tokens(self) -> int:
        """Returns the most tokens whose keys and values are held between passes at once, for the memory estimate."""
        kept: dict[int, int] = {}
        peak = 0
        for tree_pass, released in zip(self.passes, self.released_pieces(), strict=True):
            kept[tree_pass.piece] = len(tree_pass.nodes_to_keep)
            peak = max(peak, sum(kept.values()))
            for piece in released:
                del kept[piece]
        return peak


@dataclass(frozen=True)
class _Piece:
    """A part of a prefix tree that is small enough for one forward pass: the consecutive nodes `start:stop`.

    `ancestors` are those of node `start`. The first `num_kept` of them have their keys and values kept from an earlier
    pass, and the rest are computed again together with the piece.
    """

    start: int
    stop: int
    ancestors: NodeIndices
    num_kept: int


def scoring_schedule(rows: Sequence[SequenceGroup], budget: int) -> PassSchedule:
    """Plans the forward passes that give the rows' log-probabilities without gradients, as DPO's reference needs.

    Each pass computes at most `budget` tokens of the rows' prefix tree, and each token is computed once.
    """
    sequences = sequences_of(rows)
    packed = pack(sequences)
    size = len(packed.tree.tokens)
    pieces = []
    for start in range(0, size, budget):
        ancestors = packed.tree.ancestors_of(start)
        pieces.append(_Piece(start, min(start + budget, size), ancestors, len(ancestors)))
    return PassSchedule(sequences, packed, _whole_passes(packed, pieces))


def training_schedule(rows: Sequence[SequenceGroup], budget: int) -> PassSchedule:
    """Plans the forward and backward passes, of at most `budget` tokens each, that give the gradient of the rows' loss.

    A DPO pair's gradient depends on the whole log-probabilities of both its sides. So the rows' prefix tree is cut
    outside a pair's completions where that is possible. Where it is not, the pieces with the pair's earlier tokens are
    scored without gradients before the piece with its last tokens goes backward.
    """
    sequences = sequences_of(rows)
    packed = pack(sequences)
    pairs = _predicting_nodes_of_pairs(packed.tree, rows)
    pieces = _cut(packed.tree, budget, pairs)
    whole = _whole_passes(packed, pieces)
    starts = [piece.start for piece in pieces]

    scored_before = defaultdict[int, set[int]](set)  # For a piece, those that must be scored before it goes backward.
    for nodes in pairs:
        *earlier, last = _count_by_piece(np.sort(nodes), starts)
        scored_before[last].update(earlier)
    scored_early = set().union(*scored_before.values())

    def without_graph(number: int) -> TreePass:
        if number in scored_early:
            return whole[number]
        nodes = whole[number].nodes_to_keep
        ancestors = packed.tree.ancestors_of(nodes[0])
        return TreePass(number, nodes, ancestors, _count_by_piece(ancestors, starts), nodes, range(0), backward=False)

    passes: list[TreePass] = []
    already_run: set[int] = set()
    for number in reversed(range(len(pieces))):
        # First come the passes that this piece depends on, and those that they depend on in turn.
        needed: dict[int, TreePass] = {}
        wanted = [*whole[number].kept_by_piece, *scored_before[number]]
        while wanted:
            other = wanted.pop()
            if other not in already_run:
                already_run.add(other)
                needed[other] = without_graph(other)
                wanted += needed[other].kept_by_piece
        passes += [needed[other] for other in sorted(needed)]
        passes.append(replace(whole[number], backward=True))
    return PassSchedule(sequences, packed, passes)


def _predicting_nodes_of_pairs(tree: PrefixTree, rows: Sequence[SequenceGroup]) -> list[NodeIndices]:
    """Returns, for each DPO pair, the nodes from which the tokens of its two completions are predicted."""
    pairs = [index for index, row in enumerate(rows) if len(row) == 2]
    if not pairs:
        return []
    by_sequence = [
        path[np.flatnonzero(sequence.loss_mask) - 1]
        for path, sequence in zip(tree.paths, sequences_of(rows), strict=True)
    ]
    return [
        np.concatenate([by_sequence[index], rejected])
        for index, rejected in zip(pairs, by_sequence[len(rows) :], strict=True)
    ]


def _cut(tree: PrefixTree, budget: int, pairs: list[NodeIndices]) -> list[_Piece]:
    """Cuts a prefix tree into pieces of at most `budget` tokens for training, and returns them in depth-first order.

    `pairs` has the nodes of each DPO pair's completions, which stay in one piece if they can. The cuts are chosen from
    the tree's end, so that the last piece, which is never computed twice, is a full one.
    """
    splits_pair = np.zeros(len(tree.tokens), dtype=bool)  # Whether a cut before this node would split a pair.
    for nodes in pairs:
        splits_pair[nodes.min() + 1 : nodes.max() + 1] = True
    max_repeated = min(MAX_REPEATED_TOKENS, MAX_REPEATED_SHARE * budget)

    pieces = []
    kept: NodeIndices = np.empty(0, dtype=np.int64)  # The ancestors of node `stop` that later pieces have had kept.
    stop = len(tree.tokens)
    while stop > 0:
        start = 0 if stop <= budget else _cheapest_start(tree, np.arange(stop - budget, stop), kept, splits_pair)
        ancestors = tree.ancestors_of(start)
        kept = kept[kept < start]
        if len(ancestors) - len(kept) > min(max_repeated, budget - (stop - start)):
            kept = ancestors
        pieces.append(_Piece(start, stop, ancestors, len(kept)))
        stop = start
    return pieces[::-1]


def _cheapest_start(tree: PrefixTree, starts: NodeIndices, kept: NodeIndices, splits_pair: NDArray[np.bool_]) -> int:
    """Chooses the first node of a piece that is being cut off a prefix tree, among the nodes `starts` before its end.

    A cut costs one more forward pass, and computing the ancestors of its node twice, unless they are in `kept` and so
    are computed twice anyway. The choice is the cut with the least cost for each node of the piece, which is usually
    the start of a branch. A node where `splits_pair` is true lies inside a DPO pair, and is a last resort.
    """
    stop = starts[-1] + 1
    if not splits_pair[starts].all():
        starts = starts[~splits_pair[starts]]
    computed_again = tree.positions[starts] - np.searchsorted(kept, starts)
    # What even the best cut computes again cannot be saved, and so must not favour a longer piece.
    cost = PASS_OVERHEAD + computed_again - computed_again.min()
    return int(starts[np.argmin(cost / (stop - starts))])


def _whole_passes(packed: PackedTree, pieces: list[_Piece]) -> list[TreePass]:
    """Returns, for each piece of a prefix tree, a forward pass that computes and scores all of it without gradients."""
    starts = [piece.start for piece in pieces]
    is_kept = np.zeros(len(packed.tree.tokens), dtype=bool)
    for piece in pieces:
        is_kept[piece.ancestors[: piece.num_kept]] = True
    passes = []
    for number, piece in enumerate(pieces):
        kept_ancestors, repeated = np.split(piece.ancestors, [piece.num_kept])
        own_nodes = np.arange(piece.start, piece.stop)
        tree_pass = TreePass(
            piece=number,
            nodes=np.concatenate([repeated, own_nodes]),
            kept_ancestors=kept_ancestors,
            kept_by_piece=_count_by_piece(kept_ancestors, starts),
            nodes_to_keep=own_nodes[is_kept[own_nodes]],
            predictions=range(*np.searchsorted(packed.nodes, [piece.start, piece.stop])),
            backward=False,
        )
        passes.append(tree_pass)
    return passes


def _count_by_piece(nodes: NodeIndices, starts: list[int]) -> dict[int, int]:
    """Counts how many of the sorted `nodes` lie in each piece of a prefix tree, where `starts` has each piece's start.

    The result is keyed by the piece's number, in order, and leaves out the pieces that hold none of them.
    """
    return dict(Counter((np.searchsorted(starts, nodes, side="right") - 1).tolist()))
