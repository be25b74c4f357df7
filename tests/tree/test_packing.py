import numpy as np
import pytest
import torch
from trl.trainer.utils import add_fused_lm_head

from fctrain.chat.encoder import Encoded
from fctrain.tree.packing import PLAIN, TREE
from tests.samples import ONE_CALL, PARALLEL, TEXT_AND_CALL, checked, feeds, row, user
from tests.trainers import adapted, random_rows


def scores(base, packing, values):
    model = adapted(base)
    add_fused_lm_head(model.get_base_model(), outputs=("log_probs", "entropy", "is_top1"))
    with torch.no_grad():
        return packing.score(model, [base.encoder.encode(checked(value)) for value in values])


def test_a_row_is_scored_the_same_whatever_it_is_packed_with(open_tiny):
    alone = scores(open_tiny(tree=False), PLAIN, [TEXT_AND_CALL]).log_probs[0]
    for neighbour in (ONE_CALL, row(user("Feed the sheep."), feeds("sheep"))):
        torch.testing.assert_close(scores(open_tiny(), TREE, [neighbour, TEXT_AND_CALL]).log_probs[1], alone)


@pytest.mark.parametrize("tree", [True, False])
def test_the_end_of_turn_is_trained_and_padding_is_not(open_tiny, tree):
    base = open_tiny(tree)
    base.tokenizer.pad_token = base.encoder.dialect.end_of_turn
    mask = scores(base, TREE if tree else PLAIN, [ONE_CALL, PARALLEL]).label_mask.numpy()
    for trained, value, ends in zip(mask, (ONE_CALL, PARALLEL), (1, 2), strict=True):
        ids = base.encoder.encode(checked(value)).ids[1:]
        assert (ids[np.flatnonzero(trained)] == base.encoder.end_of_turn_id).sum() == ends
        assert not trained[len(ids) :].any()


@pytest.mark.parametrize("world_size", [1, 3, 40])
@pytest.mark.parametrize("budget", [1, 90, 10_000])
def test_batches_take_each_row_once_and_padded_ones_fit_the_budget(budget, world_size):
    sequences = random_rows(0, 24)
    rows = list(zip(sequences[::2], sequences[1::2], strict=True))
    tree, padded = (
        [batch for own in packing.batches(rows, budget, world_size) for batch in own] for packing in (TREE, PLAIN)
    )
    for batches in (tree, padded):
        assert sorted(index for batch in batches for index in batch) == list(range(len(rows)))
    assert len(tree) <= world_size and (budget < 10_000 or len(padded) <= world_size)
    for batch in padded:
        assert len(batch) == 1 or 2 * len(batch) * max(len(side) for index in batch for side in rows[index]) <= budget


def test_work_is_split_between_processes_by_tokens_and_not_by_rows():
    def after_prefix(first, count):
        return (Encoded(np.array([0] * 100 + [first] * count, dtype=np.int32), np.ones(100 + count, dtype=bool)),)

    rows = [after_prefix(1, 90), *(after_prefix(first, 10) for first in range(2, 11))]
    assert TREE.batches(rows, 10_000, 2) == [[[0]], [list(range(1, 10))]]
    assert TREE.batches(rows[:1], 10_000, 3) == [[[0]], [], []]
