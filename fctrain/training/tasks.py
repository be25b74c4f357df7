"""The tasks of a run that has an environment: their splits, and their reference solutions as training rows."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fctrain.chat.conversation import Conversation
from fctrain.config.settings import Config
from fctrain.console import log, tracked
from fctrain.data.rows import NO_VALUE, Problem, Row, column_values
from fctrain.data.sources import MemoryRows
from fctrain.data.splits import normalize_request
from fctrain.errors import FctrainError, RowError
from fctrain.rollout.attempt import AttemptSettings
from fctrain.rollout.environment import Environment
from fctrain.rollout.reference import CheckedTask, load_tasks, task_warnings
from fctrain.rollout.solution import warn_of_missing_replies
from fctrain.rollout.task_sources import GeneratedSource, generated_source
from fctrain.synth.kinds import validate_conversation
from fctrain.synth.solutions import reference_conversation
from fctrain.training.dialect import dialect_of


@dataclass(frozen=True)
class SolvedTask:
    """A checked task, and its reference solution as a row."""

    checked: CheckedTask
    row: Row[Conversation]  # only the opening, if the task has no known solution

    @property
    def family(self) -> str:
        """A key that is the same for the tasks that must stay in one split: those of one group, or else duplicates."""
        task = self.checked.task
        return self.row.group or repr((task.setup_json, [normalize_request(turn.user) for turn in task.turns]))


@dataclass
class TaskSplits:
    """The tasks of each split (train, mining, validation and test), and the problems of those that are left out."""

    by_split: dict[str, list[SolvedTask]] = field(default_factory=dict)
    faulty: list[Problem] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)  # sound tasks that repeat a held-out one, or teach nothing


def attempt_settings(environment: Environment, config: Config) -> AttemptSettings:
    """Returns the settings with which a run's model attempts tasks, in evaluation and in mining."""
    settings = config.environment
    return AttemptSettings(environment, settings.max_turns, settings.tool_timeout, settings.max_result_chars)


def load_task_splits(environment: Environment, config: Config, in_memory: Mapping[str, MemoryRows]) -> TaskSplits:
    """Reads or generates the run's tasks, checks them, and divides them so that no split repeats a held-out task.

    A class that generates its tasks gives new ones for each held-out split and for mining. Otherwise those are held
    out of `environment.tasks`. `in_memory` has the rows to use in place of the files at some paths.
    """
    settings, splits = config.environment, TaskSplits()

    def load(names: Sequence[str], failure_rate: float = 0.0) -> list[SolvedTask]:
        sources = [in_memory.get(name, name) for name in names]
        timeout = settings.tool_timeout
        tasks, problems = load_tasks(sources, environment, where=settings.where, seed=config.seed, tool_timeout=timeout)
        attempts = replace(attempt_settings(environment, config), failure_rate=failure_rate)
        solved, unsolved = _solve(tasks, attempts, config)
        splits.faulty += problems + unsolved
        return solved

    def without_held_out(tasks: list[SolvedTask]) -> list[SolvedTask]:
        taken = {task.family for held_out in splits.by_split.values() for task in held_out}
        message = "a held-out task is a duplicate of this one, or is in its group"
        splits.left_out += [task.row.problem("overlap", message) for task in tasks if task.family in taken]
        return [task for task in tasks if task.family not in taken]

    generated = generated_source(settings.tasks[0]) if len(settings.tasks) == 1 else None
    for source in filter(None, map(generated_source, settings.tasks)):
        if source.split != "train":
            raise FctrainError(f"environment.tasks={source} would train on held-out tasks. Write train:{source.count}.")
    mining_count = config.dpo.rounds * config.dpo.mining.max_prompts
    sources = [str(GeneratedSource("train", generated.count + mining_count))] if generated else settings.tasks
    train = load(sources, settings.failure_rate)
    total = generated.count if generated else len(train)

    for split, size in (("test", config.data.test_size), ("validation", config.data.validation_size)):
        count = size if isinstance(size, int) else round(size * total)
        if files := getattr(settings, split):
            tasks = load(files)
        elif generated:
            tasks = load([str(GeneratedSource(split, count))])
        elif count >= len(train) > 0 and isinstance(size, int):
            raise FctrainError(f"data.{split}_size={size} leaves none of the {total} tasks to train on.")
        else:
            train, tasks = _hold_out(train, count, f"{config.seed} {split}")
        splits.by_split[split] = without_held_out(tasks)
    train = without_held_out(train)

    if generated:
        train, mining = train[:total], train[total:]
    else:
        count = min(round(config.dpo.mining.share * len(train)), mining_count)
        train, mining = _hold_out(train, count, f"{config.seed} mining")
    # A task without a known solution gives no SFT row, but its attempts can still be paired by their rewards.
    mining += [task for task in train if not task.checked.has_reference]
    train = _trainable([task for task in train if task.checked.has_reference], config, splits)
    splits.by_split |= {"train": train, "mining": mining}
    warn_of_missing_replies(task.checked for task in train)
    all_tasks = [task.checked for tasks in splits.by_split.values() for task in tasks]
    for warning in task_warnings(all_tasks, settings.max_result_chars):
        log.warning("%s", warning)
    return splits


def _trainable(tasks: list[SolvedTask], config: Config, splits: TaskSplits) -> list[SolvedTask]:
    """Returns the tasks whose solutions pass the checks of any training row, and notes the others in `splits`."""
    trainable, dialect = [], dialect_of(config)
    for task in tasks:
        try:
            validate_conversation(task.row.item, dialect)
        except RowError as error:
            problems = splits.faulty if task.row.item.trained_turns() else splits.left_out
            problems.append(task.row.problem(error.code, f"{task.checked.task.id}: {error}"))
        else:
            trainable.append(task)
    return trainable


def _solve(
    tasks: Sequence[CheckedTask], attempts: AttemptSettings, config: Config
) -> tuple[list[SolvedTask], list[Problem]]:
    """Plays each task's reference solution. Returns those that pass, and a problem for each other."""
    solved, problems = [], []
    group_keys = [config.data.group_key] if config.data.group_key else []
    for checked in tracked("Solving tasks", tasks):
        raw = checked.row
        try:
            conversation = checked.opening
            if checked.has_reference:
                conversation = reference_conversation(checked, attempts, str(config.seed))
        except RowError as error:
            problems.append(Problem(raw.file, raw.number, str(error.code), str(error), raw.line))
        else:
            group = next((value for _, value in column_values(raw.value, group_keys) if value != NO_VALUE), None)
            solved.append(SolvedTask(checked, Row(raw.file, raw.number, conversation, group, raw.line)))
    return solved, problems


def _hold_out(tasks: list[SolvedTask], count: int, seed: str) -> tuple[list[SolvedTask], list[SolvedTask]]:
    """Returns the kept tasks, and about `count` held-out ones. Families stay whole, and one is always kept."""
    families: dict[str, list[SolvedTask]] = {}
    for task in tasks:
        families.setdefault(task.family, []).append(task)
    held: list[SolvedTask] = []
    for family in random.Random(seed).sample(sorted(families), len(families))[1:]:
        if len(held) < count:
            held += families[family]
    taken = {task.family for task in held}
    return [task for task in tasks if task.family not in taken], held
