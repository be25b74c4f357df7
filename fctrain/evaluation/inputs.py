"""Loads what an evaluation's options name: the cases, the tools, the models and the files of predictions."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.console import log
from fctrain.data.formats.earlier import earlier_reading
from fctrain.data.rows import NO_VALUE, read_options
from fctrain.data.sources import RowSource
from fctrain.data.sources.tools import ToolSource, can_be_reloaded, load_toolbox
from fctrain.errors import FctrainError
from fctrain.evaluation.cases import Case
from fctrain.evaluation.evaluator import EvaluationSetup
from fctrain.evaluation.intents import read_intents
from fctrain.evaluation.models import ModelUnderTest, from_classifier, from_local_model, from_predictions, from_server
from fctrain.evaluation.options import EvalOptions
from fctrain.evaluation.outputs import OUTPUT_NAMES
from fctrain.evaluation.queries import EpisodeSettings, GenerationSettings
from fctrain.evaluation.readers.suite import expand_folders, read_suite, read_task_suite
from fctrain.evaluation.tasks import SimulatedUser, attempt_settings, notes_on_tasks, simulated_user
from fctrain.files import open_text, read_json_or_yaml
from fctrain.models.remote.tfserving import IntentClassifier
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import CLASSIFIER, ModelSpec, service_of, specs_named
from fctrain.runs.folder import RECORD
from fctrain.runs.record import read_record
from fctrain.tools.toolbox import Toolbox, source_digest
from fctrain.urls import host_of

TEST_CASE_THRESHOLD = 0.95  # the default threshold where there are test cases; other cases have none


def case_sources(options: EvalOptions) -> list[RowSource]:
    """Returns the files and in-memory rows to read cases from. A folder is replaced by the files of cases in it."""
    outputs = [options.out / name for name in OUTPUT_NAMES] if options.out else []
    outputs += [options.save_failures] if options.save_failures else []
    return expand_folders(options.cases, [*other_input_paths(options), *outputs], tasks=options.env is not None)


def other_input_paths(options: EvalOptions) -> list[Path]:
    """Returns the paths of an evaluation's inputs other than its cases: tools, environment, intents and so on.

    They are watched by --watch, and must not be read as cases if they lie in the cases' folder. Some may not exist,
    because these options also take values such as a module's name.
    """
    tools = options.tools if isinstance(options.tools, list | tuple) else [options.tools]
    environment_file = options.env.rpartition(":")[0] if isinstance(options.env, str) else None
    given = [*tools, environment_file, options.intents, options.labels, *options.predictions]
    return [Path(name) for name in given if name and isinstance(name, str | os.PathLike)]


def load_setup(options: EvalOptions) -> EvaluationSetup:
    """Reads the tools, cases and intents that the options name, and returns them with the sampling settings.

    No model is opened here, so that a typo in a file is reported before a long download.
    """
    tasks = attempt_settings(options)
    episodes = _episode_settings(options) if options.run_tools else None
    reading = read_options(
        tools=episodes.toolbox if episodes else options.tools,
        split=options.split,
        fields=options.fields,
        where=options.where,
        reasoning=options.reasoning,
        ignore_keys=options.ignore_keys,
        join=options.join,
    )
    reading = replace(reading, columns=options.by)
    if tasks:
        suite = read_task_suite(case_sources(options), reading, options.rules, tasks)
    else:
        # A run saved its held-out rows as it had read them, so they must not be joined or split again.
        with earlier_reading(_run_of_held_out(options) is not None):
            suite = read_suite(case_sources(options), reading, options.rules, episodes=options.run_tools)
    if options.on_error == "stop":
        suite.raise_for_problems()

    notes = []
    for problem in suite.problems:
        log.warning("Left out %s", problem)
    if suite.problems:
        notes.append(f"{len(suite.problems)} case(s) cannot be used, and are left out.")
    if suite.skipped:
        counts = ", ".join(f"{count} {reason}" for reason, count in suite.skipped.items())
        notes.append(f"Turns that are not cases: {counts}.")
    if not suite.cases:
        raise FctrainError(" ".join(["There is no case to score.", *notes]))
    if options.models and (limit := _held_out_max_new_tokens(options)):
        notes.append(
            f"These are a run's held-out cases, so replies are limited to {limit} tokens, as in that run. "
            "--max-new-tokens changes that."
        )

    cases = _matching_cases(suite.cases, options.only)
    for column in options.by:
        if all((column, NO_VALUE) in case.columns for case in cases):
            raise FctrainError(f"No case has a value under {column!r}, so scores cannot be broken down by it (--by).")
    if tasks:
        notes += notes_on_tasks(cases, options)
    if episodes and not episodes.reload:
        notes.append("These tools cannot be loaded afresh, so episodes share their state. An environment avoids that.")
    threshold = options.threshold
    if threshold is None and suite.has_test_cases:
        threshold = TEST_CASE_THRESHOLD
    return EvaluationSetup(
        cases=cases,
        generation=GenerationSettings(options.repeat, options.temperature, options.seed, episodes, tasks),
        intents={} if options.intents is None else read_intents(options.intents, cases),
        threshold=threshold,
        notes=notes,
    )


def load_models(options: EvalOptions) -> list[ModelUnderTest]:
    """Returns a `ModelUnderTest` for each `--model`, whether it is local, served or an intent classifier.

    A local model's files are downloaded and checked, but its weights are not loaded yet.
    """
    specs = _specs(options)[: len(options.models)]
    if options.repeat > 1 and not options.temperature and not all(spec.kind for spec in specs):
        log.warning("A local model gives the same greedy answer every time. --repeat needs a --temperature to vary it.")
    settings = _model_settings(options)
    models = []
    for name, spec in zip(_distinct_names(specs), specs, strict=True):
        if spec.kind == CLASSIFIER:
            labels, service = _read_labels(options.labels), service_of(spec, settings)
            classifier = IntentClassifier(service, labels, options.input_tensor, options.output_tensor)
            models.append(from_classifier(name, classifier, batch_size=options.batch_size, threads=options.concurrency))
        elif spec.kind:
            models.append(from_server(name, spec, settings, threads=options.concurrency))
        else:
            models.append(from_local_model(name, spec, settings, batch_size=options.batch_size))
    return models


def load_user(options: EvalOptions) -> SimulatedUser | None:
    """Returns the model that `--user` names, or None if the tasks' scripted turns are used."""
    if not options.user:
        return None
    # The flags for the model under test, such as its dialect and its reply length, do not describe this one.
    settings = ModelSettings(timeout=options.timeout, retries=options.retries, device=options.device)
    return simulated_user(_specs(options)[-1], settings, options.concurrency)


def _specs(options: EvalOptions) -> list[ModelSpec]:
    """Parses the names of the models under test, followed by that of the user's model if there is one."""
    names = [*options.models, options.user] if options.user else options.models
    return specs_named(
        names, options.base_url, options.temperature, extra_body=options.extra_body, extra_headers=options.extra_headers
    )


def _model_settings(options: EvalOptions) -> ModelSettings:
    return ModelSettings(
        max_new_tokens=options.max_new_tokens or _held_out_max_new_tokens(options) or ModelSettings().max_new_tokens,
        timeout=options.timeout,
        retries=options.retries,
        dialect=options.dialect,
        template_options=options.template_options,
        max_length=options.max_length,
        dtype=options.dtype,
        device=options.device,
        generation_tokens=options.generation_tokens,
    )


def load_predictions(options: EvalOptions) -> list[ModelUnderTest]:
    dialect = DIALECTS.get(options.dialect or QWEN.name)  # For `native`, each file's own text shows the notation.
    return [from_predictions(file, dialect, options.repeat) for file in dict.fromkeys(options.predictions)]


def _episode_settings(options: EvalOptions) -> EpisodeSettings:
    if options.tools is None:
        raise FctrainError("--run-tools needs --tools, with Python tools, MCP servers or an OpenAPI file.")
    toolbox = load_toolbox(options.tools)
    return EpisodeSettings(
        toolbox=toolbox,
        reload=_reloader(options.tools),
        toolbox_version=source_digest(toolbox),
        max_turns=options.max_turns,
        tool_timeout=options.tool_timeout,
        max_result_chars=options.max_result_chars,
    )


def _reloader(tools: ToolSource) -> Callable[[], Toolbox] | None:
    """Returns a function that loads the tools afresh, or None if they are objects or their file can run only once."""
    if not can_be_reloaded(tools):
        return None
    reload = partial(load_toolbox, tools, anew=True)
    try:
        reload()
    except FctrainError:
        return None
    return reload


def _held_out_max_new_tokens(options: EvalOptions) -> int | None:
    """Returns the reply length limit of the training run whose held_out/ folder the cases are all in.

    Returns None for other cases, or if the user gave a limit. With another limit than the run's, a reply that the run
    cut off could pass here, and the two accuracies would differ.
    """
    run = None if options.max_new_tokens else _run_of_held_out(options)
    return read_record(run).config.eval.max_new_tokens if run else None


def _run_of_held_out(options: EvalOptions) -> Path | None:
    """Returns the training run whose held_out/ folder the cases are all in, or None."""
    sources = case_sources(options)
    if not all(isinstance(source, str) for source in sources):
        return None
    folder, *other_folders = {Path(str(source)).expanduser().resolve().parent for source in sources}
    if other_folders or folder.name != "held_out" or not (folder.parent / RECORD).exists():
        return None
    return folder.parent


def _matching_cases(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    """Keeps the cases whose id or category matches one of the shell patterns. Without patterns, it keeps them all."""

    def matches(case: Case, pattern: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in (case.id, case.category))

    for pattern in patterns:
        if not any(matches(case, pattern) for case in cases):
            raise FctrainError(f"--only {pattern} matches no id or category. The first case is {cases[0].id}.")
    return [case for case in cases if not patterns or any(matches(case, pattern) for pattern in patterns)]


def _distinct_names(specs: Sequence[ModelSpec]) -> list[str]:
    """Returns a unique name for each model in the report. A repeated name gets `@HOST` of its server, or `(2)`."""
    names: list[str] = []
    for spec in specs:
        name = str(spec)
        if spec.url and any(str(other) == name and other.url != spec.url for other in specs):
            name = f"{name}@{host_of(spec.url)}"
        earlier = sum(other == name or other.startswith(f"{name} (") for other in names)
        names.append(f"{name} ({earlier + 1})" if earlier else name)
    return names


def _read_labels(given: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """Returns an intent classifier's labels, in the order of its output scores, or () if none were given.

    `given` is the labels themselves, a text such as "a,b,c", a JSON or YAML file, or a file with a label on each line.
    """
    if not given:
        return ()
    if isinstance(given, tuple):
        return given
    path = Path(given).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises if a list of labels is too long for a file name)
        if "," not in given:
            raise FctrainError(f"--labels {given} is neither a file nor several labels with commas between them.")
        return tuple(label.strip() for label in given.split(","))
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        with open_text(path) as file:
            return tuple(line.strip() for line in file if line.strip())
    labels = read_json_or_yaml(path)
    if not isinstance(labels, list):
        raise FctrainError(f"{path} must be a list of labels, in the order of the classifier's scores.")
    return tuple(map(str, labels))
