"""Reads ToolACE rows, with tools as JSON in the system prompt and calls written as `[Some Name(x="a"), Other()]`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolCall, ToolResult, ToolSpec
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.earlier import is_earlier_reading
from fctrain.data.formats.fields import invalid, read_call
from fctrain.data.formats.inline import CUT, named_results, without_instructions
from fctrain.data.formats.literals import end_of_brackets, read_literal, split_outside_brackets
from fctrain.data.formats.unread import Unread
from fctrain.errors import RowError

_LIST = re.compile(r'\[\s*\{\s*"(name|type|description)"')
_CALLS = re.compile(r"\[[^\n(\[\]]+\(.*\)\s*\]", re.DOTALL)
_ABOUT_FORMAT = re.compile(r"func(_name)?1\(|Should you decide|(NO|any) other text|only return the function call")
_OFFER = re.compile(r"composing functions|list of functions|(tools|functions) (that )?you can (use|invoke)")
_OTHER_LIST = re.compile(r"\btool_name\b|<(table|tool|function|api)\b|\\begin\{tabular|:\s*\[\s*\]")


def matches(conversation: Conversation) -> bool:
    """Returns whether a conversation has ToolACE's tool list in its system prompt, or calls like `[Name(x=1)]`."""
    if not [message for message in conversation.messages if "[" in message.content]:
        return False
    has_calls = bool(conversation.calls())
    if has_calls and conversation.tools:
        return False
    listing = [message.content for message in conversation.preamble if _tool_list(message.content)]
    if has_calls:  # A converter has parsed the calls, and left the tools in the prompt.
        return bool(listing and _ABOUT_FORMAT.search(listing[0])) and not is_earlier_reading()
    if listing and (not conversation.tools or _ABOUT_FORMAT.search(listing[0])):
        return True
    openings = tuple(f"[{tool.name}(" for tool in conversation.tools)
    return any(isinstance(m, Assistant) and m.content.lstrip().startswith(openings) for m in conversation.messages)


def refuse_unread_tools(conversation: Conversation, *, has_default: bool) -> None:
    """Raises RowError if the system prompt of a row without tools offers some in a notation that is not read.

    Some of ToolACE's rows list them as HTML, XML, YAML or `[]`, and ask for calls in a syntax of their own.
    `has_default` says whether the user has given tools for the rows that list none.
    """
    if is_earlier_reading():
        return
    for message in conversation.preamble:
        text = message.content
        if not _OFFER.search(text) or conversation.calls():
            continue
        if _OTHER_LIST.search(text) or ("composing functions" in text and not has_default):
            cause = "the system prompt offers tools, but its list is empty or is not JSON"
            raise RowError("unread_tools", f"{cause}. Move them to the row's tools, and its calls to tool_calls")


def unwrap(conversation: Conversation, unread: Unread) -> Conversation:
    """Returns a ToolACE conversation with the tool list, calls and results in its text parsed into structured form.

    It can then be rendered with any chat template.
    """
    messages: list[Message] = []
    tools = conversation.tools
    for index, message in enumerate(conversation.messages, 1):
        field, text = f"message {index}", message.content.strip()
        last = messages[-1] if messages else None
        if isinstance(message, System) and (found := _tool_list(text)):
            listed, rest = found
            tools = tools or read_tools(listed, f"{field}: tools", unread)
            messages += without_instructions(rest, _ABOUT_FORMAT)
        elif isinstance(message, Assistant) and _is_calls(text, tools):
            messages.append(replace(message, content="", calls=_calls(text, tools, field)))
        elif isinstance(message, Assistant) and _is_foreign_call(text, tools) and not is_earlier_reading():
            raise invalid(field, "is a call in another syntax than [Name(key=value)]")
        elif isinstance(message, ToolResult) and isinstance(last, Assistant) and _has_result_per_call(text, last.calls):
            messages += named_results(strict_json.loads(text), "results", last.calls, field)
        else:
            messages.append(message)
    return Conversation(tuple(messages), tools)


def _tool_list(text: str) -> tuple[list[Any], str] | None:
    """Finds the JSON list of tools in a system prompt, or returns None if there is none.

    Returns the parsed list, and the prompt with a `CUT` marker in the list's place.
    """
    if not (opening := _LIST.search(text)):
        return None
    try:
        listed, end = strict_json.read_value(text, opening.start())
    except ValueError:
        return None
    if not all(isinstance(tool, dict) and tool.keys() & {"parameters", "function"} for tool in listed):
        return None
    return listed, text[: opening.start()] + CUT + text[end:]


def _is_calls(text: str, tools: Sequence[ToolSpec]) -> bool:
    return text.startswith(tuple(f"[{tool.name}(" for tool in tools)) or bool(_CALLS.fullmatch(text))


def _is_foreign_call(text: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether a reply is a tool's name and brackets with no prose around them, as in `{Get Order:(id/7)}`."""
    inner = text.lstrip("[{(<\"' ")
    opening = r"[^\w\s]{0,2}[\[({<]" if inner == text else r"\s*[^\w\s]"
    after_names = (inner.removeprefix(tool.name) for tool in tools if inner.startswith(tool.name))
    return text.endswith(("]", "}", ")", ">")) and any(re.match(opening, rest) for rest in after_names)


def _has_result_per_call(text: str, calls: Sequence[ToolCall]) -> bool:
    """Returns whether a tool message's `text` is a JSON list with one result for each call, and so must be split up."""
    items = strict_json.parsed(text)
    if not isinstance(items, list) or len(items) != len(calls):
        return False
    return len(calls) > 1 or all(isinstance(item, dict) and "results" in item for item in items)


def _calls(text: str, tools: Sequence[ToolSpec], field: str) -> tuple[ToolCall, ...]:
    # A name may hold spaces, commas and brackets, so the tools' own names are tried first.
    names = sorted((re.escape(tool.name) for tool in tools), key=len, reverse=True)
    opening = re.compile(rf"[\s,]*({'|'.join([*names, r'[^(]+?'])})\s*(?=\()")
    calls, position = [], 1
    while text[position:].strip(", \n") != "]":
        if not (name := opening.match(text, position)) or not (end := end_of_brackets(text, name.end())):
            raise invalid(field, "is not a list of calls, as in [Name(key=value)]")
        arguments = _arguments(text[name.end() + 1 : end - 1], f"{field}: {name[1]}")
        calls.append(read_call({"name": name[1], "arguments": arguments}, field))
        position = end
    return tuple(calls)


def _arguments(text: str, field: str) -> dict[str, Any]:
    pairs = [part.partition("=") for part in split_outside_brackets(text) if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise invalid(field, "has an argument without a name")
    try:
        return strict_json.unique_keys([(key.strip(), read_literal(value)) for key, _, value in pairs])
    except ValueError as error:
        raise invalid(field, f"has an argument that cannot be read: {error}") from error
