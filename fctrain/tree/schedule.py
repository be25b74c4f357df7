"""Planning the forward passes over a prefix tree that has more tokens than one pass may compute.

The tree's nodes, in depth-first order, are cut into consecutive pieces that each fit the token budget. Outside itself,
a piece attends only to the ancestors of its first node. Their keys and values are kept from an earlier pass.

Training takes the pieces from the last to the first, so that a node's descendants go backward before it does. The kept
ancestors that a piece needs are first computed without a graph, and are computed once more, with one, when their own
piece's turn comes. So a node is computed once or twice, whatever the budget. The exception is a few ancestors that are
not worth a pass of their own: a piece simply repeats those.

This module only counts and indexes. `passes` runs a schedule, and `fctrain plan` reads its figures from one.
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
    """The prefix tree of some sequences, with the predictions that are trained in it.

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
    """Lists the rows' sequences in the order that TRL expects: for DPO, all the chosen sides and then the rejected."""
    return [sequence for side in zip(*rows, strict=True) for sequence in side]


@dataclass(frozen=True)
class TreePass:
    """One run of the model, over a piece of the tree or over only the nodes of that piece that others attend to."""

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
    """The passes that score some sequences, in the order in which they run."""

    sequences: Sequence[Encoded]
    packed: PackedTree
    passes: list[TreePass]

    @property
    def computed_tokens(self) -> int:
        """How many tokens go through the model. One that two passes compute counts twice."""
        return sum(len(tree_pass.nodes) for tree_pass in self.passes)

    @property
    def backward_tokens(self) -> int:
        """How many of the computed tokens also go backward."""
        return sum(len(tree_pass.nodes) for tree_pass in self.passes if tree_pass.backward)

    def released_pieces(self) -> list[list[int]]:
        """Lists, for each pass, the pieces whose kept keys and values are not needed after it."""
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
        """Returns the most tokens whose keys and values are kept at one time."""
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
    """The nodes `start:stop`. The first `num_kept` of their ancestors are kept, and the piece repeats the others."""

    start: int
    stop: int
    ancestors: NodeIndices
    num_kept: int


def scoring_schedule(rows: Sequence[SequenceGroup], budget: int) -> PassSchedule:
    """Plans passes of at most `budget` tokens that score the rows without gradients. Each node is computed once."""
    sequences = sequences_of(rows)
    packed = pack(sequences)
    size = len(packed.tree.tokens)
    pieces = []
    for start in range(0, size, budget):
        ancestors = packed.tree.ancestors_of(start)
        pieces.append(_Piece(start, min(start + budget, size), ancestors, len(ancestors)))
    return PassSchedule(sequences, packed, _whole_passes(packed, pieces))


def training_schedule(rows: Sequence[SequenceGroup], budget: int) -> PassSchedule:
    """Plans passes of at most `budget` tokens that give the gradient of the rows' loss.

    A DPO pair's gradient depends on the whole log-probabilities of both its sides. So the cuts avoid a pair's
    completions where they can. Where they cannot, the pair's earlier pieces are scored without a graph before its last
    piece goes backward. The same passes also give those pieces' kept keys and values.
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
    if len(rows[0]) == 1:
        return []
    by_sequence = [
        path[np.flatnonzero(sequence.loss_mask) - 1]
        for path, sequence in zip(tree.paths, sequences_of(rows), strict=True)
    ]
    return [np.concatenate(by_sequence[index :: len(rows)]) for index in range(len(rows))]


def _cut(tree: PrefixTree, budget: int, pairs: list[NodeIndices]) -> list[_Piece]:
    """Cuts the tree into pieces for training. It works from the end, because the last piece is computed only once."""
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
    """Chooses where a piece begins, among `starts`, which are the last nodes before its end.

    A cut costs a pass, and the ancestors that have to be computed a second time because of it. The choice is the cut
    with the least cost for each node of the piece, which is usually the start of a branch.
    """
    stop = starts[-1] + 1
    if not splits_pair[starts].all():
        starts = starts[~splits_pair[starts]]
    computed_again = tree.positions[starts] - np.searchsorted(kept, starts)
    # What even the best cut computes again cannot be saved, and so must not favour a longer piece.
    cost = PASS_OVERHEAD + computed_again - computed_again.min()
    return int(starts[np.argmin(cost / (stop - starts))])


def _whole_passes(packed: PackedTree, pieces: list[_Piece]) -> list[TreePass]:
    """Returns, for each piece, the pass that computes and scores all of it without a graph."""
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
    """Counts how many of the sorted nodes lie in each piece, in the order of the pieces, given where those start."""
    return dict(Counter((np.searchsorted(starts, nodes, side="right") - 1).tolist()))
