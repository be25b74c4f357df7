"""Judges one user turn by the rules of BFCL's multi-turn checker. What the model says in words is never judged."""

from collections import Counter
from textwrap import shorten

from fctrain.rollout.judging import PlayedTurn, judge_state
from fctrain.rollout.state import MAX_VALUE_CHARS
from fctrain.verify.verdict import Failure, Verdict


def judge_turn(turn: PlayedTurn) -> Verdict:
    """Passes a turn that makes a call, leaves the reference's state, and has seen all of the reference's results.

    A turn without reference calls always passes. If the model writes in it, the next turn that has some shows that.
    """
    if not turn.reference:
        return Verdict()
    if not turn.calls:
        return Verdict(Failure.MISSED_CALL, f"it made no call, and the solution begins with {turn.reference[0].call}")
    if turn.state != turn.expected_state:
        verdict = judge_state(turn.expected_state, turn.state)
        if verdict.passed:
            return Verdict(Failure.WRONG_STATE, "a number in the state differs by rounding, which BFCL does not allow")
        return verdict
    # Results count in any order and from any turn so far, but one that is due twice must have been returned twice.
    results = Counter(record.result for record in (*turn.earlier_calls, *turn.calls))
    for due in turn.reference:
        if not results[due.result]:
            result = shorten(due.result, MAX_VALUE_CHARS, placeholder="…")
            return Verdict(Failure.MISSED_CALL, f"{due.call} is needed here, or another call that returns {result}")
        results[due.result] -= 1
    return Verdict()
