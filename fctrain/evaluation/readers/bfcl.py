"""The files of the Berkeley Function Calling Leaderboard: questions, with their answers in `possible_answer/`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, ToolCall
from fctrain.data.formats.fields import encoded, invalid
from fctrain.data.rows import read_item
from fctrain.data.sources import read_source
from fctrain.data.structure import structure_of
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case, Scope
from fctrain.evaluation.readers.testcases import read_label
from fctrain.tools.schema import parameters_of
from fctrain.verify.bfcl import closest_arguments, is_allowed_values
from fctrain.verify.rules import ExpectedCall, Rules

ANSWERS = "possible_answer"

_NOT_COVERED = re.compile("java|multi_turn|memory|web_search|^(exec|rest|sql)")


def is_bfcl(row: Mapping[str, Any]) -> bool:
    return row.keys() >= {"id", "question"} and bool(row.keys() & {"function", "involved_classes"})


def answers_beside(path: Path) -> dict[str, Any] | None:
    if not (file := path.parent / ANSWERS / path.name).exists():
        return None
    rows = list(read_source(str(file)))
    if faulty := next((row for row in rows if not isinstance(row.value, dict) or "id" not in row.value), None):
        fault = faulty.value if isinstance(faulty.value, RowError) else "an answer must be {id, ground_truth}"
        raise FctrainError(f"{file}:{faulty.line or faulty.number}: {fault}.")
    return {str(row.value["id"]): row.value.get("ground_truth") for row in rows}


def read_bfcl(row: dict[str, Any], answers: Mapping[str, Any] | None, path: Path) -> Case:
    name = read_label(row.get("id"), "id")
    category = re.sub(r"_[\d-]+$", "", name)
    if _NOT_COVERED.search(category):
        raise FctrainError(f"{path} is BFCL's {category}. Only its single-turn Python categories can be scored.")
    match row.get("question"):
        case [list(messages)] | ([dict(), *_] as messages):
            prompt = read_item({"messages": messages, "tools": row.get("function")})
            assert isinstance(prompt, Conversation)
        case _:
            raise invalid("question", "must hold one list of messages")

    wanted: tuple[ExpectedCall, ...] = ()
    if "relevance" not in category:
        if answers is None:
            raise FctrainError(f"The answers to {path} must be in {path.parent / ANSWERS / path.name}.")
        if not isinstance(truth := answers.get(name), list) or not truth:
            raise invalid(name, f"has no ground_truth in {ANSWERS}/{path.name}")
        wanted = tuple(_wanted(entry, prompt) for entry in truth)
    scope = Scope.TURN if wanted or "irrelevance" in category else Scope.ANY_CALL
    expected = Assistant("", tuple(entry.call for entry in wanted))
    return Case(name, structure_of(prompt), prompt, expected, category, Rules.BFCL, scope, wanted)


def _wanted(entry: Any, prompt: Conversation) -> ExpectedCall:
    if not isinstance(entry, dict) or len(entry) != 1 or not is_allowed_values(*entry.values()):
        raise invalid("ground_truth", "must list {tool: {parameter: [allowed values]}}")
    [(name, allowed)] = entry.items()
    text = encoded(allowed, "ground_truth")
    example = closest_arguments(allowed, {}, parameters_of(prompt.tools, name).get("required", []))
    return ExpectedCall(ToolCall.of(name, example), allowed_json=text)
