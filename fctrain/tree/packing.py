"""The two ways to run a step's sequences through a model: as a prefix tree, or as a padded batch.

Both return TRL's per-token outputs in the shape of a padded batch, so the loss functions work with either. This module
also splits a step's rows between the processes, and into forward passes that fit a token budget.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from peft import PeftModel
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fctrain.chat.encoder import Encoded
from fctrain.tree.attention import tree_attention
from fctrain.tree.head import score_targets
from fctrain.tree.layout import NodeIndices, PrefixTree, build_tree, shared_length, sort_key

IGNORE_INDEX = -100

# The sequences of one training row, which must share a forward pass: one for SFT, or the two sides of a DPO pair.
SequenceGroup = tuple[Encoded, ...]


@dataclass(frozen=True)
class TokenScores:
    """The per-token outputs of a forward pass, under the names that TRL's losses read.

    Each is [sequences, longest length - 1]. Column t describes the prediction of token t + 1, and is zero where that
    token is not trained.
    """

    log_probs: Tensor
    entropy: Tensor
    is_top1: Tensor
    mean_logits: Tensor
    label_mask: Tensor


@dataclass(frozen=True)
class Packing:
    """One way to run rows through a model, with what is needed to plan its passes. The two are `TREE` and `PLAIN`."""

    # Runs one forward pass.
    score: Callable[[PeftModel, Sequence[Encoded]], TokenScores]
    # A sort key that puts rows next to each other if they are cheap to run together.
    order: Callable[[SequenceGroup], Any]
    # Given a pass's rows so far, the most tokens that the next row in that order can add to the pass.
    added_tokens: Callable[[Sequence[SequenceGroup], SequenceGroup], int]

    def passes(self, rows: Sequence[SequenceGroup], budget: int, world_size: int = 1) -> list[list[list[int]]]:
        """Splits the rows between the processes, and then into forward passes of at most `budget` tokens.

        `result[rank][n]` holds the indices of the rows in that process's nth pass. A row that is longer than the budget
        gets a pass to itself.
        """
        order = sorted(range(len(rows)), key=lambda index: self.order(rows[index]))
        shares = self._split_between_processes(rows, order, world_size)
        return [list(self._split_into_passes(rows, share, budget)) for share in shares]

    def _split_between_processes(
        self, rows: Sequence[SequenceGroup], order: list[int], world_size: int
    ) -> list[list[int]]:
        """Cuts the sorted rows into one share for each process, so that the largest share has the fewest tokens.

        The first row of a share counts in full, because each process has to compute the shared prefix for itself.
        """
        if world_size == 1:
            return [order]
        tokens_alone = [self.added_tokens([], rows[index]) for index in order]
        tokens_added = tokens_alone[:1]
        tokens_added += [self.added_tokens([rows[previous]], rows[index]) for previous, index in pairwise(order)]

        def shares_within(limit: int) -> list[list[int]]:
            shares: list[list[int]] = []
            tokens = 0
            for index, alone, added in zip(order, tokens_alone, tokens_added, strict=True):
                tokens += added
                if not shares or tokens > limit:
                    shares.append([])
                    tokens = alone
                shares[-1].append(index)
            return shares

        # A binary search finds the lowest limit that needs no more shares than there are processes.
        limits = range(max(tokens_alone), max(tokens_alone) + sum(tokens_added))
        lowest = bisect_left(limits, True, key=lambda limit: len(shares_within(limit)) <= world_size)
        shares = shares_within(limits[lowest])
        return shares + [[] for _ in range(world_size - len(shares))]

    def _split_into_passes(self, rows: Sequence[SequenceGroup], order: list[int], budget: int) -> Iterator[list[int]]:
        pass_indices: list[int] = []
        pass_rows: list[SequenceGroup] = []
        tokens = 0
        for index in order:
            tokens += self.added_tokens(pass_rows, rows[index])
            if pass_rows and tokens > budget:
                yield pass_indices
                pass_indices, pass_rows = [], []
                tokens = self.added_tokens([], rows[index])
            pass_indices.append(index)
            pass_rows.append(rows[index])
        if pass_indices:
            yield pass_indices


def padded_batch(sequences: Sequence[Encoded], device: torch.device) -> dict[str, Tensor]:
    """Collates the sequences as TRL does, padded on the right.

    The masks come from the sequences' lengths and not from a pad id, because a model's pad token may also be its
    end-of-turn token, which has to be trained.
    """

    def stack(arrays: list[Any]) -> Tensor:
        return pad_sequence([torch.tensor(array, dtype=torch.long) for array in arrays], batch_first=True).to(device)

    return {
        "input_ids": stack([sequence.ids for sequence in sequences]),
        "attention_mask": stack([np.ones_like(sequence.ids) for sequence in sequences]),
        "completion_mask": stack([sequence.loss_mask for sequence in sequences]),
    }


def _score_padded(model: PeftModel, sequences: Sequence[Encoded]) -> TokenScores:
    inputs = padded_batch(sequences, model.device)
    labels = inputs["input_ids"].masked_fill(inputs.pop("completion_mask") == 0, IGNORE_INDEX)
    with torch.autocast(model.device.type, torch.bfloat16, enabled=model.dtype == torch.bfloat16):
        output = model(**inputs, labels=labels, fused_lm_head=True)
    return TokenScores(output.log_probs, output.entropy, output.is_top1, output.mean_logits, output.label_mask)


@dataclass(frozen=True)
class PackedTree:
    """The prefix tree of a forward pass, with the predictions that are trained in it.

    A prediction is a node together with the token that should follow it. One that several sequences make is listed, and
    computed, only once.
    """

    tree: PrefixTree
    nodes: NodeIndices  # [predictions]
    targets: NDArray[np.int64]  # [predictions]
    prediction_of_token: NDArray[
        np.int64
    ]  # For each trained token, one sequence after another, its prediction's index.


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


def _score_tree(model: PeftModel, sequences: Sequence[Encoded]) -> TokenScores:
    packed = pack(sequences)
    # A copy to a GPU waits until the GPU is idle, so all the copies are made before the model's work is queued.
    device = model.device
    tokens = torch.as_tensor(packed.tree.tokens, device=device)
    positions = torch.as_tensor(packed.tree.positions, device=device)
    nodes = torch.as_tensor(packed.nodes, device=device)
    targets = torch.as_tensor(packed.targets, device=device)
    prediction_of_token = torch.as_tensor(packed.prediction_of_token, device=device)
    loss_masks = [torch.tensor(sequence.loss_mask[1:]) for sequence in sequences]
    label_mask = pad_sequence(loss_masks, batch_first=True).to(device)
    attend = tree_attention(packed.tree, device, model.dtype)

    hidden = model.get_decoder()(
        input_ids=tokens[None],
        position_ids=positions[None],
        attend=lambda _layer, *arguments: attend(*arguments),
        use_cache=False,
    ).last_hidden_state[0]  # [nodes, hidden size]
    scores = score_targets(model.get_output_embeddings(), hidden.index_select(0, nodes), targets)

    def to_padded(by_prediction: Tensor) -> Tensor:
        by_token = by_prediction.index_select(0, prediction_of_token)
        return by_token.new_zeros(label_mask.shape).masked_scatter(label_mask, by_token)

    log_probs, entropy, is_top1, mean_logits = map(to_padded, scores)
    return TokenScores(log_probs, entropy, is_top1, mean_logits, label_mask)


def _tokens_added_to_tree(pass_rows: Sequence[SequenceGroup], row: SequenceGroup) -> int:
    """Counts the row's tokens that are shared neither with the previous row nor between the row's own sequences."""
    neighbours = list(pass_rows[-1]) if pass_rows else []
    added = 0
    for sequence in row:
        added += len(sequence) - max((shared_length(other.ids, sequence.ids) for other in neighbours), default=0)
        neighbours.append(sequence)
    return added


def _tokens_added_to_padded(pass_rows: Sequence[SequenceGroup], row: SequenceGroup) -> int:
    """Counts the row's tokens with their padding. The longest rows come first, so a pass's first row sets its width."""
    return len(row) * _longest_length(pass_rows[0] if pass_rows else row)


def _longest_length(row: SequenceGroup) -> int:
    return max(map(len, row))


TREE = Packing(_score_tree, order=lambda row: sort_key(row[0].ids), added_tokens=_tokens_added_to_tree)
PLAIN = Packing(_score_padded, order=lambda row: -_longest_length(row), added_tokens=_tokens_added_to_padded)


def packing_of(tree: bool) -> Packing:
    """Returns the packing for a model that does, or does not, use the prefix tree."""
    return TREE if tree else PLAIN
