"""Reads Hermes rows, whose text has `<tools>`, `<tool_call>` and `<tool_response>` blocks of JSON or Python."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolResult, ToolSpec, User
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import invalid, read_call
from fctrain.data.formats.inline import CUT, named_results, without_instructions
from fctrain.data.formats.literals import end_of_brackets, read_literal

_GAP = r"(?:\s|\\n)*+"  # the original data set has line breaks that are escaped twice
_TOOLS = re.compile(rf"<tools>{_GAP}(?=[\[{{])")
_NEXT_VALUE = re.compile(r"(?:[\s,]|\\n)*+")
_EXAMPLE = re.compile(r"<tool_call>\s*[{<](?!/).*?</tool_call>", re.DOTALL)
_ABOUT_FORMAT = re.compile(r"</?tool(s|_call|_response)>")


def matches(conversation: Conversation) -> bool:
    """Returns whether a conversation is in Hermes's format, with `<tools>` or `<tool_call>` blocks in its text."""
    if any(_TOOLS.search(m.content) for m in conversation.messages if isinstance(m, System)):
        return True
    replies = (m.content for m in conversation.messages if isinstance(m, Assistant))
    return any("<tool_call>" in reply for reply in replies) and not conversation.calls()


def unwrap(conversation: Conversation) -> Conversation:
    """Returns a Hermes conversation with the blocks in its text, such as `<tool_call>`, parsed into structured form.

    Its tools, calls and results can then be rendered with any chat template.
    """
    messages: list[Message] = []
    tools = conversation.tools
    numbered = ((message, f"message {index}") for index, message in enumerate(conversation.messages, 1))
    for are_results, run in groupby(numbered, lambda entry: _is_result(entry[0])):
        entries = list(run)
        if are_results:
            values = [value for message, field in entries for value in _results(message.content, field)]
            calls = messages[-1].calls if messages and isinstance(messages[-1], Assistant) else ()
            messages += named_results(values, "content", calls, entries[0][1])
            continue
        for message, field in entries:
            if isinstance(message, System):
                text, listed = _take_tools(message.content, field, known=bool(tools))
                messages += without_instructions(_EXAMPLE.sub("<tool_call>", text), _ABOUT_FORMAT)
                tools = tools or listed
            else:
                messages.append(_turn(message, field) if isinstance(message, Assistant) else message)
    return Conversation(tuple(messages), tools)


def _is_result(message: Message) -> bool:
    in_user_turn = isinstance(message, User) and message.content.lstrip().startswith("<tool_response>")
    return in_user_turn or isinstance(message, ToolResult)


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
    if not text.startswith("</tools>", position):
        raise invalid(field, "has a <tools> block that is not a list of tools")
    values = [] if known else [_literal(part, field) for part in parts]
    listed = [tool for value in values for tool in (value if isinstance(value, list) else [value])]
    return text[: opening.start()] + CUT + text[position + len("</tools>") :], read_tools(listed, f"{field}: tools")


def _turn(turn: Assistant, field: str) -> Assistant:
    pieces = list(_blocks(turn.content, "tool_call", field))
    if not (calls := tuple(read_call(_literal(text, field), field) for text, inside in pieces if inside)):
        return turn
    if turn.calls not in ((), calls):
        raise invalid(field, "has some calls in its text, and others beside it")
    text = "\n".join(text.strip() for text, inside in pieces if not inside and text.strip())
    return replace(turn, content=text, calls=calls)


def _results(text: str, field: str) -> Iterator[Any]:
    if "<tool_response>" not in text:
        yield text
        return
    for piece, inside in _blocks(text, "tool_response", field):
        if inside:
            try:
                value = read_literal(piece)
            except ValueError:
                value = piece
            yield value
        elif piece.replace("\\n", "").strip():
            raise invalid(field, "has text outside its <tool_response> blocks")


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
