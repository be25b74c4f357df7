"""Evaluates several models on the same cases: generates each one's answers, grades them, and compares the models."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.evaluation.answers import AnswerFile, Resume, digest, open_answers
from fctrain.evaluation.cases import Case, Scope
from fctrain.evaluation.generation import generate_answers
from fctrain.evaluation.grading import grade_answers
from fctrain.evaluation.intents import Intents
from fctrain.evaluation.metrics import Comparison, ModelMetrics, compare_models, summarize
from fctrain.evaluation.models import ModelUnderTest
from fctrain.evaluation.queries import EpisodeSettings, GenerationSettings, queries_for
from fctrain.tools.toolbox import specs_of
from fctrain.verify.rules import Rules

FORMAT_VERSION = 1  # of results.json
ERRORS_SHOWN = 3


@dataclass(frozen=True)
class EvaluationSetup:
    """The part of an evaluation that all its models share: the cases, how to sample, and the accuracy to reach."""

    cases: Sequence[Case]
    generation: GenerationSettings = field(default_factory=GenerationSettings)
    intents: Intents = field(default_factory=dict)
    threshold: float | None = None
    notes: Sequence[str] = ()  # what a reader of the results must know, such as that cases were left out


@dataclass(frozen=True)
class Evaluation:
    """The result of scoring one or more models on the same cases.

    `models` holds each model's metrics, such as `models[0].accuracy`, and `comparisons` says whether their differences
    are more than noise. `notes` are warnings about the figures. `as_dict()` gives the JSON of `fctrain eval --json`.
    """

    cases: Sequence[Case] = field(repr=False)
    models: Sequence[ModelMetrics]
    comparisons: Sequence[Comparison] = ()
    threshold: float | None = None
    repeat: int = 1
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        """Whether no request failed and every model reached the accuracy `threshold`. `fctrain eval` then exits 0."""
        return all(model.meets_threshold and not model.errors for model in self.models)

    @property
    def rules(self) -> list[str]:
        """The names of the rules for comparing arguments that the cases were judged by: strict, lenient or bfcl."""
        return sorted({str(case.rules) for case in self.cases})

    def as_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "threshold": self.threshold,
            "rules": self.rules,
            "repeat": self.repeat,
            "notes": list(self.notes),
            "comparisons": [comparison.as_dict() for comparison in self.comparisons],
            "models": [model.as_dict() for model in self.models],
        }


def evaluate_models(
    setup: EvaluationSetup,
    models: Sequence[ModelUnderTest],
    answers_folder: Path | None = None,
    resume: Resume = Resume.UNFINISHED,
    *,
    keep_loaded: bool = False,
) -> Evaluation:
    """Generates and grades each model's answers to the cases, and compares each model with the first, case by case.

    Answers are saved in `answers_folder`, if there is one, and `resume` says when those saved earlier are reused. Each
    model's weights are freed once it has answered, unless `keep_loaded` is set, as it is for `fctrain eval --watch`.
    """
    notes = list(setup.notes)
    cases_by_model = []
    for model in models:
        cases, notes_on_cases = _cases_for(model, setup)
        cases_by_model.append(cases)
        notes += notes_on_cases
    # Every file is opened now, so that an interruption leaves none that still holds an earlier evaluation's answers.
    files = [_answer_file(model, answers_folder, resume) for model in models]

    metrics, can_retry = [], False
    for model, cases, file in zip(models, cases_by_model, files, strict=True):
        answers = generate_answers(queries_for(cases, setup.generation), model, file)
        if not keep_loaded:
            model.unload()
        results = grade_answers(cases, answers, model.dialect, setup.intents)
        metrics.append(summarize(model.name, results, setup.threshold))
        notes += _notes_on_results(metrics[-1])
        notes += [f"{model.name} {note}" for note in model.notes]
        can_retry |= any(answer.error.retryable for answer in answers if answer.error)

    if not can_retry:
        for file in filter(None, files):
            file.mark_finished()
    elif answers_folder:
        notes.append("The same command keeps these answers, and asks again only where a request failed.")

    first, *others = metrics
    return Evaluation(
        cases=tuple(setup.cases),
        models=tuple(metrics),
        comparisons=tuple(
            compare_models(first.name, first.pass_rates, other.name, other.pass_rates) for other in others
        ),
        threshold=setup.threshold,
        repeat=setup.generation.repeat,
        notes=tuple(dict.fromkeys(notes)),
    )


def _answer_file(model: ModelUnderTest, folder: Path | None, resume: Resume) -> AnswerFile | None:
    if not folder or not model.fingerprint:
        return None
    stem = digest(f"{model.name} {model.fingerprint}")
    return open_answers(folder / f"{stem}.jsonl", model.name, resume)


def _cases_for(model: ModelUnderTest, setup: EvaluationSetup) -> tuple[list[Case], list[str]]:
    """Returns the cases that this model can be scored on, and warnings for the user about any others.

    A chat model, for example, cannot be scored on a case that expects only an intent label unless --intents is given.
    It raises for a mistake that would stop the evaluation halfway, so that this is known before the first request.
    """
    cases = []
    skipped: Counter[str] = Counter()
    for case in setup.cases:
        if reason := _reason_to_skip(case, model, setup.intents):
            skipped[reason] += 1
        else:
            cases.append(case)
    notes = [f"{model.name} is not scored on {count} case(s): {reason}." for reason, count in skipped.items()]
    if not cases:
        raise FctrainError(notes[-1])
    if model.is_classifier:
        return cases, notes

    if not setup.intents and any(case.intent for case in cases):
        notes.append("A chat model's intent is not checked without --intents, a map from tools to intents.")
    if model.predicted_ids is None:
        _check_tools(cases, model.name, setup.generation.episodes)
        return cases, notes

    case_ids = {case.id for case in setup.cases}
    if not model.predicted_ids & case_ids:
        raise FctrainError(
            f"No id in {model.name} is a case's: it has {min(model.predicted_ids)!r}, and the first case is "
            f"{cases[0].id!r}. --list prints the cases."
        )
    if unknown := sorted(model.predicted_ids - case_ids):
        notes.append(f"{len(unknown)} id(s) in {model.name} are of no case here, such as {unknown[0]}.")
    return cases, notes


def _reason_to_skip(case: Case, model: ModelUnderTest, intents: Intents) -> str | None:
    if model.is_classifier:
        return None if case.intent else "a classifier needs expected_intent"
    if case.scope == Scope.INTENT and not intents:
        return "they expect only an intent, which needs --intents"
    if case.scope in (Scope.EPISODE, Scope.TASK) and model.predicted_ids is not None:
        return f"{'a task' if case.task else 'an episode'} needs a live model"
    return None


def _check_tools(cases: Sequence[Case], model_name: str, episodes: EpisodeSettings | None) -> None:
    """Raises if a case expects a call but lists no tools, or is an episode whose tools have no Python code to run."""
    runnable = {tool.name for tool in specs_of(episodes.toolbox)} if episodes else set()
    for case in cases:
        if not case.prompt.tools and (case.expected_calls or case.scope == Scope.INTENT):
            raise FctrainError(f"{case.id} lists no tools to offer {model_name}. Give them as --tools.")
        if case.scope != Scope.EPISODE:
            continue
        if not episodes:
            raise FctrainError(f"{case.id} is an episode. Add --run-tools, which really runs the tools.")
        if missing := {call.name for call in case.expected.calls} - runnable:
            raise FctrainError(f"{case.id} must run {min(missing)}, which --tools does not define.")


def _notes_on_results(metrics: ModelMetrics) -> Iterator[str]:
    model_name, results = metrics.name, metrics.results
    if errors := metrics.tool_errors:
        examples = "; ".join(f"{count} × {message[:200]!r}" for message, count in list(errors.items())[:ERRORS_SHOWN])
        yield f"Tools raised {sum(errors.values())} exception(s) for {model_name}, which it saw as results: {examples}."
    cut_off = sum(
        any(reply.cut_off for attempt in result.attempts for reply in attempt.answer.replies) for result in results
    )
    if cut_off:
        yield f"{model_name} ran into --max-new-tokens on {cut_off} case(s)."
    # Under BFCL's rules, a verdict that passes has a message only if the output was malformed or empty.
    excused = [result for result in results if result.case.rules == Rules.BFCL and result.passed and result.message]
    if excused:
        yield (
            f"{model_name} passes {len(excused)} case(s) with malformed or empty output, which BFCL takes for a "
            "refusal. Other rules fail them."
        )
