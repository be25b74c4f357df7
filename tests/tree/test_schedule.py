"""How a prefix tree is cut into passes. No model runs here."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fctrain.chat.encoder import Encoded
from fctrain.tree.schedule import MAX_REPEATED_SHARE, scoring_schedule, training_schedule
from tests.trainers import random_rows


def sequence(prompt, completion):
    ids = np.array([*prompt, *completion], dtype=np.int32)
    return Encoded(ids, np.arange(len(ids)) >= len(prompt))


def requests(prefix, count, length=20):
    """Returns SFT rows that each add `length` tokens to the tree, after the same prefix."""
    return [(sequence([*prefix, *[number] * 5], [number] * (length - 4)),) for number in range(100, 100 + count)]


def random_groups(seed, sides):
    sequences = random_rows(seed, 16)
    return [tuple(sequences[start : start + sides]) for start in range(0, 16, sides)]


def assert_each_pass_has_its_ancestors(schedule, budget):
    """Replays the schedule with a store that holds nodes in place of their keys and values."""
    parents = np.arange(len(schedule.packed.tree.tokens))  # A root counts as its own parent.
    for path in schedule.packed.tree.paths:
        parents[path[1:]] = path[:-1]
    store = {}
    for tree_pass, released in zip(schedule.passes, schedule.released_pieces(), strict=True):
        assert 0 < len(tree_pass.nodes) <= budget
        kept = [node for piece, count in tree_pass.kept_by_piece.items() for node in store[piece][:count]]
        assert kept == tree_pass.kept_ancestors.tolist()
        visible = {*kept, *tree_pass.nodes.tolist()}
        assert visible.issuperset(parents[tree_pass.nodes])
        if tree_pass.backward:  # After this, a gradient for the piece's kept nodes would come too late.
            assert tree_pass.piece in released
        else:
            store[tree_pass.piece] = tree_pass.nodes_to_keep.tolist()
        assert sum(map(len, store.values())) <= schedule.peak_kept_tokens()
        for piece in released:
            store.pop(piece, None)
    assert not store


@given(st.integers(0, 999), st.integers(1, 2), st.integers(1, 120))
def test_training_computes_a_node_at_most_twice_and_trains_each_prediction_once(seed, sides, budget):
    schedule = training_schedule(random_groups(seed, sides), budget)
    assert_each_pass_has_its_ancestors(schedule, budget)
    trained = [index for tree_pass in schedule.passes if tree_pass.backward for index in tree_pass.predictions]
    assert sorted(trained) == list(range(len(schedule.packed.nodes)))
    # Only the few ancestors that a piece repeats, which come first in its passes, may be computed more often.
    repeated = int(MAX_REPEATED_SHARE * budget)
    runs = Counter(node for tree_pass in schedule.passes for node in tree_pass.nodes[repeated:])
    assert max(runs.values()) <= 2


@given(st.integers(0, 999), st.integers(1, 120))
def test_a_pair_is_scored_in_full_before_any_of_it_goes_backward(seed, budget):
    schedule = training_schedule(random_groups(seed, 2), budget)
    ends = np.cumsum([side.loss_mask.sum() for side in schedule.sequences])
    by_side = np.split(schedule.packed.prediction_of_token, ends[:-1])
    pairs = [{*chosen, *rejected} for chosen, rejected in zip(by_side[:8], by_side[8:], strict=True)]
    scored = set()
    for tree_pass in schedule.passes:
        scored.update(tree_pass.predictions)
        if tree_pass.backward:
            assert all(pair <= scored for pair in pairs if not pair.isdisjoint(tree_pass.predictions))


@given(st.integers(0, 999), st.integers(1, 120))
def test_scoring_computes_each_node_once(seed, budget):
    schedule = scoring_schedule(random_groups(seed, 2), budget)
    assert_each_pass_has_its_ancestors(schedule, budget)
    assert schedule.computed_tokens == len(schedule.packed.tree.tokens) and not schedule.backward_tokens


def test_a_tree_that_fits_is_one_pass():
    [only] = training_schedule(requests([1] * 100, 5), budget=200).passes
    assert len(only.nodes) == 200 and only.backward and not len(only.nodes_to_keep)


def test_two_long_trunks_are_each_computed_twice_and_kept_one_at_a_time():
    rows = requests([1] * 4000, 100) + requests([2] * 3000, 100)
    for budget in (500, 1024, 4096):
        schedule = training_schedule(rows, budget)
        assert schedule.backward_tokens == 4000 + 3000 + 200 * 20
        assert schedule.computed_tokens <= 2 * (4000 + 3000) + 200 * 20
        assert schedule.peak_kept_tokens() <= 4000


def test_a_short_prefix_is_repeated_and_costs_no_pass():
    schedule = training_schedule(requests([1] * 10, 12, length=300), budget=1024)
    assert [(len(tree_pass.nodes), tree_pass.backward) for tree_pass in schedule.passes] == [(910, True)] * 4


def test_short_pairs_are_not_split_so_only_their_trunk_is_computed_twice():
    prompts = [[1] * 2000 + [number] * 10 for number in range(100, 140)]
    pairs = [(sequence(prompt, [2] * 21), sequence(prompt, [3] * 21)) for prompt in prompts]
    schedule = training_schedule(pairs, budget=512)
    assert not any(tree_pass.predictions for tree_pass in schedule.passes if not tree_pass.backward)
    assert schedule.computed_tokens <= 2 * 2000 + 40 * 50
