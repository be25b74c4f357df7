"""Reads raw glaive v2 rows, `{system, chat}`. Both are plain text, and `system` lists the tools as JSON objects."""

import re

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolCall, ToolResult, User
from fctrain.data.formats.bodies import Body
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import decoded, invalid, read_call, read_text

_SPEAKER = re.compile(r"(?:^|(?<=<\|endoftext\|>) ?)(USER|ASSISTANT|FUNCTION RESPONSE): ?", re.MULTILINE)
_QUOTED_ARGUMENTS = re.compile(r"""(\{.*?"arguments":\s*)'(.*)'\s*\}""", re.DOTALL)


def read_conversation(row: Body) -> Conversation:
    prompt, brace, rest = read_text(row.take("system") or "", "system").strip().partition("\n{")
    listed, rest = [], (brace + rest).lstrip()
    while rest:
        try:
            tool, end = strict_json.read_value(rest)
        except ValueError as error:
            raise invalid("system", f"lists a tool that is not valid JSON: {error}") from error
        listed.append(tool)
        rest = rest[end:].lstrip()
    prompt = prompt.removeprefix("SYSTEM:").strip().removesuffix(" -")

    before, *parts = _SPEAKER.split(read_text(row.take("chat"), "chat").replace("\r\n", "\n"))
    if before.strip():
        raise invalid("chat", "must begin with USER:")
    messages = [_message(speaker, text) for speaker, text in zip(parts[::2], parts[1::2], strict=True)]
    if prompt:
        messages.insert(0, System(prompt))
    return Conversation(tuple(messages), read_tools(listed, "system: tools", row.unread))


def _message(speaker: str, text: str) -> Message:
    text = text.strip().removesuffix("<|endoftext|>").strip()
    if speaker != "ASSISTANT":
        return User(text) if speaker == "USER" else ToolResult(text)
    text, *calls = text.split("<functioncall>")
    return Assistant(text.strip(), tuple(_call(call.strip()) for call in calls))


def _call(text: str) -> ToolCall:
    """Parses the text after `<functioncall>` in a glaive row, such as `{"name": "f", "arguments": '{"x": 1}'}`.

    That is not JSON: the arguments are between single quotes, and an apostrophe in them is sometimes escaped.
    """
    if quoted := _QUOTED_ARGUMENTS.fullmatch(text):
        text = quoted[1] + re.sub(r"(\\\\)|\\(')", r"\1\2", quoted[2]) + "}"
    return read_call(decoded(text, "chat: <functioncall>"), "chat: <functioncall>")
