"""Reads Hermes rows, whose text has `<tools>`, `<tool_call>` and `<tool_response>` blocks of JSON or Python.

Nemotron and When2Call write the same with other tags, and list a turn's calls in one `<TOOLCALL>` block.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolResult, ToolSpec, User
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.earlier import is_earlier_reading
from fctrain.data.formats.fields import invalid
from fctrain.data.formats.inline import CUT, named_results, without_instructions
from fctrain.data.formats.literals import end_of_brackets, read_literal
from fctrain.data.formats.parts import read_labelled_call
from fctrain.data.formats.unread import Unread

_GAP = r"(?:\s|\\n)*+"  # the original data set has line breaks that are escaped twice
_TOOLS = re.compile(rf"<(tools|AVAILABLE_TOOLS)>{_GAP}(?=[\[{{])")
_NEXT_VALUE = re.compile(r"(?:[\s,]|\\n)*+")
_EXAMPLE = re.compile(r"(?:(?:For e|E)xample:\s*)?<(tool_call|TOOLCALL)>\s*[\[{<](?!/).*?</\1>", re.DOTALL)
_EARLIER_EXAMPLE = re.compile(r"<tool_call>\s*[{<](?!/).*?</tool_call>", re.DOTALL)
_CALL_SCHEMA = re.compile(
    r"""^\{(?=["'][^\n]*["']FunctionCall["'])|(?<=: )\{(?=["'][^\n]*["']FunctionCall["'])""", re.M
)
_ABOUT_FORMAT = re.compile(r"</?(tools|tool_call|tool_response|AVAILABLE_TOOLS|TOOLCALL|TOOL_RESPONSE)>")
_LISTED_CALLS = re.compile(r"<TOOLCALL>\s*[\[{]")


def matches(conversation: Conversation) -> bool:
    """Returns whether a conversation is in Hermes's format, with `<tools>` or `<tool_call>` blocks in its text."""
    tagged = [message for message in conversation.messages if "<" in message.content]
    if not tagged:
        return False
    if any(_TOOLS.search(m.content) for m in tagged if isinstance(m, System)):
        return True
    replies = (m.content for m in tagged if isinstance(m, Assistant))
    if any("<tool_call>" in reply for reply in replies) and not conversation.calls():
        return True
    return has_listed_calls(tagged)


def has_listed_calls(messages: Sequence[Message]) -> bool:
    """Returns whether an assistant's message has a `<TOOLCALL>` block."""
    return any(isinstance(m, Assistant) and _LISTED_CALLS.search(m.content) for m in messages)


def unwrap(conversation: Conversation, unread: Unread) -> Conversation:
    """Returns a Hermes conversation with the blocks in its text, such as `<tool_call>`, parsed into structured form.

    Its tools, calls and results can then be rendered with any chat template.
    """
    messages: list[Message] = []
    tools = conversation.tools
    ids: list[Any] = []  # of the last turn's calls
    numbered = ((message, f"message {index}") for index, message in enumerate(conversation.messages, 1))
    for are_results, run in groupby(numbered, lambda entry: _is_result(entry[0])):
        entries = list(run)
        if are_results:
            values = [value for message, field in entries for value in _results(message.content, field)]
            calls = messages[-1].calls if messages and isinstance(messages[-1], Assistant) else ()
            messages += named_results(values, "content", calls, entries[0][1], ids)
            continue
        for message, field in entries:
            if isinstance(message, System):
                text, listed = _take_tools(message.content, field, known=bool(tools))
                messages += without_instructions(_without_examples(text), _ABOUT_FORMAT)
                tools = tools or listed
            elif isinstance(message, Assistant):
                turn, ids = _turn(message, field, unread)
                messages.append(turn)
            else:
                messages.append(message)
    return Conversation(tuple(messages), tools)


def _is_result(message: Message) -> bool:
    in_user_turn = isinstance(message, User) and message.content.lstrip().startswith(
        ("<tool_response>", "<TOOL_RESPONSE>")
    )
    return in_user_turn or isinstance(message, ToolResult)


def _without_examples(text: str) -> str:
    """Returns a system prompt without its examples and its schema of a call. An example leaves its opening tag."""
    if is_earlier_reading():
        return _EARLIER_EXAMPLE.sub("<tool_call>", text)
    return _EXAMPLE.sub("<tool_call>", _without_schema(text))


def _without_schema(text: str) -> str:
    """Returns a system prompt with a `CUT` marker in place of the JSON Schema that Hermes gives for every call."""
    found = _CALL_SCHEMA.search(text) if "FunctionCall" in text else None
    end = end_of_brackets(text, found.start()) if found else None
    return text[: found.start()] + CUT + text[end:] if found and end else text


def _take_tools(text: str, field: str, *, known: bool) -> tuple[str, tuple[ToolSpec, ...]]:
    """Returns a system prompt with a `CUT` marker in place of its `<tools>` block, and the tools that the block lists.

    If the row's tools are already `known` from a column of their own, the block is not parsed and no tools are
    returned.
    """
    if not (opening := _TOOLS.search(text)):
        return text, ()
    position, parts = opening.end(), []
    while text.startswith(("[", "{"), position) and (end := end_of_brackets(text, position)):
        parts.append(text[position:end])
        position = gap.end() if (gap := _NEXT_VALUE.match(text, end)) else end
    closing = f"</{opening[1]}>"
    if not text.startswith(closing, position):
        raise invalid(field, "has a <tools> block that is not a list of tools")
    values = [] if known else [_literal(part, field) for part in parts]
    listed = [tool for value in values for tool in (value if isinstance(value, list) else [value])]
    return text[: opening.start()] + CUT + text[position + len(closing) :], read_tools(listed, f"{field}: tools")


def _turn(turn: Assistant, field: str, unread: Unread) -> tuple[Assistant, list[Any]]:
    """Returns the turn with the calls in its text parsed, and their ids."""
    pieces = list(_blocks(turn.content, "TOOLCALL" if has_listed_calls([turn]) else "tool_call", field))
    values = [_literal(text, field) for text, inside in pieces if inside]
    listed = [call for value in values for call in (value if isinstance(value, list) and value else [value])]
    labelled = [read_labelled_call(call, field, unread) for call in listed]
    if not (calls := tuple(call.call for call in labelled)):
        return turn, []
    if turn.calls not in ((), calls):
        raise invalid(field, "has some calls in its text, and others beside it")
    text = "\n".join(text.strip() for text, inside in pieces if not inside and text.strip())
    return replace(turn, content=text, calls=calls), [call.id for call in labelled]


def _results(text: str, field: str) -> Iterator[Any]:
    tag = "TOOL_RESPONSE" if text.lstrip().startswith("<TOOL_RESPONSE>") else "tool_response"
    if f"<{tag}>" not in text:
        yield text
        return
    for piece, inside in _blocks(text, tag, field):
        if inside:
            try:
                value = read_literal(piece)
            except ValueError:
                value = piece
            yield from value if tag == "TOOL_RESPONSE" and isinstance(value, list) else [value]
        elif piece.replace("\\n", "").strip():
            raise invalid(field, f"has text outside its <{tag}> blocks")


def _blocks(text: str, tag: str, field: str) -> Iterator[tuple[str, bool]]:
    """Splits the text at `<tag>` and `</tag>`, and yields each piece with whether it was between the two.

    A closing tag within a JSON string does not end a block.
    """
    position, opening = 0, re.compile(f"<{tag}>{_GAP}")
    while found := opening.search(text, position):
        yield text[position : found.start()], False
        start = found.end()
        past_value = (end_of_brackets(text, start) if text.startswith(("[", "{"), start) else None) or start
        if (end := text.find(f"</{tag}>", past_value)) < 0:
            raise invalid(field, f"has a <{tag}> that is never closed")
        yield text[start:end].rstrip().removesuffix("\\n"), True
        position = end + len(f"</{tag}>")
    yield text[position:], False


def _literal(text: str, field: str) -> Any:
    try:
        return read_literal(text)
    except ValueError as error:
        raise invalid(field, f"has a block that cannot be read: {error}") from error
