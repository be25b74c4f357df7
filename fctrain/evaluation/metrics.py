"""Computes a model's metrics from the verdicts on its cases, and compares two models case by case.

Rates run from 0 to 1, and a rate over no cases is None. Each class's `as_dict` returns its form in results.json.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from math import comb
from statistics import fmean
from typing import Any, TypeVar

from fctrain.evaluation.cases import Case, CaseKind, Scope
from fctrain.evaluation.diff import align_calls
from fctrain.evaluation.grading import UNREADABLE, CaseResult, GradedAnswer, matcher_of
from fctrain.statistics import percentile, sign_test, wilson_interval
from fctrain.tools.failures import RAISED_TYPES, reported_error
from fctrain.verify.verdict import Failure

NO_CALL = "(no call)"
SIGNIFICANCE_LEVEL = 0.05
_ROUNDING_MARGIN = 1e-9  # so that an accuracy equal to the threshold meets it
_SEVERAL_TURNS = (Scope.EPISODE, Scope.TASK)

CaseKey = TypeVar("CaseKey", bound=Hashable)


@dataclass(frozen=True)
class GroupScore:
    """The accuracy on a group of cases: the share that passed, leaving out any case whose request failed."""

    cases: int = 0
    passed: int = 0
    errors: int = 0  # cases with a failed request
    accuracy: float | None = None
    interval: tuple[float, float] | None = None  # 95%, by Wilson's method

    def as_dict(self) -> dict[str, Any]:
        return {
            "cases": self.cases,
            "passed": self.passed,
            "errors": self.errors,
            "accuracy": self.accuracy,
            "interval": list(self.interval) if self.interval else None,
        }


@dataclass(frozen=True)
class ConfusionCell:
    """One cell of a confusion matrix: how often a model chose the tool or intent `actual` for `expected`."""

    expected: str
    actual: str
    count: int


@dataclass(frozen=True)
class Latency:
    """The median and the 95th percentile of the seconds that a model took to answer a case."""

    median: float
    p95: float


@dataclass(frozen=True, kw_only=True)
class ModelMetrics(GroupScore):
    """One model's score on all its cases, with the breakdowns of that score and the result of every case."""

    name: str
    meets_threshold: bool
    pass_every_time: float | None  # the share of the answered cases that passed on every attempt
    pass_hat_k: dict[int, float] = field(repr=False)  # for each k, the chance that k attempts at a case all pass
    flaky: tuple[str, ...] = field(repr=False)  # the ids of the cases that passed on only some attempts
    decision_accuracy: float | None  # the accuracy on the call and decline cases alone
    missed_call_rate: float | None
    false_call_rate: float | None
    failures: dict[str, int]  # by kind of failure, the most common first
    free_text_only: int  # how many of the failures differ only in the wording of a free-text argument
    by_category: dict[str, GroupScore] = field(repr=False)
    by_tool: dict[str, GroupScore] = field(repr=False)
    by_kind: dict[str, GroupScore] = field(repr=False)  # by `CaseKind`; a kind without cases is left out
    by_column: dict[str, dict[str, GroupScore]] = field(repr=False)  # by the columns of `--by`, and then by value
    confusion: tuple[ConfusionCell, ...] = field(repr=False)
    latency: Latency | None
    tokens: int | None
    output_tokens: int | None
    turns: float | None  # the mean number of the model's turns in an episode or an attempt at a task
    tool_errors: dict[str, int] = field(repr=False)  # how often tools raised, by message, the most common first
    results: tuple[CaseResult, ...] = field(repr=False)

    @property
    def pass_rates(self) -> dict[str, float | None]:
        """The share of attempts that passed on each case, by the case's id. It is None if every request failed."""
        return {result.id: result.pass_rate for result in self.results}

    def as_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            **super().as_dict(),
            "meets_threshold": self.meets_threshold,
            "pass_every_time": self.pass_every_time,
            "pass_hat_k": {str(k): chance for k, chance in self.pass_hat_k.items()},
            "flaky": list(self.flaky),
            "decision_accuracy": self.decision_accuracy,
            "missed_call_rate": self.missed_call_rate,
            "false_call_rate": self.false_call_rate,
            "failures": dict(self.failures),
            "free_text_only": self.free_text_only,
            "by_category": {name: score.as_dict() for name, score in self.by_category.items()},
            "by_tool": {name: score.as_dict() for name, score in self.by_tool.items()},
            "by_kind": {name: score.as_dict() for name, score in self.by_kind.items()},
            "by_column": {
                column: {value: score.as_dict() for value, score in scores.items()}
                for column, scores in self.by_column.items()
            },
            "confusion": [asdict(cell) for cell in self.confusion],
            "latency": asdict(self.latency) if self.latency else None,
            "tokens": self.tokens,
            "output_tokens": self.output_tokens,
            "turns": self.turns,
            "tool_errors": dict(self.tool_errors),
            "results": [result.as_dict() for result in self.results],
        }


@dataclass(frozen=True)
class Comparison:
    """A paired comparison of a model with a baseline, on the cases that both answered."""

    baseline: str
    model: str
    cases: int
    difference: float | None  # the model's accuracy minus the baseline's
    p_value: float
    fixed: tuple[Hashable, ...] = field(repr=False)  # the cases on which the model does better
    broken: tuple[Hashable, ...] = field(repr=False)  # the cases on which it does worse

    @property
    def significant(self) -> bool:
        return self.p_value < SIGNIFICANCE_LEVEL

    def as_dict(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline,
            "model": self.model,
            "cases": self.cases,
            "difference": self.difference,
            "p_value": self.p_value,
            "significant": self.significant,
            "fixed": list(self.fixed),
            "broken": list(self.broken),
        }


def summarize(name: str, results: Sequence[CaseResult], threshold: float | None = None) -> ModelMetrics:
    """Returns the accuracy, failure counts and other metrics of the model called `name`, from its graded cases.

    `threshold` is the accuracy that it must reach, from 0 to 1, or None if any will do.
    """
    overall = score_of(results)
    answered = [result for result in results if result.verdicts]
    attempts = [(result.case, attempt) for result in answered for attempt in result.attempts if attempt.verdict]
    usages = [attempt.answer.usage for _, attempt in attempts]
    seconds = [usage.seconds for usage in usages if usage.seconds is not None]
    confusion = Counter(pair for case, attempt in attempts for pair in _expected_and_actual(case, attempt))

    # A classifier's answers, and cases that expect only an intent, involve no decision on whether to call.
    judged_on_calls = [result for result in answered if result.case.scope != Scope.INTENT and result.output is not None]
    calls = [result for result in judged_on_calls if result.case.kind == CaseKind.CALL]
    declines = [result for result in judged_on_calls if result.case.kind == CaseKind.DECLINE]
    tasks = [result for result in answered if result.case.task]
    return ModelMetrics(
        **vars(overall),
        name=name,
        meets_threshold=threshold is None or (overall.accuracy or 0) >= threshold - _ROUNDING_MARGIN,
        pass_every_time=_mean([result.pass_rate == 1 for result in answered]),
        pass_hat_k=_pass_hat_k(answered),
        flaky=tuple(result.id for result in answered if result.pass_rate not in (0, 1)),
        decision_accuracy=score_of(calls + declines).accuracy,
        missed_call_rate=_failure_rate(calls + tasks, Failure.MISSED_CALL),
        false_call_rate=_failure_rate(declines + tasks, Failure.FALSE_CALL),
        failures=dict(Counter(str(result.failure) for result in answered if result.failure).most_common()),
        free_text_only=sum(result.free_text_only for result in answered),
        by_category=_scores_by(results, lambda case: [case.category]),
        by_tool=_scores_by(results, expected_tools),
        by_kind=_scores_by(results, lambda case: [] if case.scope == Scope.INTENT else [str(case.kind)]),
        by_column=_scores_by_column(results),
        confusion=tuple(ConfusionCell(*pair, count) for pair, count in confusion.most_common()),
        latency=Latency(percentile(seconds, 0.5), percentile(seconds, 0.95)) if seconds else None,
        tokens=_total([usage.tokens for usage in usages]),
        output_tokens=_total([usage.output_tokens for usage in usages]),
        turns=_mean([len(attempt.answer.replies) for case, attempt in attempts if case.scope in _SEVERAL_TURNS]),
        tool_errors=_count_tool_errors(attempt for _, attempt in attempts),
        results=tuple(results),
    )


def score_of(results: Sequence[CaseResult]) -> GroupScore:
    """Returns the accuracy on some graded cases, from 0 to 1, with its 95% interval.

    A case with several attempts counts as the share of them that passed. A case with no answer is left out.
    """
    pass_rates = [result.pass_rate for result in results if result.pass_rate is not None]
    accuracy = _mean(pass_rates)
    return GroupScore(
        cases=len(results),
        passed=sum(result.passed for result in results),
        errors=sum(result.error is not None for result in results),
        accuracy=accuracy,
        interval=None if accuracy is None else wilson_interval(accuracy, len(pass_rates)),
    )


def compare_models(
    baseline: str, before: Mapping[CaseKey, float | None], model: str, after: Mapping[CaseKey, float | None]
) -> Comparison:
    """Tests whether a model differs from a baseline by more than noise, with a sign test on the cases that changed.

    `baseline` and `model` are their names. `before` (the baseline's) and `after` (the model's) map each case to whether
    it passed, or to its pass rate. A case that either lacks, or maps to None, is left out.
    """
    changes = {}
    for key, new in after.items():
        old = before.get(key)
        if old is not None and new is not None:
            changes[key] = new - old
    fixed = tuple(key for key, change in changes.items() if change > 0)
    broken = tuple(key for key, change in changes.items() if change < 0)
    return Comparison(
        baseline=baseline,
        model=model,
        cases=len(changes),
        difference=_mean(list(changes.values())),
        p_value=sign_test(len(fixed), len(broken)),
        fixed=fixed,
        broken=broken,
    )


def expected_tools(case: Case) -> list[str]:
    """Returns the names of the tools that a case expects, by which the report breaks accuracy down.

    A case that expects words gives `[NO_CALL]`. One that expects only an intent, or any call at all, gives [].
    """
    if case.scope in (Scope.INTENT, Scope.ANY_CALL):
        return []
    return list(dict.fromkeys(call.name for call in case.expected.calls)) or [NO_CALL]


def _scores_by(results: Sequence[CaseResult], groups_of: Callable[[Case], Iterable[str]]) -> dict[str, GroupScore]:
    groups = defaultdict(list)
    for result in results:
        for group in groups_of(result.case):
            groups[group].append(result)
    return {name: score_of(groups[name]) for name in sorted(groups)}


def _scores_by_column(results: Sequence[CaseResult]) -> dict[str, dict[str, GroupScore]]:
    def values_in(column: str) -> Callable[[Case], list[str]]:
        return lambda case: [value for key, value in case.columns if key == column]

    columns = dict.fromkeys(key for result in results for key, _ in result.case.columns)
    return {column: _scores_by(results, values_in(column)) for column in columns}


def _pass_hat_k(answered: Sequence[CaseResult]) -> dict[int, float]:
    """Returns pass^k: the mean of C(c, k) / C(n, k) over the cases, where c of a case's n attempts passed."""
    counts = [(result.passes, len(result.verdicts)) for result in answered]
    most_attempts = max((attempts for _, attempts in counts), default=0)
    return {
        k: fmean(comb(passes, k) / comb(attempts, k) for passes, attempts in counts if attempts >= k)
        for k in range(1, most_attempts + 1)
    }


def _count_tool_errors(attempts: Iterable[GradedAnswer]) -> dict[str, int]:
    errors = (reported_error(result) for attempt in attempts for result in attempt.answer.tool_results)
    return dict(Counter(error.message for error in errors if error and error.type in RAISED_TYPES).most_common())


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _total(counts: Sequence[int | None]) -> int | None:
    """Returns the sum of the counts, or None if there are none or any is None, since a partial total would mislead."""
    known = [count for count in counts if count is not None]
    return sum(known) if known and len(known) == len(counts) else None


def _failure_rate(results: Sequence[CaseResult], failure: Failure) -> float | None:
    attempts = (attempt for result in results for attempt in result.attempts if attempt.verdict)
    return _mean([attempt.decision_error == failure for attempt in attempts])


def _expected_and_actual(case: Case, attempt: GradedAnswer) -> list[tuple[str, str]]:
    """Returns the (expected, actual) pairs of tool names that one answer adds to the confusion matrix.

    For an intent classifier's answer, it is the one pair of intents.
    """
    if not attempt.answer.replies:
        return [(str(case.intent), str(attempt.intent))]
    if case.task or not expected_tools(case):
        return []
    failure = attempt.verdict.failure if attempt.verdict else None
    instead_of_a_call = f"({failure})" if failure in UNREADABLE else NO_CALL
    pairs = align_calls(attempt.calls, matcher_of(case, attempt.calls)) or [(None, None)]
    return [
        (NO_CALL if index is None else case.expected.calls[index].name, call.name if call else instead_of_a_call)
        for index, call in pairs
    ]
