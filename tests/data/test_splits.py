import pytest
from hypothesis import given
from hypothesis import strategies as st

from fctrain.data.rows import Row
from fctrain.data.splits import Splitter
from fctrain.data.structure import structure_of
from tests.samples import ONE_CALL, PARALLEL, TWO_REQUESTS, checked, feeds, result, row, says, user


@given(st.lists(st.tuples(st.integers(0, 12), st.none() | st.sampled_from("abcdef")), max_size=25), st.integers(0, 25))
def test_duplicates_and_groups_never_straddle_a_split(specs, count):
    rows = [
        Row("f", n, checked(row(user(f"Request {request}" if n % 2 else f"request  {request}"), says(f"{n}"))), group)
        for n, (request, group) in enumerate(specs)
    ]
    splitter = Splitter(rows)
    held, kept = splitter.hold_out(count, "seed"), splitter.rows
    assert sorted(r.number for r in kept + held) == list(range(len(rows)))
    assert kept or not rows
    for part in (0, 1):
        assert {specs[r.number][part] for r in kept} & {specs[r.number][part] for r in held} <= {None}
    assert splitter.hold_out(count, "next") == Splitter(kept).hold_out(count, "next")


def test_unrelated_rows_are_held_out_exactly_and_whatever_their_order():
    rows = [Row("f", n, checked(row(user(f"Request {n}"), says("No.")))) for n in range(50)]
    held = Splitter(rows).hold_out(20, "a")
    assert len(held) == 20
    assert held == Splitter(rows[::-1]).hold_out(20, "a") != Splitter(rows).hold_out(20, "b")


@pytest.mark.parametrize(
    ("value", "stage"),
    [
        (ONE_CALL, "single_turn"),
        (PARALLEL, "single_turn"),
        (TWO_REQUESTS, "multi_turn"),
        (row(user("Feed all."), feeds("goats"), result("next: hens"), feeds("hens")), "multi_step"),
    ],
)
def test_conversations_are_classified_by_structure(value, stage):
    assert structure_of(checked(value)) == stage
