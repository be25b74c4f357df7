"""Runs an evaluation from its options to its reports: once, or for `--watch` again whenever an input file changes."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.evaluation.answers import Resume
from fctrain.evaluation.evaluator import Evaluation, EvaluationSetup, evaluate_models
from fctrain.evaluation.failures import save_failures
from fctrain.evaluation.inputs import (
    case_sources,
    load_models,
    load_predictions,
    load_setup,
    load_user,
    other_input_paths,
)
from fctrain.evaluation.models import ModelUnderTest
from fctrain.evaluation.options import EvalOptions
from fctrain.evaluation.outputs import ANSWERS, claim_output_folder, write_reports
from fctrain.evaluation.tasks import with_user

POLL_SECONDS = 0.3

Snapshot = list[tuple[Path, int, int]] | None  # each input file with its modification time and size


def evaluate_once(options: EvalOptions) -> Evaluation:
    """Loads the cases and models, scores them, and writes the reports if `options.out` is set."""
    _require_a_model(options)
    setup, predictions = load_setup(options), load_predictions(options)
    setup = with_user(setup, load_user(options))
    return _evaluate(options, setup, load_models(options) + predictions, options.resume, keep_loaded=False)


def require_answers(evaluation: Evaluation) -> None:
    """Raises if a model answered no case at all, which means that it could not be reached and has no score."""
    for model in evaluation.models:
        if model.accuracy is None:
            raise FctrainError(f"{model.name} answered no case: {model.results[0].error}")


def evaluate_on_changes(options: EvalOptions) -> Iterator[Evaluation]:
    """Yields an evaluation now, and another after each change to the input files.

    Local models stay loaded, and only the cases whose prompts changed are asked again. It ends only with an error that
    no edit can mend, such as a key that the server refuses.
    """
    _require_a_model(options)
    snapshot = _snapshot(options)
    setup, predictions = load_setup(options), load_predictions(options)
    models, user = load_models(options), load_user(options)
    yield _evaluate(options, with_user(setup, user), models + predictions, options.resume, keep_loaded=True)
    while True:
        log.info("Watching for changes. Ctrl-C ends it.")
        snapshot = _wait_for_change(options, snapshot)
        try:
            setup, predictions = with_user(load_setup(options), user), load_predictions(options)
            evaluation = _evaluate(options, setup, models + predictions, Resume.ALWAYS, keep_loaded=True)
        except (FctrainError, OSError) as error:
            if any(model.halted.is_set() for model in models):
                raise
            log.error("%s", error)  # a file may be half edited, so wait for the next change
        else:
            yield evaluation


def _require_a_model(options: EvalOptions) -> None:
    if not options.models and not options.predictions:
        raise FctrainError("Say what to score: --model M, or --predictions FILE.")


def _evaluate(
    options: EvalOptions, setup: EvaluationSetup, models: Sequence[ModelUnderTest], resume: Resume, *, keep_loaded: bool
) -> Evaluation:
    if options.save_failures and options.save_failures.resolve() in map(Path.resolve, _input_files(options)):
        raise FctrainError(f"The failures would overwrite {options.save_failures}. Choose another --save-failures.")
    if options.out:
        named_cases = [Path(source) for source in options.cases if isinstance(source, str)]
        with claim_output_folder(options.out, named_cases + other_input_paths(options)):
            evaluation = evaluate_models(setup, models, options.out / ANSWERS, resume, keep_loaded=keep_loaded)
            write_reports(evaluation, options.out)
    else:
        evaluation = evaluate_models(setup, models, keep_loaded=keep_loaded)
    if options.save_failures:
        notes = save_failures(evaluation, options.save_failures, options.failures_as)
        evaluation = replace(evaluation, notes=(*evaluation.notes, *notes))
    for note in evaluation.notes:
        log.warning("%s", note)
    return evaluation


def _wait_for_change(options: EvalOptions, before: Snapshot) -> Snapshot:
    """Waits until the input files' times or sizes differ from `before` and have settled, and returns the new ones.

    Polling works on network drives too, and notices a change that was made during the last evaluation.
    """
    previous = before
    while True:
        current = _snapshot(options)
        if current != before and current == previous:
            return current
        previous = current
        time.sleep(POLL_SECONDS)


def _input_files(options: EvalOptions) -> list[Path]:
    """Returns the paths of all that an evaluation reads, with each folder of cases replaced by its files."""
    case_files = [Path(source) for source in case_sources(options) if isinstance(source, str)]
    return [path.expanduser() for path in case_files + other_input_paths(options)]


def _snapshot(options: EvalOptions) -> Snapshot:
    try:
        stats = {path: path.stat() for path in _input_files(options) if path.is_file()}
    except (FctrainError, FileNotFoundError):  # an editor is in the middle of replacing a file
        return None
    return [(path, stat.st_mtime_ns, stat.st_size) for path, stat in stats.items()]
