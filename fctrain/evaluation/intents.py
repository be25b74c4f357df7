"""A chat model states no intent, so its intent is read from the tool that it calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fctrain.chat.conversation import ToolCall
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case
from fctrain.evaluation.readers.testcases import read_label
from fctrain.files import read_json_or_yaml

NO_CALL = "null"

Intents = Mapping[str, str]  # by tool, and under NO_CALL for a reply in words


def read_intents(path: Path, cases: Sequence[Case]) -> Intents:
    listed = read_json_or_yaml(path)
    if not isinstance(listed, dict) or not listed:
        raise FctrainError(f"{path} must map each tool's name to its intent, and null to that of a reply in words.")
    try:
        intents = {NO_CALL if k is None else str(k): read_label(v, f"the intent of {k}") for k, v in listed.items()}
    except RowError as error:
        raise FctrainError(f"{path}: {error}.") from error
    for case in cases:
        if case.intent and (unknown := [call.name for call in case.expected.calls if call.name not in intents]):
            raise FctrainError(f"{path} has no intent for {unknown[0]}, which {case.id} expects. Add it.")
    return intents


def intents_of(calls: Sequence[ToolCall], intents: Intents) -> list[str]:
    return list(dict.fromkeys(intents[name] for name in [call.name for call in calls] or [NO_CALL] if name in intents))
