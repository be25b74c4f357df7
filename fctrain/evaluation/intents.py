"""Maps tools to intents, so that a chat model can be compared with an intent classifier on the same cases.

An intent is a label for what the user wants, such as `check_weather`. A classifier outputs one. A chat model does not,
so its intent is looked up from the tool that it calls.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolCall
from fctrain.data.formats.fields import read_label
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case
from fctrain.files import read_json_or_yaml

REPLY_IN_WORDS = "null"  # the key of the intent of a reply that calls nothing

Intents = Mapping[str, str]  # from a tool's name to its intent


def read_intents(source: Path | Mapping[Any, Any], cases: Sequence[Case]) -> Intents:
    """Returns the map from tool names to intent labels that `source`, a JSON or YAML file or a dict, holds.

    Raises if a case expects both an intent and a call to a tool that the map lacks, since no chat model could pass it.
    """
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
    """Returns the distinct intent labels that `intents` gives the called tools, skipping tools that it lacks.

    With no call, it looks up the key "null", which stands for a reply in words.
    """
    names = [call.name for call in calls] or [REPLY_IN_WORDS]
    return list(dict.fromkeys(intents[name] for name in names if name in intents))
