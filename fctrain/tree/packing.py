"""The two ways to run a step's sequences through a model: as a prefix tree, or padded side by side.

Both give TRL's per-token outputs in the padded shape, so the losses above them cannot tell which one ran.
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
from fctrain.tree.attention import tree_attention
from fctrain.tree.head import score_targets
from fctrain.tree.layout import Nodes, PrefixTree, build_tree, shared_length, sort_key

IGNORED = -100

SequenceGroup = tuple[Encoded, ...]  # sequences that stay in one pass: one for SFT, the two sides of a pair for DPO


@dataclass(frozen=True)
class TokenScores:
    """Each is [sequences, longest - 1]. Column t is about token t + 1, and is zero where that is not trained."""

    log_probs: Tensor
    entropy: Tensor
    is_top1: Tensor
    mean_logits: Tensor
    label_mask: Tensor


@dataclass(frozen=True)
class Packing:
    score: Callable[[PeftModel, Sequence[Encoded]], TokenScores]
    order: Callable[[SequenceGroup], Any]  # rows that are cheap together sort together
    added_tokens: Callable[
        [Sequence[SequenceGroup], SequenceGroup], int
    ]  # what a pass grows by, at most, with the next row in order

    def passes(self, rows: Sequence[SequenceGroup], budget: int, ranks: int = 1) -> list[list[list[int]]]:
        """For each process, the indices of the rows in each of its forward passes. A row over budget goes alone."""
        order = sorted(range(len(rows)), key=lambda index: self.order(rows[index]))
        return [list(self._cut(rows, share, budget)) for share in self._shares(rows, order, ranks)]

    def _shares(self, rows: Sequence[SequenceGroup], order: list[int], ranks: int) -> list[list[int]]:
        """Cuts the order so that the busiest process computes as few tokens as it can, its own prefix included."""
        if ranks == 1:
            return [order]
        alone = [self.added_tokens([], rows[index]) for index in order]
        added = alone[:1] + [self.added_tokens([rows[before]], rows[index]) for before, index in pairwise(order)]

        def shares_within(limit: int) -> list[list[int]]:
            shares: list[list[int]] = []
            tokens = 0
            for place, index in enumerate(order):
                if not shares or (tokens := tokens + added[place]) > limit:
                    shares.append([])
                    tokens = alone[place]
                shares[-1].append(index)
            return shares

        limits = range(max(alone), max(alone) + sum(added))
        shares = shares_within(limits[bisect_left(limits, True, key=lambda at: len(shares_within(at)) <= ranks)])
        return shares + [[] for _ in range(ranks - len(shares))]

    def _cut(self, rows: Sequence[SequenceGroup], order: list[int], budget: int) -> Iterator[list[int]]:
        indices: list[int] = []
        taken: list[SequenceGroup] = []
        tokens = 0
        for index in order:
            tokens += self.added_tokens(taken, rows[index])
            if taken and tokens > budget:
                yield indices
                indices, taken, tokens = [], [], self.added_tokens([], rows[index])
            indices.append(index)
            taken.append(rows[index])
        if indices:
            yield indices


def padded_batch(sequences: Sequence[Encoded], device: torch.device) -> dict[str, Tensor]:
    """Padding is told apart by position, never by id: a model's pad token may be its end-of-turn token."""

    def stack(arrays: list[Any]) -> Tensor:
        return pad_sequence([torch.tensor(array, dtype=torch.long) for array in arrays], batch_first=True).to(device)

    return {
        "input_ids": stack([sequence.ids for sequence in sequences]),
        "attention_mask": stack([np.ones_like(sequence.ids) for sequence in sequences]),
        "completion_mask": stack([sequence.loss_mask for sequence in sequences]),
    }


def _score_padded(model: PeftModel, sequences: Sequence[Encoded]) -> TokenScores:
    inputs = padded_batch(sequences, model.device)
    labels = inputs["input_ids"].masked_fill(inputs.pop("completion_mask") == 0, IGNORED)
    with torch.autocast(model.device.type, torch.bfloat16, enabled=model.dtype == torch.bfloat16):
        out = model(**inputs, labels=labels, fused_lm_head=True)
    return TokenScores(out.log_probs, out.entropy, out.is_top1, out.mean_logits, out.label_mask)


@dataclass(frozen=True)
class Packed:
    """A prediction is a node and the token that follows it. Sequences that make the same one share its logits."""

    tree: PrefixTree
    nodes: Nodes
    targets: Nodes
    uses: Nodes  # the prediction of each trained token, sequence by sequence


def pack(sequences: Sequence[Encoded]) -> Packed:
    trained = [np.flatnonzero(sequence.loss_mask) for sequence in sequences]
    # Nothing is predicted from a sequence's last trained token, or from what follows it.
    tree = build_tree([sequence.ids[: at[-1]] for sequence, at in zip(sequences, trained, strict=True)])
    nodes = np.concatenate([path[at - 1] for path, at in zip(tree.paths, trained, strict=True)])
    targets = np.concatenate([sequence.ids[at] for sequence, at in zip(sequences, trained, strict=True)])
    predictions, uses = np.unique(nodes << 32 | targets, return_inverse=True)
    return Packed(tree, predictions >> 32, predictions & 0xFFFFFFFF, uses)


def _score_tree(model: PeftModel, sequences: Sequence[Encoded]) -> TokenScores:
    # A copy to a GPU waits for its queue to empty, so all are made before the model's work is queued.
    packed, device = pack(sequences), model.device
    arrays = packed.tree.tokens, packed.tree.positions, packed.nodes, packed.targets, packed.uses
    tokens, positions, nodes, targets, uses = (torch.as_tensor(array, device=device) for array in arrays)
    mask = pad_sequence([torch.tensor(s.loss_mask[1:]) for s in sequences], batch_first=True).to(device)
    attend = tree_attention(packed.tree, device, model.dtype)

    hidden = model.get_decoder()(
        input_ids=tokens[None],
        position_ids=positions[None],
        attend=lambda _layer, *tensors: attend(*tensors),
        use_cache=False,
    ).last_hidden_state[0]
    outputs = score_targets(model.get_output_embeddings(), hidden.index_select(0, nodes), targets)
    used = (values.index_select(0, uses) for values in outputs)
    log_probs, entropy, is_top1, mean_logits = (v.new_zeros(mask.shape).masked_scatter(mask, v) for v in used)
    return TokenScores(log_probs, entropy, is_top1, mean_logits, mask)


def _added_to_tree(taken: Sequence[SequenceGroup], row: SequenceGroup) -> int:
    neighbours = [*(taken[-1] if taken else ())]
    added = 0
    for sequence in row:
        added += len(sequence) - max((shared_length(other.ids, sequence.ids) for other in neighbours), default=0)
        neighbours.append(sequence)
    return added


def _longest(row: SequenceGroup) -> int:
    return max(map(len, row))


TREE = Packing(_score_tree, order=lambda row: sort_key(row[0].ids), added_tokens=_added_to_tree)
PLAIN = Packing(
    _score_padded,
    order=lambda row: -_longest(row),
    added_tokens=lambda taken, row: len(row) * _longest(taken[0] if taken else row),
)


def packing_of(tree: bool) -> Packing:
    return TREE if tree else PLAIN
