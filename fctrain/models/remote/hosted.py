"""The parts that the chat API clients share: renaming tools for the API, and reading a reply and its usage."""

import re
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import Usage
from fctrain.chat.reasoning import UNFINISHED_REASONING, split_reasoning
from fctrain.data.formats.fields import objects, read_call, read_reply
from fctrain.errors import RowError

# How the families of models open a call. In a reply's text, such a tag means that the server did not parse the call.
_CALL_TAG = re.compile(r"<\|?tool_call(_start|s_section_begin)?\|?>|<minimax:tool_call>|<｜tool▁calls▁begin｜>")


def portable_names(prompt: Conversation) -> dict[str, str]:
    """Maps each tool's name to a distinct one that hosted APIs accept: at most 64 letters, digits, `_` and `-`.

    For example, `math.factorial` is sent as `math_factorial`. A name that is already acceptable does not change.
    """
    originals = dict.fromkeys([tool.name for tool in prompt.tools] + [call.name for call in prompt.calls()])
    names: dict[str, str] = {}
    for name in originals:
        portable = stem = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
        number = 1
        while portable != name and (portable in originals or portable in names.values()):
            number += 1
            portable = f"{stem[:58]}_{number}"
        names[name] = portable
    return names


def read_turn(message: dict[str, Any], names: dict[str, str]) -> Assistant | Malformed:
    """Parses an assistant message in OpenAI's format, or returns `Malformed` if one of its calls cannot be read.

    `names` maps each tool's own name to the one that was sent to the API. The calls are given their own names back.
    """
    originals = {portable: name for name, portable in names.items()}
    calls = []
    try:
        text, reasoning = read_reply(message, "content", "message")
        for entry, field in objects(message.get("tool_calls") or [], "tool_calls"):
            if isinstance(function := entry.get("function"), dict):
                name, arguments = str(function.get("name")), function.get("arguments")
                entry = {"name": originals.get(name, name), "arguments": {} if arguments in ([], "[]") else arguments}
            calls.append(read_call(entry, field))
    except RowError as error:
        return Malformed(str(error))
    inline_reasoning, text, finished = split_reasoning(text)
    if not finished:
        return Malformed(UNFINISHED_REASONING)
    if not calls and _CALL_TAG.search(text):  # Otherwise a broken call would be scored as a refusal.
        return Malformed("the server passed a call on as text: the call is broken, or the server has no tool parser")
    return Assistant(text, tuple(calls), reasoning=inline_reasoning or reasoning)


def read_usage(answer: dict[str, Any], seconds: float) -> Usage:
    """Returns the token counts in a server's JSON response, and the `seconds` it took. A missing count is None."""
    usage = answer.get("usage")
    counts = {key: count for key, count in usage.items() if type(count) is int} if isinstance(usage, dict) else {}
    prompt, output = counts.get("prompt_tokens"), counts.get("completion_tokens")
    summed = None if prompt is None or output is None else prompt + output
    return Usage(seconds, counts.get("total_tokens", summed), output)
