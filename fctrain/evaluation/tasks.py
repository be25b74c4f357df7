"""Sets an evaluation up to play tasks: the environment, the model that plays the user, and warnings about both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fctrain.chat.model import ChatModel
from fctrain.errors import FctrainError
from fctrain.evaluation.cases import Case
from fctrain.evaluation.evaluator import EvaluationSetup
from fctrain.evaluation.options import EvalOptions
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, find_local, open_chat_model
from fctrain.rollout.attempt import AttemptSettings
from fctrain.rollout.loading import load_environment
from fctrain.rollout.loop import ConcurrentModel
from fctrain.rollout.reference import task_warnings


@dataclass(frozen=True)
class SimulatedUser:
    """The model that plays the user, and a text that identifies it in the keys of saved answers."""

    model: ChatModel
    version: str


def attempt_settings(options: EvalOptions) -> AttemptSettings | None:
    """Loads the environment that `--env` names, or returns None if there is none."""
    if options.env is None:
        if options.user:
            raise FctrainError("--user plays the user of an environment's tasks, so it needs --env.")
        return None
    for flag, is_given in {
        "--tools": options.tools,
        "--run-tools": options.run_tools,
        "--field": options.fields,
    }.items():
        if is_given:
            raise FctrainError(
                f"{flag} does not go with --env. An environment has its own tools, and always runs them."
            )
    environment = load_environment(options.env)
    return AttemptSettings(environment, options.max_turns, options.tool_timeout, options.max_result_chars)


def simulated_user(spec: ModelSpec, settings: ModelSettings, threads: int) -> SimulatedUser:
    if spec.kind:
        version = spec.extras.label(f"{spec} {spec.url}")
        return SimulatedUser(ConcurrentModel(open_chat_model(spec, settings), threads), version)
    saved = find_local(spec, settings)
    return SimulatedUser(saved.load(), saved.fingerprint())


def with_user(setup: EvaluationSetup, user: SimulatedUser | None) -> EvaluationSetup:
    """Returns the setup with a model in the user's part. Without one, the setup is returned as it is."""
    if not user or not setup.generation.tasks:
        return setup
    tasks = replace(setup.generation.tasks, user=user.model, user_version=user.version)
    return replace(setup, generation=replace(setup.generation, tasks=tasks))


def notes_on_tasks(cases: Sequence[Case], options: EvalOptions) -> Iterator[str]:
    """Yields a warning for each way in which these tasks may be easier or harder than their author thinks."""
    tasks = [case.task for case in cases if case.task]
    yield from task_warnings(tasks, options.max_result_chars)
    if options.user:
        read_only = [checked.task for checked in tasks if checked.passing_reward is None and not checked.changes_state]
        if idle := sum(not any(turn.calls and turn.assertions.says for turn in task.turns) for task in read_only):
            yield f"{idle} task(s) change no state and look nothing up, so with --user an idle model passes them."
