"""What `fctrain eval` does with its flags: one evaluation, or one after each change to the cases."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from filelock import FileLock, Timeout

from fctrain.chat.wire import row_dict
from fctrain.cli.lineup import models_of, predictions_of
from fctrain.cli.options import reading_of
from fctrain.cli.output import print_json
from fctrain.cli.scoreboard import print_scoreboard
from fctrain.console import log
from fctrain.data.sources.tools import load_toolbox
from fctrain.errors import FctrainError
from fctrain.evaluation.answers import Resume
from fctrain.evaluation.cases import Case
from fctrain.evaluation.evaluator import Evaluation, EvaluationSetup, evaluate_models
from fctrain.evaluation.intents import read_intents
from fctrain.evaluation.models import ModelUnderTest
from fctrain.evaluation.queries import EpisodeSettings, GenerationSettings
from fctrain.evaluation.readers.suite import case_files, read_suite
from fctrain.evaluation.report.html import report_html
from fctrain.evaluation.report.junit import junit_xml
from fctrain.files import write_json, write_text
from fctrain.runs.record import RECORD
from fctrain.tools.toolbox import source_digest, specs_of
from fctrain.verify.rules import Rules

TEST_CASE_THRESHOLD = 0.95
SECONDS_BETWEEN_LOOKS = 0.3
OUTPUTS = ("results.json", "junit.xml", "report.html", "answers")


def list_cases(options: Namespace) -> int:
    for case in _plan(options).cases:
        print_json({"id": case.id, **row_dict(case.prompt)})
    return 0


def once(options: Namespace) -> int:
    figures = _evaluate(options, partial(models_of, options), Resume(options.resume)).as_dict()
    if silent := next((model for model in figures["models"] if model["accuracy"] is None), None):
        raise FctrainError(f"{silent['name']} answered no case: {silent['results'][0]['error']}")
    return int(not figures["ok"])


def watch(options: Namespace) -> int:
    """Looking at the files' times works on network drives too, and misses no change made during an evaluation."""
    models, resume = cache(partial(models_of, options)), Resume(options.resume)
    seen = _stamps(options)
    _evaluate(options, models, resume)
    while True:
        log.info("Watching for changes. Ctrl-C ends it.")
        seen = _next_change(options, seen)
        try:
            _evaluate(options, models, Resume.ALWAYS)
        except (FctrainError, OSError) as error:  # a file may be half edited
            log.error("%s", error)
            if any(model.halted.is_set() for model in models()):
                return 2


def _next_change(options: Namespace, seen: object) -> object:
    """It returns once the files are at rest again."""
    last = seen
    while (now := _stamps(options)) == seen or now != last:
        last = now
        time.sleep(SECONDS_BETWEEN_LOOKS)
    return now


def _stamps(options: Namespace) -> object:
    try:
        paths = [path.expanduser() for path in (*map(Path, _case_files(options)), *_other_inputs(options))]
        return [(path, (stat := path.stat()).st_mtime_ns, stat.st_size) for path in paths if path.is_file()]
    except (FctrainError, FileNotFoundError):  # an editor is replacing a file
        return None


def _other_inputs(options: Namespace) -> list[Path]:
    return [Path(name) for name in (options.tools, options.intents, options.labels, *options.predictions) if name]


def _case_files(options: Namespace) -> list[str]:
    return case_files(options.cases, [*_other_inputs(options), *(options.out / name for name in OUTPUTS)])


def _evaluate(options: Namespace, models: Callable[[], list[ModelUnderTest]], resume: Resume) -> Evaluation:
    # The files are read first, so that a typo in one need not wait for a model's download.
    plan, predictions = _plan(options), predictions_of(options)
    lineup = models() + predictions
    results, junit, report, answers = (options.out / name for name in OUTPUTS)
    for name in map(str, (*options.cases, *_other_inputs(options))):
        if Path(name).expanduser().resolve() == results.resolve():
            raise FctrainError(f"The results would overwrite {name}. Choose another --out.")
    with locked(options.out):
        for stale in (results, junit, report):  # or CI would show the last run's, if this one stops
            stale.unlink(missing_ok=True)
        evaluation = evaluate_models(plan, lineup, answers, resume, keep_loaded=options.watch)
        write_json(results, evaluation.as_dict())
        write_text(junit, junit_xml(evaluation))
        write_text(report, report_html(evaluation))
    for note in evaluation.notes:
        log.warning("%s", note)
    if options.json:
        print_json(evaluation.as_dict())
        log.info("Report: %s", report)
    else:
        print_scoreboard(evaluation, report)
    return evaluation


def _plan(options: Namespace) -> EvaluationSetup:
    if options.run_tools and not options.tools:
        raise FctrainError("--run-tools needs --tools, a Python file or module of @tool functions.")
    toolbox = load_toolbox(options.tools) if options.run_tools else None
    reading = reading_of(options, specs_of(toolbox) if toolbox else ())
    rules = Rules(options.rules) if options.rules else None
    suite = read_suite(_case_files(options), reading, rules, episodes=options.run_tools)
    if options.on_error == "stop":
        suite.refuse_problems()
    for problem in suite.problems:
        log.warning("Left out %s", problem)
    notes = [f"{len(suite.problems)} case(s) cannot be used, and are left out."] * bool(suite.problems)
    if suite.skipped:
        notes.append(f"Turns that are not cases: {', '.join(f'{n} {why}' for why, n in suite.skipped.items())}.")
    if not suite.cases:
        raise FctrainError(" ".join(["There is no case to score.", *notes]))

    cases = _picked(suite.cases, options.only)
    version = source_digest(toolbox) if toolbox else ""
    limits = options.max_turns, options.tool_timeout, options.max_result_chars
    asking = GenerationSettings(
        options.repeat,
        options.temperature,
        options.seed,
        EpisodeSettings(toolbox, version, *limits) if toolbox else None,
    )
    intents = read_intents(options.intents.expanduser(), cases) if options.intents else {}
    default = TEST_CASE_THRESHOLD if suite.has_test_cases else None
    return EvaluationSetup(cases, asking, intents, default if options.threshold is None else options.threshold, notes)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A second evaluation in the same folder waits its turn."""
    if (folder / RECORD).exists():
        raise FctrainError(f"{folder} is a training run, and has a report of its own. Choose another --out.")
    if folder.exists() and not folder.is_dir():
        raise FctrainError(f"{folder} is a file. --out takes a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".eval.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another evaluation that is using %s.", folder)
        held = lock.acquire()
    with held:
        yield


def _picked(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    def matches(case: Case, pattern: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in (case.id, case.category))

    if unused := [pattern for pattern in patterns if not any(matches(case, pattern) for case in cases)]:
        raise FctrainError(f"--only {unused[0]} matches no id or category. The first case is {cases[0].id}.")
    return [case for case in cases if not patterns or any(matches(case, pattern) for pattern in patterns)]
