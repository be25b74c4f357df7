"""Finds the first wrong action in a failed turn of a task, and the action that should have been taken in its place.

Reports point to that action. Mining and `--save-failures` make it the rejected side of a preference pair.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fctrain.chat.conversation import Assistant
from fctrain.rollout.judging import CallRecord, PlayedTurn, same_call, same_call_and_result
from fctrain.rollout.state import same_state
from fctrain.tools.failures import is_error_result
from fctrain.verify.reply import holds
from fctrain.verify.verdict import Failure


@dataclass(frozen=True, slots=True)
class Mistake:
    """An assistant turn that was wrong, and the reference's next action from the same history, if that is known."""

    index: int  # of the wrong turn among the messages
    correction: Assistant | None


def first_mistake(turn: PlayedTurn, failure: Failure | None) -> Mistake:
    """Returns the first of the model's turns that is neither a reference call nor a harmless read.

    If there is none, the mistake is its last turn, which came too soon or said the wrong thing. If only the reply
    failed, a wrong call after which the model found its way back to the reference did no harm, and is passed over.
    """
    pending = _still_needed(turn)  # the reference calls that are still to be made
    records = iter(turn.calls)
    made: list[CallRecord] = []
    wrong_calls = []
    actions = [(index, message) for index, message in enumerate(turn.messages) if isinstance(message, Assistant)]
    for index, action in actions:
        mistake = Mistake(index, _next_action(pending, turn.expected.reply))
        if failure == Failure.WRONG_REPLY and action.calls and _says_forbidden_text(action, turn):
            return mistake
        for _ in action.calls:
            record = next(records, None)  # None if a guard stopped the attempt before this call
            if record is None:
                wrong_calls.append(mistake)
            elif not record.injected:
                is_reference_call = _advance(pending, record, turn)
                if is_reference_call and failure == Failure.WRONG_REPLY:
                    wrong_calls.clear()
                elif not is_reference_call and not _is_harmless(record, made):
                    wrong_calls.append(mistake)
                made.append(record)
    return wrong_calls[0] if wrong_calls else mistake


def _still_needed(turn: PlayedTurn) -> list[CallRecord]:
    """Returns the turn's reference calls, without the lookups whose results the model has from earlier turns."""

    def is_known(due: CallRecord) -> bool:
        is_lookup = due.state is not None and not due.changed_state
        return is_lookup and any(same_call_and_result(made, due, turn.tools) for made in turn.earlier_calls)

    return [due for due in turn.reference if not is_known(due)]


def _next_action(pending: Sequence[CallRecord], reply: str) -> Assistant | None:
    if pending:
        return Assistant("", (pending[0].call,))
    return Assistant(reply) if reply else None


def _advance(pending: list[CallRecord], record: CallRecord, turn: PlayedTurn) -> bool:
    """Removes from `pending` the reference calls that the model's call has taken care of. False if there are none."""
    for position, due in enumerate(pending):
        # Any write that leads to one of the reference's states stands for all the reference's writes up to there. The
        # lookups before it stay pending, because the reference reply may quote their results.
        if record.changed_state and due.changed_state and same_state(record.state, due.state):
            pending[: position + 1] = [read for read in pending[:position] if not read.changed_state]
            return True
        is_same_write = record.changed_state and due.changed_state and same_call(record.call, due.call, turn.tools)
        are_reads = not record.changed_state and not due.changed_state
        if is_same_write or (are_reads and same_call_and_result(record, due, turn.tools)):
            del pending[position]
            return True
    return False


def _is_harmless(record: CallRecord, earlier: Sequence[CallRecord]) -> bool:
    """Whether a call that is not the reference's is just an extra lookup: it worked, changed nothing, and was new."""
    is_repeat = any(made.call == record.call and made.result == record.result for made in earlier)
    has_state = record.state is not None  # without one, a read cannot be told from a write
    return has_state and not record.changed_state and not is_error_result(record.result) and not is_repeat


def _says_forbidden_text(action: Assistant, turn: PlayedTurn) -> bool:
    return any(holds(action.content, text) for text in turn.expected.assertions.never_says)
