"""Loads tasks, and checks each one by replaying its reference calls. Attempts are judged against that replay."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.data.formats.fields import invalid
from fctrain.data.records import is_wanted
from fctrain.data.rows import Problem
from fctrain.data.sources import RawRow, RowSource
from fctrain.errors import FctrainError, RowError
from fctrain.rollout.environment import Environment, EnvironmentFailure, Instance
from fctrain.rollout.judging import CallRecord
from fctrain.rollout.state import same_state, state_differences
from fctrain.rollout.task_sources import generated_source
from fctrain.rollout.tasks import Task, read_task
from fctrain.tools.failures import RAISED_TYPES, is_error_result, reported_error

FULL_REWARD = 1.0  # what `get_reward` must reach in a task that has no reference calls
MAX_UNWANTED_IN_A_ROW = 10_000  # after this many generated tasks that `where` rejects, none is expected to come


@dataclass(frozen=True, eq=False)
class CheckedTask:
    """A task, together with what its reference calls did on a new instance of the environment."""

    task: Task
    opening: Conversation  # the prompt of an attempt's first turn
    tools: tuple[tuple[ToolSpec, ...], ...]  # for each user turn
    initial_state: Any
    reference: tuple[tuple[CallRecord, ...], ...]  # for each user turn
    passing_reward: float | None  # None if the environment has no `get_reward`
    has_reference: bool  # false if the task lists no calls, though `get_reward` needs some: no solution is known
    results_vary: bool  # whether the two replays got different results or prompts, although their states agree
    row: RawRow = field(repr=False)  # the task as it was read

    def state_after(self, turns: int) -> Any:
        """Returns the state that the reference calls leave after this many user turns."""
        records = [record for turn in self.reference[:turns] for record in turn]
        return records[-1].state if records else self.initial_state

    @property
    def changes_state(self) -> bool:
        return not same_state(self.initial_state, self.state_after(len(self.reference)))


def load_tasks(
    sources: Sequence[RowSource],
    environment: Environment,
    *,
    where: Mapping[str, Any] | None = None,
    seed: int = 0,
    tool_timeout: float | None = None,
) -> tuple[list[CheckedTask], list[Problem]]:
    """Returns the sound tasks of the sources, and a problem that names each faulty one.

    `where` keeps only the tasks with the given values in their columns. `seed` varies generated training tasks.
    """
    tasks: dict[str, CheckedTask] = {}
    problems = []
    for source in sources:
        for row in _wanted_rows(source, environment, where or {}, seed):
            label = ""
            try:
                if not isinstance(row.value, dict):
                    raise row.value if isinstance(row.value, RowError) else invalid("a task", "must be an object")
                if (given_id := row.value.get("id")) and str(given_id).isprintable():
                    label = f"{given_id}: "
                task = read_task(row.value, default_id=f"{row.file}:{row.number}")
                if earlier := tasks.get(task.id):
                    place = f"{earlier.row.file}:{earlier.row.line or earlier.row.number}"
                    raise RowError("repeated_id", f"its id is also that of {place}")
                tasks[task.id] = _check_task(task, row, environment, tool_timeout)
            except RowError as error:
                problems.append(Problem(row.file, row.number, str(error.code), f"{label}{error}", row.line))
    return list(tasks.values()), problems


def task_warnings(tasks: Sequence[CheckedTask], max_result_chars: int | None) -> Iterator[str]:
    """Yields a warning for each doubtful thing that some of the tasks have in common, and names the first such task."""
    if tasks and all(task.passing_reward is None and task.state_after(len(task.reference)) is None for task in tasks):
        yield "The environment has neither `state` nor `get_reward`, so a wrong write cannot be seen."

    def has_unmarked_error(checked: CheckedTask) -> bool:
        return any(
            is_error_result(record.result) and index not in turn.failing_calls
            for turn, records in zip(checked.task.turns, checked.reference, strict=True)
            for index, record in enumerate(records)
        )

    def has_long_result(checked: CheckedTask) -> bool:
        longest = max((len(record.result) for records in checked.reference for record in records), default=0)
        return max_result_chars is not None and longest > max_result_chars

    doubts: dict[str, Callable[[CheckedTask], bool]] = {
        "have a reference call that returns an error. If that is intended, give it `fails: true`": has_unmarked_error,
        f"have a result of over {max_result_chars} characters, which the model is shown truncated": has_long_result,
        "give other results each time, so a run that trains on them cannot be resumed": lambda task: task.results_vary,
    }
    for doubt, applies in doubts.items():
        if doubtful := [checked.task.id for checked in tasks if applies(checked)]:
            yield f"{len(doubtful)} task(s), such as {doubtful[0]}, {doubt}."


def _wanted_rows(source: RowSource, environment: Environment, where: Mapping[str, Any], seed: int) -> Iterator[RawRow]:
    """Yields a source's rows that `where` keeps. Generated tasks are drawn until there are enough of them."""
    generated = generated_source(source)
    if generated and not generated.count:
        return
    wanted = unwanted_in_a_row = 0
    for row in environment.task_rows(source, seed):
        try:
            is_kept = not isinstance(row.value, dict) or is_wanted(row.value, where)
        except RowError as error:
            raise FctrainError(f"{row.file}:{row.line or row.number}: {error}.") from error
        if is_kept:
            wanted, unwanted_in_a_row = wanted + 1, 0
            yield row
        else:
            unwanted_in_a_row += 1
        if generated and (wanted == generated.count or unwanted_in_a_row == MAX_UNWANTED_IN_A_ROW):
            break
    if not wanted:
        condition = f" with the wanted {' and '.join(where)}" if where else ""
        raise FctrainError(f"{source} has no task{condition}.")


def _check_task(task: Task, row: RawRow, environment: Environment, tool_timeout: float | None) -> CheckedTask:
    """Replays the reference calls on two instances. Raises RowError if they fail, or leave two different states."""
    try:
        with ExitStack() as stack:
            # Both are open before either is used, so that any state which instances share shows as a difference.
            first, second = (stack.enter_context(closing(Instance(environment, task, tool_timeout))) for _ in range(2))
            initial_state = first.state
            reference = _replay(task, first)
            reward = first.reward()
            results_vary = _replay_again(task, first, second) != [
                record.result for turn in reference for record in turn
            ]
    except EnvironmentFailure as error:
        raise RowError("environment_error", str(error)) from error
    has_reference = reward is None or bool(task.calls) or reward >= FULL_REWARD
    if reward is not None and not task.calls:
        reward = FULL_REWARD
    elif reward is not None and reward <= 0:
        raise RowError("reference_fails", f"its reference calls earn a reward of only {reward:g}")
    opening = first.opening(task.turns[0].user)
    results_vary = results_vary or opening != second.opening(task.turns[0].user)
    return CheckedTask(task, opening, first.tools, initial_state, reference, reward, has_reference, results_vary, row)


def _replay(task: Task, instance: Instance) -> tuple[tuple[CallRecord, ...], ...]:
    """Makes each turn's reference calls, and raises RowError if one is invalid or its tool raises unexpectedly."""
    turns = []
    for number, turn in enumerate(task.turns):
        records = []
        for index, call in enumerate(turn.calls):
            records.append(instance.run(call))
            error = reported_error(records[-1].result)
            if error and not (error.type in RAISED_TYPES and index in turn.failing_calls):
                hint = ". If that is intended, give the call `fails: true`" if error.type in RAISED_TYPES else ""
                raise RowError("reference_fails", f"turns[{number}].calls[{index}] fails: {error.message}{hint}")
        turns.append(tuple(records))
    return tuple(turns)


def _replay_again(task: Task, replayed: Instance, fresh: Instance) -> list[str]:
    """Makes the reference calls on a second instance, and returns their results.

    Raises RowError if the first replay has changed that instance, or if the two end in different states. No model could
    then pass the task reliably.
    """
    if difference := next(state_differences(fresh.state, fresh.read_state()), None):
        cause = "Give each instance its own data in reset, and keep clocks out of `state`"
        raise RowError("not_repeatable", f"calls on one instance changed another's state: {difference}. {cause}")
    advice = "Keep clocks and random ids out of `state`, and let instances share nothing"
    try:
        turns = _replay(task, fresh)
    except RowError as error:
        raise RowError("not_repeatable", f"on a second instance, {error}. {advice}") from error
    if difference := next(state_differences(replayed.state, fresh.state), None):
        raise RowError("not_repeatable", f"two replays leave different states: {difference}. {advice}")
    return [record.result for turn in turns for record in turn]
