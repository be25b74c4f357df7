"""The two ways to run a step's sequences through a model: as a prefix tree, or as a padded batch.

Both return TRL's per-token outputs in the shape of a padded batch, so the loss functions work with either. This module
also splits a step's rows between the processes, and into the batches that are scored together.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fctrain.chat.encoder import Encoded
from fctrain.tree.layout import shared_length, sort_key
from fctrain.tree.passes import TokenScores, predicting_states, run_passes
from fctrain.tree.schedule import PassSchedule, SequenceGroup, scoring_schedule, training_schedule

IGNORE_INDEX = -100


@dataclass(frozen=True)
class Packing:
    """A way to lay rows out for the model: as a prefix tree (`TREE`) or as a padded batch (`PLAIN`).

    It holds the function that runs a forward pass, and those that decide which rows go through the model together.
    """

    # Runs one forward pass over whole sequences.
    score: Callable[[PeftModel, Sequence[Encoded]], TokenScores]
    # Does the same, but returns the logits [trained tokens, vocabulary]. They are large, so it is for a few short rows.
    logits: Callable[[PeftModel, Sequence[Encoded]], Tensor]
    # A sort key that puts rows next to each other if they are cheap to run together.
    order: Callable[[SequenceGroup], Any]
    # Given a batch's rows so far, the most tokens that the next row in that order can add to the batch.
    added_tokens: Callable[[Sequence[SequenceGroup], SequenceGroup], int]
    # Whether a batch may be over the token budget, because `schedule` cuts its tree into passes.
    cuts_batches: bool = False

    def batches(self, rows: Sequence[SequenceGroup], budget: int, world_size: int = 1) -> list[list[list[int]]]:
        """Divides a step's rows between the processes, and each process's rows into batches that get one loss each.

        `result[rank][n]` holds the indices of the rows in that process's nth batch. With the prefix tree, all of a
        process's rows are one batch. A padded batch is one pass of at most `budget` tokens, or a single longer row.
        """
        order = sorted(range(len(rows)), key=lambda index: self.order(rows[index]))
        shares = self._split_between_processes(rows, order, world_size)
        if self.cuts_batches:
            return [[share] if share else [] for share in shares]
        return [list(self._split_into_passes(rows, share, budget)) for share in shares]

    def _split_between_processes(
        self, rows: Sequence[SequenceGroup], order: list[int], world_size: int
    ) -> list[list[int]]:
        """Divides the row indices in `order` into one consecutive share for each process, to balance their work.

        The largest share gets as few tokens as possible. The first row of a share counts in full, because each process
        has to compute the shared prefix for itself.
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
    with _autocast(model):
        output = model(**inputs, labels=labels, fused_lm_head=True)
    return TokenScores(output.log_probs, output.entropy, output.is_top1, output.mean_logits, output.label_mask)


def _padded_logits(model: PeftModel, sequences: Sequence[Encoded]) -> Tensor:
    inputs = padded_batch(sequences, model.device)
    is_trained = inputs.pop("completion_mask")[:, 1:].bool()
    with _autocast(model):
        return model(**inputs, use_cache=False).logits[:, :-1][is_trained]


def _score_tree(model: PeftModel, sequences: Sequence[Encoded]) -> TokenScores:
    return run_passes(model, _single_pass(sequences))


def _tree_logits(model: PeftModel, sequences: Sequence[Encoded]) -> Tensor:
    hidden = predicting_states(model, _single_pass(sequences))
    with _autocast(model):
        return model.get_output_embeddings()(hidden)


def _single_pass(sequences: Sequence[Encoded]) -> PassSchedule:
    plan_passes = training_schedule if torch.is_grad_enabled() else scoring_schedule
    return plan_passes([(sequence,) for sequence in sequences], budget=sum(map(len, sequences)))


def _autocast(model: PeftModel) -> torch.autocast:
    return torch.autocast(model.device.type, torch.bfloat16, enabled=model.dtype == torch.bfloat16)


def _tokens_added_to_tree(pass_rows: Sequence[SequenceGroup], row: SequenceGroup) -> int:
    """Counts the new nodes that `row` adds to the prefix tree of `pass_rows`, which come before it in sorted order.

    A prefix that it shares with the last of those rows adds nothing, and one that a DPO pair's sides share counts once.
    """
    neighbours = list(pass_rows[-1]) if pass_rows else []
    added = 0
    for sequence in row:
        added += len(sequence) - max((shared_length(other.ids, sequence.ids) for other in neighbours), default=0)
        neighbours.append(sequence)
    return added


def _tokens_added_to_padded(pass_rows: Sequence[SequenceGroup], row: SequenceGroup) -> int:
    """Counts the tokens, padding included, that `row` adds to a padded batch that already holds `pass_rows`.

    Rows are added from the longest to the shortest, so the batch's first row sets its width.
    """
    return len(row) * _longest_length(pass_rows[0] if pass_rows else row)


def _longest_length(row: SequenceGroup) -> int:
    return max(map(len, row))


TREE = Packing(
    _score_tree,
    _tree_logits,
    order=lambda row: sort_key(row[0].ids),
    added_tokens=_tokens_added_to_tree,
    cuts_batches=True,
)
PLAIN = Packing(
    _score_padded, _padded_logits, order=lambda row: -_longest_length(row), added_tokens=_tokens_added_to_padded
)


def packing_of(tree: bool) -> Packing:
    """Returns how rows are laid out for a model: as a prefix tree if `tree` is true, or else as padded batches."""
    return TREE if tree else PLAIN
