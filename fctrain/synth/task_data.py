"""`data synth --env`: makes one training conversation from each of an environment's tasks."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fctrain.chat.model import ChatModel
from fctrain.console import log
from fctrain.data.sources import RowSource
from fctrain.errors import FctrainError
from fctrain.rollout.attempt import AttemptSettings
from fctrain.rollout.environment import Environment
from fctrain.rollout.reference import CheckedTask, load_tasks, task_warnings
from fctrain.rollout.solution import warn_of_missing_replies
from fctrain.synth.attempts import GeneratedRows, SynthesisSettings, generate_from_tasks
from fctrain.synth.journal import Journal
from fctrain.synth.solutions import played_conversation, reference_conversation

PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class TaskSynthesis:
    """Checked tasks, and the settings with which they are turned into conversations."""

    tasks: Sequence[CheckedTask]
    attempts: AttemptSettings
    settings: SynthesisSettings

    @staticmethod
    def load(
        environment: Environment,
        sources: Sequence[RowSource],
        where: Mapping[str, Any] | None,
        failure_rate: float,
        settings: SynthesisSettings,
    ) -> "TaskSynthesis":
        """Loads and checks the tasks, and raises an error that names the faulty ones if there are any."""
        environment.require_trainable()
        if not isinstance(failure_rate, int | float) or not 0 <= failure_rate <= 1:
            raise FctrainError(f"failure_rate must be a probability from 0 to 1, not {failure_rate!r}.")
        attempts = AttemptSettings(environment, failure_rate=failure_rate)
        tasks, problems = load_tasks(
            sources, environment, where=where, seed=settings.seed, tool_timeout=attempts.tool_timeout
        )
        if problems:
            listed = "".join(f"\n  {problem}" for problem in problems[:PROBLEMS_SHOWN])
            raise FctrainError(f"{len(problems)} task(s) cannot be used:{listed}")
        for warning in task_warnings(tasks, attempts.max_result_chars):
            log.warning("%s", warning)
        return TaskSynthesis(tasks, attempts, settings)

    def from_reference(self) -> GeneratedRows:
        warn_of_missing_replies(self.tasks)
        solve = partial(reference_conversation, settings=self.attempts, seed=str(self.settings.seed))
        return generate_from_tasks(self.tasks, solve, self.settings.dialect)

    def from_teacher(self, teacher: ChatModel, journal: Journal | None, concurrency: int) -> GeneratedRows:
        solve = partial(played_conversation, model=teacher, settings=self.attempts, seed=str(self.settings.seed))
        return generate_from_tasks(self.tasks, solve, self.settings.dialect, journal=journal, concurrency=concurrency)

    def journal_settings(self, teacher_name: str) -> dict[str, Any]:
        """Returns what must be the same for a teacher's saved attempts to be reused."""
        return {
            "seed": self.settings.seed,
            "dialect": self.settings.dialect.name,
            "teacher": teacher_name,
            "environment": self.attempts.version,
            "tasks": hashlib.sha256(repr([checked.task for checked in self.tasks]).encode()).hexdigest(),
        }
