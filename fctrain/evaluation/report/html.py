"""report.html: one file that needs no network. The figures are rendered here, and the cases by the page's script."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Assistant, Message, System, ToolResult, User
from fctrain.evaluation.cases import Case, Scope
from fctrain.evaluation.diff import call_diffs
from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.grading import Outcome, matcher_of
from fctrain.evaluation.report.formatting import comparison_sentence, conclusion, measures
from fctrain.evaluation.report.page import own_script, render
from fctrain.evaluation.summary import Figures, tools_due

GROUPS_SHOWN = 12  # of categories or tools, the weakest
CONFUSED_SHOWN = 12

_ROLES = {System: "system", User: "user", Assistant: "assistant", ToolResult: "tool"}


def report_html(evaluation: Evaluation) -> str:
    figures = evaluation.figures
    models = figures["models"]
    return render(
        "evaluation/report/report.html.jinja",
        figures=figures,
        models=models,
        conclusion=conclusion(figures),
        comparisons=[(found, comparison_sentence(found)) for found in figures["comparisons"]],
        measures=measures(figures),
        groups={key: _weakest(models, f"by_{key}") for key in ("category", "tool")},
        kinds=sum((Counter(model["failures"]) for model in models), Counter()).most_common(),
        matrices=[_matrix(model["confusion"]) for model in models],
        data=_page_data(evaluation),
        **own_script(Path(__file__).with_suffix(".js")),
    )


def _weakest(models: Sequence[Figures], key: str) -> tuple[list[str], int]:
    """The groups with the most failures, and how many groups there are."""
    failed: Counter[str] = Counter()
    for model in models:
        failed.update({name: tally["cases"] - tally["passed"] for name, tally in model[key].items()})
    return sorted(name for name, _ in failed.most_common(GROUPS_SHOWN)), len(failed)


def _matrix(confusion: Sequence[Figures]) -> dict[str, Any]:
    """With many tools, those that are confused most. The others share a last row and column."""
    mistakes: Counter[str] = Counter()
    for cell in confusion:
        mistakes.update(
            dict.fromkeys((cell["expected"], cell["actual"]), cell["count"] * (cell["expected"] != cell["actual"]))
        )
    shown = sorted((name for name, _ in mistakes.most_common(CONFUSED_SHOWN)), key=lambda name: (name[0] == "(", name))
    counts: Counter[tuple[str, str]] = Counter()
    for cell in confusion:
        expected, actual = (cell[side] if cell[side] in shown else "(others)" for side in ("expected", "actual"))
        confused = expected == actual and cell["expected"] != cell["actual"]
        counts[expected, "(others, confused)" if confused else actual] += cell["count"]
    names = [*shown, "(others)", "(others, confused)"]
    columns = [name for name in names if any(name in cell for cell in counts)]
    rows = {name: [counts[name, column] for column in columns] for name in columns}
    return {"columns": columns, "rows": {name: row for name, row in rows.items() if any(row)}}


def _page_data(evaluation: Evaluation) -> dict[str, Any]:
    """Cases share their system prompts, histories and tool lists, so each such text is stored once."""
    texts: dict[tuple[str, str], int] = {}

    def stored(role: str, text: str) -> int:
        return texts.setdefault((role, text), len(texts))

    by_id = [{outcome.case.id: outcome for outcome in own} for own in evaluation.outcomes]
    cases = [
        {
            "id": case.id,
            "category": case.category,
            "tools": tools_due(case),
            "offered": stored("offered", ", ".join(tool.name for tool in case.prompt.tools)),
            "messages": [stored(_ROLES[type(message)], _spoken(message)) for message in case.prompt.messages],
            "expected": _expectation(case),
            "outcomes": [_outcome_data(own[case.id]) if case.id in own else None for own in by_id],
        }
        for case in evaluation.cases
    ]
    return {"models": [model["name"] for model in evaluation.figures["models"]], "texts": list(texts), "cases": cases}


def _spoken(message: Message) -> str:
    calls = message.calls if isinstance(message, Assistant) else ()
    return "\n".join(filter(None, [message.content, *map(str, calls)]))


def _expectation(case: Case) -> str:
    calls = [
        f"{place}. {wanted.call}" + "".join(f", after {other + 1}" for other in sorted(wanted.after))
        if case.scope == Scope.EPISODE
        else str(wanted.call)
        for place, wanted in enumerate(case.wanted, 1)
    ]
    otherwise = {Scope.INTENT: [], Scope.ANY_CALL: ["any call"]}.get(case.scope, ["no call"])
    return "\n".join([*(calls or otherwise), *([f"intent: {case.intent}"] if case.intent else [])])


def _outcome_data(outcome: Outcome) -> dict[str, Any]:
    case, attempt = outcome.case, outcome.telling
    answer, results = attempt.answer, iter(attempt.answer.results)
    output = []
    for reply in answer.replies:
        output.append(("output", reply.text))
        if answer.results and isinstance(reply.turn, Assistant):
            output += [("tool", next(results)) for _ in reply.turn.calls]
    compared = answer.replies and tools_due(case)
    return {
        "share": outcome.share,
        "tries": f"{outcome.passes} of {len(outcome.attempts)} attempts passed" if len(outcome.attempts) > 1 else "",
        "failure": outcome.failure,
        "message": outcome.message,
        "error": outcome.error,
        "output": output + [("intent", attempt.intent)] * bool(attempt.intent),
        "diff": call_diffs(attempt.calls, matcher_of(case, attempt.calls)) if compared else [],
    }
