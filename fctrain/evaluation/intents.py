"""Maps tools to intents. A chat model states no intent, so its intent is read from the tool that it calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolCall
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case
from fctrain.evaluation.readers.testcases import read_label
from fctrain.files import read_json_or_yaml

REPLY_IN_WORDS = "null"  # the key of the intent of a reply that calls nothing

Intents = Mapping[str, str]  # from a tool's name to its intent


def read_intents(source: Path | Mapping[Any, Any], cases: Sequence[Case]) -> Intents:
    """Reads the map from a file or a mapping, and checks that it covers the tools of every case that has an intent."""
    name, listed = (str(source), read_json_or_yaml(source)) if isinstance(source, Path) else ("intents", source)
    if not isinstance(listed, Mapping) or not listed:
        raise FctrainError(f"{name} must map each tool's name to its intent, and null to that of a reply in words.")
    try:
        intents = {
            REPLY_IN_WORDS if tool is None else str(tool): read_label(intent, f"the intent of {tool}")
            for tool, intent in listed.items()
        }
    except RowError as error:
        raise FctrainError(f"{name}: {error}.") from error
    for case in cases:
        for call in case.expected.calls:
            if case.intent and call.name not in intents:
                raise FctrainError(f"{name} has no intent for {call.name}, which {case.id} expects. Add it.")
    return intents


def intents_of(calls: Sequence[ToolCall], intents: Intents) -> list[str]:
    """Returns the distinct intents of the called tools, or that of a reply in words if there is no call."""
    names = [call.name for call in calls] or [REPLY_IN_WORDS]
    return list(dict.fromkeys(intents[name] for name in names if name in intents))
