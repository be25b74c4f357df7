"""`--save-failures`: writes the cases that models failed as training data, with the right action in place."""

from collections import Counter
from pathlib import Path
from typing import Literal

from fctrain.chat.conversation import Assistant, Conversation, Preference, untrained
from fctrain.chat.dialect import Malformed
from fctrain.chat.wire import row_dict
from fctrain.evaluation.cases import Case, Scope
from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.grading import GradedAnswer
from fctrain.files import write_json_lines
from fctrain.verify.verdict import differs_only_in_wording

FailureFormat = Literal["rows", "pairs"]


def save_failures(evaluation: Evaluation, path: Path, failure_format: FailureFormat) -> list[str]:
    """Writes each distinct failure as an SFT row or a DPO pair, and returns the notes that the user must read.

    A row is the history up to the first wrong action, followed by the right one. A pair also has the wrong one.
    """
    ids_by_item: dict[Conversation | Preference, str] = {}
    left_out: Counter[str] = Counter()
    for result in (result for model in evaluation.models for result in model.results):
        for attempt in result.attempts:
            if not attempt.verdict or attempt.verdict.passed:
                continue
            pair = _corrected(result.case, attempt)
            if pair is None:
                left_out["have no known right action, such as a reference reply"] += 1
            elif failure_format == "rows":
                ids_by_item.setdefault(pair.sides()[0], result.id)
            elif differs_only_in_wording(pair) or attempt.answer.replies[-1].cut_off:
                left_out["were cut off or only reworded, and would make misleading pairs"] += 1
            else:
                ids_by_item.setdefault(pair, result.id)
    write_json_lines(path, ({"id": case_id} | row_dict(item) for item, case_id in ids_by_item.items()))

    notes = [f"{count} failure(s) are not in {path}, because they {reason}." for reason, count in left_out.items()]
    if ids_by_item:
        notes.append(
            f"{path} holds {len(ids_by_item)} corrected {failure_format}. Once you train on them, these cases are no "
            "longer a test: score the new model on others."
        )
    return notes


def _corrected(case: Case, attempt: GradedAnswer) -> Preference | None:
    """Returns a failed attempt as a pair of the right action and the wrong one, or None if the right one is unknown."""
    if case.task and (outcome := attempt.answer.outcome):
        return outcome.preference(case.task.tools[outcome.last_turn])
    has_right_action = bool(case.expected.calls or case.expected.content)
    if case.scope != Scope.TURN or not has_right_action or not attempt.answer.replies:
        return None
    [reply] = attempt.answer.replies
    wrong = Assistant(reply.text) if isinstance(reply.turn, Malformed) else reply.turn
    return Preference(Conversation(untrained(case.prompt.messages), case.prompt.tools), (case.expected,), (wrong,))
