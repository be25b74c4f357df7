"""Turns an environment's tasks into cases, so that the evaluator scores them like any others."""

from collections.abc import Sequence

from fctrain.chat.conversation import Assistant
from fctrain.data.rows import column_values
from fctrain.data.structure import Structure
from fctrain.evaluation.cases import Case, Scope
from fctrain.rollout.reference import CheckedTask

DEFAULT_CATEGORY = "tasks"


def case_of_task(checked: CheckedTask, columns: Sequence[str] = ()) -> Case:
    """Returns the case in which a model plays the whole task. `columns` name the keys that scores are grouped by."""
    task = checked.task
    return Case(
        id=task.id,
        stage=_structure_of(checked),
        prompt=checked.opening,
        expected=Assistant("", task.calls),
        category=task.category or DEFAULT_CATEGORY,
        scope=Scope.TASK,
        task=checked,
        columns=column_values(checked.row.value, columns),
    )


def _structure_of(checked: CheckedTask) -> Structure:
    turns = checked.task.turns
    if any(len(turn.calls) > 1 for turn in turns):
        return Structure.MULTI_STEP
    return Structure.MULTI_TURN if len(turns) > 1 else Structure.SINGLE_TURN
