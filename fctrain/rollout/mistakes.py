"""Finds the first wrong action in a failed turn of a task, and the action that should have been taken in its place.

Reports point to that action. Mining and `--save-failures` make it the rejected side of a preference pair.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fctrain.chat.conversation import Assistant
from fctrain.rollout.judging import CallRecord, PlayedTurn, same_call
from fctrain.rollout.state import same_state
from fctrain.tools.failures import is_error_result


@dataclass(frozen=True, slots=True)
class Mistake:
    """An assistant turn that was wrong, and the reference's next action from the same history, if that is known."""

    index: int  # of the wrong turn among the messages
    correction: Assistant | None


def first_mistake(turn: PlayedTurn) -> Mistake:
    """Returns the first of the model's turns that is neither a reference call nor a harmless read.

    If all its calls were harmless, the mistake is its last turn: it answered too soon, or said the wrong thing.
    """
    pending = list(turn.reference)  # the reference calls that are still to be made
    records = iter(turn.calls)
    made: list[CallRecord] = []
    actions = [(index, message) for index, message in enumerate(turn.messages) if isinstance(message, Assistant)]
    for index, action in actions:
        correction = _next_action(pending, turn.expected.reply)
        for _ in action.calls:
            record = next(records, None)  # None if a guard stopped the attempt before this call
            if record and record.injected:
                continue
            if record is None or not (_advance(pending, record, turn) or _is_harmless(record, made)):
                return Mistake(index, correction)
            made.append(record)
    return Mistake(actions[-1][0], correction)


def _next_action(pending: Sequence[CallRecord], reply: str) -> Assistant | None:
    if pending:
        return Assistant("", (pending[0].call,))
    return Assistant(reply) if reply else None


def _advance(pending: list[CallRecord], record: CallRecord, turn: PlayedTurn) -> bool:
    """Removes from `pending` the reference calls that the model's call has taken care of. False if there are none."""
    for position, due in enumerate(pending):
        # A write counts only if it has an effect. Another write that leads to the reference's state counts too.
        if record.changed_state and due.changed_state and same_state(record.state, due.state):
            del pending[: position + 1]
            return True
        if same_call(record.call, due.call, turn.tools) and record.changed_state == due.changed_state:
            del pending[position]
            return True
    return False


def _is_harmless(record: CallRecord, earlier: Sequence[CallRecord]) -> bool:
    """Whether a call that is not the reference's is just an extra lookup: it worked, changed nothing, and was new."""
    is_repeat = any(made.call == record.call and made.result == record.result for made in earlier)
    has_state = record.state is not None  # without one, a read cannot be told from a write
    return has_state and not record.changed_state and not is_error_result(record.result) and not is_repeat
