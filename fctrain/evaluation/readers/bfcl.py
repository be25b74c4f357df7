"""Reads the Berkeley Function Calling Leaderboard's questions, and their answers in `possible_answer/`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, ToolCall
from fctrain.data.formats.fields import encoded, invalid, read_label
from fctrain.data.rows import read_item
from fctrain.data.sources import read_source
from fctrain.data.structure import structure_of
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case, Scope
from fctrain.tools.schema import parameters_of
from fctrain.verify.bfcl import closest_arguments, is_allowed_values
from fctrain.verify.rules import ExpectedCall, Rules

ANSWERS = "possible_answer"

_UNSUPPORTED_CATEGORIES = re.compile("java|memory|web_search|^(exec|rest|sql)")


def is_bfcl(row: Mapping[str, Any]) -> bool:
    return row.keys() >= {"id", "question"} and bool(row.keys() & {"function", "involved_classes"})


def answers_beside(path: Path) -> dict[str, Any] | None:
    """Reads the answers to the BFCL questions in `path`, from the file of the same name in `possible_answer/`.

    Returns each question's `ground_truth` by its id, or None if there is no such file.
    """
    file = path.parent / ANSWERS / path.name
    if not file.exists():
        return None
    answers = {}
    for row in read_source(str(file)):
        if not isinstance(row.value, dict) or "id" not in row.value:
            message = row.value if isinstance(row.value, RowError) else "an answer must be {id, ground_truth}"
            raise FctrainError(f"{file}:{row.line or row.number}: {message}.")
        answers[str(row.value["id"])] = row.value.get("ground_truth")
    return answers


def read_bfcl(row: dict[str, Any], answers: Mapping[str, Any] | None, path: Path) -> Case:
    """Returns one BFCL question as a case. `answers` holds the ground truths by id, and `path` is for error messages.

    The id gives the category, as in `parallel` for `parallel_12`. An `irrelevance` case expects no call, a `relevance`
    case any call, and the others the calls of their ground truth.
    """
    name = read_label(row.get("id"), "id")
    category = re.sub(r"_[\d-]+$", "", name)
    if "multi_turn" in category:
        raise FctrainError(f"{path} is BFCL's {category}, which is played in an environment. Add --env bfcl.")
    if _UNSUPPORTED_CATEGORIES.search(category):
        raise FctrainError(f"{path} is BFCL's {category}. Only its Python and multi-turn categories can be scored.")
    match row.get("question"):
        case [list(messages)] | ([dict(), *_] as messages):
            prompt = read_item({"messages": messages, "tools": row.get("function")})
            assert isinstance(prompt, Conversation)
        case _:
            raise invalid("question", "must hold one list of messages")

    calls: tuple[ExpectedCall, ...] = ()
    if "relevance" not in category:  # "irrelevance" expects no call and "relevance" any call, so neither has answers
        if answers is None:
            raise FctrainError(f"The answers to {path} must be in {path.parent / ANSWERS / path.name}.")
        truth = answers.get(name)
        if not isinstance(truth, list) or not truth:
            raise invalid(name, f"has no ground_truth in {ANSWERS}/{path.name}")
        calls = tuple(_read_expected_call(entry, prompt) for entry in truth)
    scope = Scope.TURN if calls or "irrelevance" in category else Scope.ANY_CALL
    expected = Assistant("", tuple(entry.call for entry in calls))
    return Case(
        name, structure_of(prompt), prompt, expected, category, rules=Rules.BFCL, scope=scope, call_details=calls
    )


def _read_expected_call(entry: Any, prompt: Conversation) -> ExpectedCall:
    """Reads one call of a BFCL ground truth, `{tool: {parameter: [allowed values]}}`.

    The result keeps all the allowed values for grading, and one concrete call that reports show as the expected one.
    """
    if not isinstance(entry, dict) or len(entry) != 1 or not is_allowed_values(*entry.values()):
        raise invalid("ground_truth", "must list {tool: {parameter: [allowed values]}}")
    [(name, allowed)] = entry.items()
    text = encoded(allowed, "ground_truth")
    example = closest_arguments(allowed, {}, parameters_of(prompt.tools, name).get("required", []))
    return ExpectedCall(ToolCall.of(name, example), allowed_json=text)
