"""Loads tasks, and checks each one by replaying its reference calls. Attempts are judged against that replay."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.data.formats.fields import invalid
from fctrain.data.rows import Problem, is_wanted
from fctrain.data.sources import RawRow, RowSource
from fctrain.errors import FctrainError, RowError
from fctrain.rollout.environment import Environment, EnvironmentFailure, Instance
from fctrain.rollout.judging import CallRecord
from fctrain.rollout.state import same_state, state_differences
from fctrain.rollout.task_sources import generated_source
from fctrain.rollout.tasks import Task, read_task
from fctrain.tools.failures import RAISED_TYPES, reported_error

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
    row: RawRow = field(repr=False)  # the task as it was read

    def state_after(self, turns: int) -> Any:
        """Returns the state that the reference calls leave after this many user turns."""
        records = [record for turn in self.reference[:turns] for record in turn]
        return records[-1].state if records else self.initial_state

    @property
    def has_reference(self) -> bool:
        """False for a task that lists no calls and is judged by `get_reward`. No solution of it is known."""
        return self.passing_reward is None or bool(self.task.calls)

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
                label = f"{row.value['id']}: " if str(row.value.get("id") or "\n").isprintable() else ""
                task = read_task(row.value, default_id=f"{row.file}:{row.number}")
                if earlier := tasks.get(task.id):
                    place = f"{earlier.row.file}:{earlier.row.line or earlier.row.number}"
                    raise RowError("repeated_id", f"its id is also that of {place}")
                tasks[task.id] = _check_task(task, row, environment, tool_timeout)
            except RowError as error:
                problems.append(Problem(row.file, row.number, str(error.code), f"{label}{error}", row.line))
    return list(tasks.values()), problems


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
            _require_same_replay(task, first, second)
    except EnvironmentFailure as error:
        raise RowError("environment_error", str(error)) from error
    if reward is not None and not task.calls:
        reward = FULL_REWARD
    elif reward is not None and reward <= 0:
        raise RowError("reference_fails", f"its reference calls earn a reward of only {reward:g}")
    return CheckedTask(task, first.opening(task.turns[0].user), first.tools, initial_state, reference, reward, row)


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


def _require_same_replay(task: Task, replayed: Instance, fresh: Instance) -> None:
    """Raises RowError unless the reference calls do the same on a second instance. Otherwise no model could pass."""
    advice = "Keep clocks and random ids out of `state`, and let instances share nothing"
    try:
        _replay(task, fresh)
    except RowError as error:
        raise RowError("not_repeatable", f"on a second instance, {error}. {advice}") from error
    if difference := next(state_differences(replayed.state, fresh.state), None):
        raise RowError("not_repeatable", f"two replays leave different states: {difference}. {advice}")
