"""Builds report.html, a single file that needs no network.

The metrics are rendered here. The cases are embedded as JSON, and the page's script lists and filters them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Assistant, Message, System, ToolResult, User
from fctrain.evaluation.cases import Case, CaseKind, Scope
from fctrain.evaluation.diff import DiffRow, call_diffs
from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.grading import CaseResult, GradedAnswer, matcher_of
from fctrain.evaluation.metrics import ConfusionCell, GroupScore, ModelMetrics, expected_tools
from fctrain.evaluation.report.formatting import comparison_sentence, conclusion, metric_rows
from fctrain.evaluation.report.page import own_script, render
from fctrain.rollout.outcome import AttemptOutcome
from fctrain.rollout.tasks import Task

TEMPLATE = "evaluation/report/report.html.jinja"
GROUPS_SHOWN = 12  # categories or tools in a breakdown
CONFUSED_SHOWN = 12  # tools in a confusion matrix
MODELS_SIDE_BY_SIDE = 3  # with more models than this, breakdowns are tables and the list of cases is compact

_ROLES = {System: "system", User: "user", Assistant: "assistant", ToolResult: "tool"}
_KIND_LABELS = {
    CaseKind.CALL: "Calls",
    CaseKind.DECLINE: "Declines",
    CaseKind.REPLY: "Replies after a result",
    CaseKind.TASK: "Tasks",
}


@dataclass(frozen=True)
class Breakdown:
    """One chart of the report: every model's accuracy for each kind of case, each category, or each expected tool."""

    key: str  # "kind", "category", "tool" or "column:NAME", which also names a filter of the list of cases
    rows: dict[str, list[GroupScore]]  # each group that is shown, with a score for each model
    group_count: int  # including the groups that are not shown


@dataclass(frozen=True)
class ConfusionMatrix:
    columns: list[str]
    rows: dict[str, list[int]]


def report_html(
    evaluation: Evaluation,
    *,
    headline: str | None = None,
    focus: str | None = None,
    remarks: Mapping[str, str] | None = None,
    template: str = TEMPLATE,
    **template_values: Any,
) -> str:
    """Returns the text of report.html for an evaluation. A training run's report uses the optional arguments.

    `headline` replaces the one-line result at the top. `focus` names the model whose cases are shown first. `remarks`
    maps a model's name to a few words to show beside it, such as "final". `template` names a Jinja template that
    extends the default one to fill its blocks `intro`, `sections`, `extra_style` and `results_file`. It is given
    `template_values`.
    """
    models = evaluation.models
    names = [model.name for model in models]
    focus_index = None if focus is None else names.index(focus)
    many_models = len(models) > MODELS_SIDE_BY_SIDE
    breakdowns = [
        _breakdown("kind", [_by_kind_label(model) for model in models]),
        _breakdown("category", [model.by_category for model in models]),
        _breakdown("tool", [model.by_tool for model in models]),
    ]
    columns = list(dict.fromkeys(column for model in models for column in model.by_column))
    for column in columns:
        breakdowns.append(_breakdown(f"column:{column}", [model.by_column.get(column, {}) for model in models]))
    return render(
        template,
        evaluation=evaluation,
        models=models,
        headline=headline or conclusion(evaluation),
        focus=focus_index,
        remarks=remarks or {},
        many_models=many_models,
        columns=columns,
        are_tasks=any(case.task for case in evaluation.cases),
        comparisons=[(comparison, comparison_sentence(comparison)) for comparison in evaluation.comparisons],
        metric_rows=metric_rows(evaluation),
        breakdowns=[breakdown for breakdown in breakdowns if breakdown.group_count > 1],
        failure_counts=sum((Counter(model.failures) for model in models), Counter()).most_common(),
        matrices=[_confusion_matrix(model.confusion) for model in models],
        script_data=_script_data(evaluation) | {"focus": focus_index, "compact": many_models},
        **own_script(Path(__file__).with_suffix(".js")),
        **template_values,
    )


def _by_kind_label(model: ModelMetrics) -> dict[str, GroupScore]:
    return {label: model.by_kind[kind] for kind, label in _KIND_LABELS.items() if kind in model.by_kind}


def _breakdown(key: str, scores_by_model: Sequence[Mapping[str, GroupScore]]) -> Breakdown:
    """Returns every model's accuracy on each group of cases, where `key` says if groups are kinds, categories or tools.

    If there are more than GROUPS_SHOWN groups, those with the most failures are kept.
    """
    failures: Counter[str] = Counter()
    for scores in scores_by_model:
        failures.update({name: score.cases - score.passed for name, score in scores.items()})
    shown = sorted(name for name, _ in failures.most_common(GROUPS_SHOWN))
    rows = {name: [scores.get(name, GroupScore()) for scores in scores_by_model] for name in shown}
    return Breakdown(key, rows, len(failures))


def _confusion_matrix(cells: Sequence[ConfusionCell]) -> ConfusionMatrix:
    """Returns the confusion matrix of expected tools (rows) and called tools (columns) that the report shows.

    Only the CONFUSED_SHOWN tools with the most mistakes are named, and the rest are merged as "(others)". "(no call)"
    and "(malformed)" come first, so that a narrow screen shows them without scrolling.
    """
    mistakes: Counter[str] = Counter()
    for cell in cells:
        count = 0 if cell.expected == cell.actual else cell.count
        mistakes.update({cell.expected: count, cell.actual: count})
    most_confused = [name for name, _ in mistakes.most_common(CONFUSED_SHOWN)]
    shown = sorted(most_confused, key=lambda name: (not name.startswith("("), name))

    counts: Counter[tuple[str, str]] = Counter()
    for cell in cells:
        expected = cell.expected if cell.expected in shown else "(others)"
        actual = cell.actual if cell.actual in shown else "(others)"
        if expected == actual and cell.expected != cell.actual:  # a mistake must not land on the diagonal
            actual = "(others, confused)"
        counts[expected, actual] += cell.count
    columns = [name for name in (*shown, "(others)", "(others, confused)") if any(name in pair for pair in counts)]
    rows = {name: [counts[name, column] for column in columns] for name in columns}
    return ConfusionMatrix(columns, {name: row for name, row in rows.items() if any(row)})


def _script_data(evaluation: Evaluation) -> dict[str, Any]:
    """Returns every case and every model's result on it as JSON data, which report.html's script lists and filters.

    Cases share system prompts, histories and tool lists, so each text is stored once and referred to by its index.
    """
    texts: dict[tuple[str, str], int] = {}

    def text_index(role: str, text: str) -> int:
        return texts.setdefault((role, text), len(texts))

    results_by_model = [{result.id: result for result in model.results} for model in evaluation.models]
    cases = [
        {
            "id": case.id,
            "kind": "" if case.scope == Scope.INTENT else _KIND_LABELS[case.kind],
            "category": case.category,
            "columns": {f"column:{column}": value for column, value in case.columns},
            "tools": expected_tools(case),
            "offered": text_index("offered", ", ".join(tool.name for tool in case.prompt.tools)),
            "messages": [text_index(_ROLES[type(message)], _message_text(message)) for message in case.prompt.messages],
            "isTask": bool(case.task),
            "expected": _expected_text(case),
            "results": [_result_data(results[case.id]) if case.id in results else None for results in results_by_model],
        }
        for case in evaluation.cases
    ]
    names = [model.name for model in evaluation.models]
    baseline_of = {comparison.model: names.index(comparison.baseline) for comparison in evaluation.comparisons}
    baselines = [baseline_of.get(name) for name in names]
    return {"models": names, "baselines": baselines, "texts": list(texts), "cases": cases}


def _message_text(message: Message) -> str:
    calls = message.calls if isinstance(message, Assistant) else ()
    return "\n".join(filter(None, [message.content, *map(str, calls)]))


def _expected_text(case: Case) -> str:
    if case.task:
        return _task_text(case.task.task)
    lines = []
    for number, expected in enumerate(case.expected_calls, 1):
        if case.scope == Scope.EPISODE:
            waits = "".join(f", after {index + 1}" for index in sorted(expected.after))
            lines.append(f"{number}. {expected.call}{waits}")
        else:
            lines.append(str(expected.call))
    if case.scope == Scope.ANY_CALL:
        lines.append("any call")
    elif not lines and case.scope != Scope.INTENT:
        lines.append("no call")
    if case.intent:
        lines.append(f"intent: {case.intent}")
    return "\n".join([*lines, *str(case.assertions).splitlines()])


def _task_text(task: Task) -> str:
    """Returns a task's script: each message of the user, with its reference calls and assertions below it."""
    lines = []
    for number, turn in enumerate(task.turns, 1):
        lines.append(f"{number}. {turn.user}")
        lines += [f"    {line}" for line in (*map(str, turn.calls), *str(turn.assertions).splitlines())]
    return "\n".join(lines)


def _transcript(outcome: AttemptOutcome) -> list[tuple[str, str]]:
    """Returns an attempt's messages after the system prompt as (label, text). The first wrong action is labelled so."""
    lines = []
    for index, message in enumerate(outcome.messages):
        if outcome.mistake and index == outcome.mistake.index:
            lines.append(("first wrong action", _message_text(message) or "(nothing)"))
            if outcome.mistake.correction:
                lines.append(("right action", _message_text(outcome.mistake.correction)))
        elif not isinstance(message, System):
            lines.append((_ROLES[type(message)], _message_text(message)))
    return lines


def _result_data(result: CaseResult) -> dict[str, Any]:
    outcome = result.shown_attempt.answer.outcome
    if outcome:
        state_rows = [DiffRow(*difference, "wrong") for difference in outcome.state_differences]
        output, diff = _transcript(outcome), [state_rows] if state_rows else []
    else:
        output, diff = _output_and_diff(result.case, result.shown_attempt)
    return {
        "passRate": result.pass_rate,
        "attempts": f"{result.passes} of {len(result.attempts)} attempts passed" if len(result.attempts) > 1 else "",
        "failure": result.failure,
        "message": result.message,
        "error": result.error,
        "output": output,
        "diff": diff,
        "diffOf": "state" if outcome else "",
    }


def _output_and_diff(case: Case, attempt: GradedAnswer) -> tuple[list[tuple[str, str]], list[list[DiffRow]]]:
    """Returns what a model wrote as (label, text), and the tables that compare its calls with the expected ones."""
    answer = attempt.answer
    tool_results = iter(answer.tool_results)
    output = []
    for reply in answer.replies:
        output.append(("output", reply.text))
        if answer.tool_results and isinstance(reply.turn, Assistant):
            output += [("tool", next(tool_results, "")) for _ in reply.turn.calls]
    if attempt.intent:
        output.append(("intent", attempt.intent))
    has_diff = answer.replies and expected_tools(case)
    return output, call_diffs(attempt.calls, matcher_of(case, attempt.calls)) if has_diff else []
