"""An evaluation from start to end: ask each contender, grade its answers, and sum up."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.evaluation.answers import AnswerFile, Resume, open_answers
from fctrain.evaluation.cases import Case, Scope
from fctrain.evaluation.generation import answers_to
from fctrain.evaluation.grading import Outcome, grade
from fctrain.evaluation.intents import Intents
from fctrain.evaluation.models import ModelUnderTest
from fctrain.evaluation.queries import GenerationSettings, Query
from fctrain.evaluation.summary import Figures, comparison, model_figures
from fctrain.runs.record import RECORD
from fctrain.tools.toolbox import specs_of
from fctrain.verify.rules import Rules

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Plan:
    cases: Sequence[Case]
    contenders: Sequence[ModelUnderTest]
    asking: GenerationSettings
    intents: Intents
    threshold: float | None
    notes: Sequence[str] = ()  # what a reader of the results must know, such as cases left out


@dataclass(frozen=True)
class Evaluation:
    cases: Sequence[Case]
    outcomes: list[list[Outcome]]  # by model
    figures: Figures


def evaluate(plan: Plan, folder: Path, resume: Resume, *, keep_loaded: bool = False) -> Evaluation:
    notes = list(plan.notes)
    own_cases = [_cases_for(contender, plan, notes) for contender in plan.contenders]
    # All are opened first, so that none still holds an earlier run's answers when this one is interrupted.
    files = [
        open_answers(folder, c.name, f"{c.name} {c.identity}", resume) if c.identity else None for c in plan.contenders
    ]
    outcomes = []
    for contender, cases, file in zip(plan.contenders, own_cases, files, strict=True):
        outcomes.append(_outcomes(contender, cases, plan, file))
        notes += _notes_on(contender, outcomes[-1])
        if not keep_loaded:
            contender.rest()
    errors = [attempt.answer.error for own in outcomes for outcome in own for attempt in outcome.attempts]
    if any(error and error.retryable for error in errors):
        notes.append("The same command keeps these answers, and asks again only where a request failed.")
    else:
        for file in filter(None, files):
            file.finish()

    names = [contender.name for contender in plan.contenders]
    models = [model_figures(name, own, plan.threshold) for name, own in zip(names, outcomes, strict=True)]
    figures = {
        "format_version": FORMAT_VERSION,
        "ok": all(model["meets_threshold"] and not model["errors"] for model in models),
        "threshold": plan.threshold,
        "rules": sorted({str(case.rules) for case in plan.cases}),
        "repeat": plan.asking.repeat,
        "notes": list(dict.fromkeys(notes)),
        "comparisons": [comparison((names[0], names[n]), outcomes[0], outcomes[n]) for n in range(1, len(names))],
        "models": models,
    }
    return Evaluation(plan.cases, outcomes, figures)


def _outcomes(contender: ModelUnderTest, cases: Sequence[Case], plan: Plan, file: AnswerFile | None) -> list[Outcome]:
    attempts = range(plan.asking.repeat)
    answers = iter(answers_to([Query(case, n, plan.asking) for case in cases for n in attempts], contender, file))
    return [
        Outcome(case, tuple(grade(case, next(answers), contender.dialect, plan.intents) for _ in attempts))
        for case in cases
    ]


def _cases_for(contender: ModelUnderTest, plan: Plan, notes: list[str]) -> list[Case]:
    """The cases that it can answer. All that would stop it halfway is found here, before any request."""
    reasons = {case.id: _why_not(case, contender, plan) for case in plan.cases}
    cases = [case for case in plan.cases if not reasons[case.id]]
    for reason in dict.fromkeys(filter(None, reasons.values())):
        count = sum(found == reason for found in reasons.values())
        notes.append(f"{contender.name} is not scored on {count} case(s): {reason}.")
    if not cases:
        raise FctrainError(notes[-1])
    if contender.is_classifier:
        return cases
    if not plan.intents and any(case.intent for case in cases):
        notes.append("A chat model's intent is not checked without --intents, a map from tools to intents.")
    if contender.predicted is not None:
        if not contender.predicted & reasons.keys():
            raise FctrainError(
                f"No id in {contender.name} is a case's: it has {min(contender.predicted)!r}, and the first case is "
                f"{cases[0].id!r}. --list prints the cases."
            )
        if unknown := sorted(contender.predicted - reasons.keys()):
            notes.append(f"{len(unknown)} id(s) in {contender.name} are of no case here, such as {unknown[0]}.")
        return cases

    runnable = {tool.name for tool in specs_of(plan.asking.toolbox)} if plan.asking.toolbox else set()
    for case in cases:
        if not case.prompt.tools and (case.wanted or case.scope == Scope.INTENT):
            raise FctrainError(f"{case.id} lists no tools to offer {contender.name}. Give them as --tools.")
        if case.scope == Scope.EPISODE and not plan.asking.toolbox:
            raise FctrainError(f"{case.id} is an episode. Add --run-tools, which really runs the Python tools.")
        if case.scope == Scope.EPISODE and (missing := {call.name for call in case.expected.calls} - runnable):
            raise FctrainError(f"{case.id} must run {min(missing)}, which --tools does not define.")
    return cases


def _why_not(case: Case, contender: ModelUnderTest, plan: Plan) -> str | None:
    if contender.is_classifier:
        return None if case.intent else "a classifier needs expected_intent"
    if case.scope == Scope.INTENT and not plan.intents:
        return "they expect only an intent, which needs --intents"
    return "an episode needs a live model" if case.scope == Scope.EPISODE and contender.predicted is not None else None


def _notes_on(contender: ModelUnderTest, outcomes: Sequence[Outcome]) -> Iterator[str]:
    if cut := sum(any(r.cut_off for a in outcome.attempts for r in a.answer.replies) for outcome in outcomes):
        yield f"{contender.name} ran into --max-new-tokens on {cut} case(s)."
    if excused := sum(o.case.rules == Rules.BFCL and o.passed and bool(o.message) for o in outcomes):
        yield (
            f"{contender.name} passes {excused} case(s) with malformed or empty output, which BFCL takes for a "
            "refusal. Other rules fail them."
        )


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
