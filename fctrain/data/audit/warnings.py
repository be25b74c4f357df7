"""Finds the likely mistakes in a row that do not prevent training, which `fctrain data check` reports as warnings."""

import json
import math
import re
from collections.abc import Iterator

from fctrain.chat import strict_json
from fctrain.chat.conversation import Conversation, ToolResult
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.verify.matching import is_prose
from fctrain.verify.notation import written_call

_DECODER = json.JSONDecoder(parse_constant=int)  # `int` raises ValueError for NaN and Infinity
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SCALES = (1, 0.01, 1e3, 1e4, 1e6, 1e8)  # as in 12.50, 15%, 3k, 50万 and 2 million


def warnings_of(conversation: Conversation) -> Iterator[tuple[str, str]]:
    """Yields (code, message) for each kind of likely mistake in the row, such as a tool result that is not JSON."""
    not_json = [
        str(number)
        for number, message in enumerate(conversation.messages, 1)
        if isinstance(message, ToolResult) and not _is_json(message.content)
    ]
    if not_json:
        numbers_text = ", ".join(not_json)
        yield "result_not_json", f"the result in message {numbers_text} is not JSON, as results at run time will be"
    turns = conversation.trained_turns()
    if any(turn.calls for _, turn in turns) and (invented := list(dict.fromkeys(ungrounded(conversation)))):
        yield "ungrounded_argument", f"nothing before the call mentions {', '.join(invented)}"
    for index, turn in turns:
        if not turn.calls and written_call(turn.content, conversation.tools):
            yield "call_as_text", f"message {index + 1} seems to hold a call as text, and would be trained as a reply"
            break
    if any(turn.reasoning for _, turn in turns):
        yield "reasoning", "the row has reasoning text, which is trained only with data.reasoning=native or text"


def _is_json(text: str) -> bool:
    """Whether a tool's result is JSON. Results are most of a log, and the strict parser takes several times as long."""
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def ungrounded(conversation: Conversation) -> Iterator[str]:
    """Yields each call argument, as `tool.name="value"`, that no earlier message and no tool definition mentions.

    Training on such arguments teaches a model to invent values.
    """
    definitions = {tool.name: tool.definition_json for tool in conversation.tools}
    history, seen = "", 0
    for index, turn in conversation.trained_turns():
        if turn.calls:
            history += "\n" + searchable(conversation.messages[seen:index])
            seen = index
        for call in turn.calls:
            values = [(name, value) for name, argument in call.arguments.items() for value in scalars(argument)]
            for name, value in values:
                known = mentions(history, value) or mentions(searchable((), definitions.get(call.name, "")), value)
                # A model has to compose prose and formulas itself.
                if not known and not is_prose(name, value) and not _is_derived_from(value, history):
                    yield f"{call.name}.{name}={strict_json.dumps(value)}"


def _is_derived_from(value: str, history: str) -> bool:
    """Whether the earlier messages state the value in another form, as with "15%" for 0.15 or a date in words.

    A value of several words also counts if each word is mentioned somewhere.
    """
    if _NUMBER.fullmatch(value):
        return any(math.isclose(float(value), float(n) * scale) for n in _NUMBER.findall(history) for scale in _SCALES)
    if date := re.fullmatch(r"(\d{4})-\d\d-0?(\d\d?)", value):  # the month may be a word
        return mentions(history, date[1]) and (mentions(history, date[2]) or mentions(history, f"0{date[2]}"))
    parts = "".join(letter if letter.isalnum() or letter == "." else " " for letter in value).split()
    return all(mentions(history, part) for part in parts)
