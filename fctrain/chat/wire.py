"""Converts conversations to dicts in OpenAI's format, with `arguments` as objects, for templates and files."""

from collections.abc import Iterator, Sequence
from itertools import count
from json.encoder import encode_basestring
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import (
    Assistant,
    Conversation,
    Message,
    Preference,
    System,
    ToolCall,
    ToolResult,
    ToolSpec,
    User,
)


def message_dicts(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Returns the messages as dicts in OpenAI's format. Calls and their results get the ids `call_1`, `call_2`, etc."""
    call_numbers, result_numbers = count(1), count(1)
    dicts: list[dict[str, Any]] = []
    for message in messages:
        match message:
            case System(content):
                dicts.append({"role": "system", "content": content})
            case User(content):
                dicts.append({"role": "user", "content": content})
            case ToolResult(content):
                dicts.append({"role": "tool", "tool_call_id": f"call_{next(result_numbers)}", "content": content})
            case Assistant(content, calls, trained, reasoning):
                dicts.append({"role": "assistant", "content": content})
                if reasoning:
                    dicts[-1]["reasoning_content"] = reasoning
                if calls:
                    dicts[-1]["tool_calls"] = [
                        {
                            "id": f"call_{next(call_numbers)}",
                            "type": "function",
                            "function": {"name": call.name, "arguments": call.arguments},
                        }
                        for call in calls
                    ]
                if not trained:
                    dicts[-1]["weight"] = 0
    return dicts


def row_dict(item: Conversation | Preference) -> dict[str, Any]:
    """Converts a conversation to `{messages, tools}`, or a DPO pair to `{prompt, chosen, rejected, tools}`.

    The messages are in OpenAI's format. This is the row that `fctrain data convert` writes.
    """
    if isinstance(item, Conversation):
        return {"messages": message_dicts(item.messages), "tools": [tool.definition for tool in item.tools]}
    prompt = item.prompt.messages
    return {
        "prompt": message_dicts(prompt),
        "chosen": message_dicts(prompt + item.chosen)[len(prompt) :],
        "rejected": message_dicts(prompt + item.rejected)[len(prompt) :],
        "tools": [tool.definition for tool in item.prompt.tools],
        **({"rated": True} if item.rated else {}),
    }


def row_json(item: Conversation | Preference) -> str:
    """Returns a conversation or a DPO pair as one line of JSON in OpenAI's format, the same as dumping `row_dict`."""
    if isinstance(item, Preference):
        return strict_json.dumps(row_dict(item))
    # A large data set is hashed and saved through this, so the tools and arguments are not parsed and written again.
    call_numbers, result_numbers = count(1), count(1)
    messages = []
    for message in item.messages:
        content = f'"content": {encode_basestring(message.content)}'
        if isinstance(message, Assistant):
            messages.append(f'{{"role": "assistant", {content}{_turn_json(message, call_numbers)}}}')
        elif isinstance(message, ToolResult):
            messages.append(f'{{"role": "tool", "tool_call_id": "call_{next(result_numbers)}", {content}}}')
        else:
            role = "user" if isinstance(message, User) else "system"
            messages.append(f'{{"role": "{role}", {content}}}')
    tools = [tool.definition_json for tool in item.tools]
    return f'{{"messages": [{", ".join(messages)}], "tools": [{", ".join(tools)}]}}'


def _turn_json(turn: Assistant, call_numbers: Iterator[int]) -> str:
    """Returns the JSON text that follows an assistant message's content: any reasoning, calls and weight."""
    text = f', "reasoning_content": {encode_basestring(turn.reasoning)}' if turn.reasoning else ""
    if turn.calls:
        calls = [
            f'{{"id": "call_{next(call_numbers)}", "type": "function", '
            f'"function": {{"name": {encode_basestring(call.name)}, "arguments": {call.arguments_json}}}}}'
            for call in turn.calls
        ]
        text += f', "tool_calls": [{", ".join(calls)}]'
    return text if turn.trained else f'{text}, "weight": 0'


def preference_from_dict(row: dict[str, Any]) -> Preference:
    """Reads back a DPO pair that `row_dict` wrote, exactly as it was.

    It is for files that fctrain saved itself. The readers in `data/formats` would tidy the text, and so change it.
    """
    prompt, chosen, rejected = (tuple(map(message_from_dict, row[key])) for key in ("prompt", "chosen", "rejected"))
    tools = tuple(map(ToolSpec.of, row["tools"]))
    return Preference(Conversation(prompt, tools), chosen, rejected, row.get("rated", False))


def message_from_dict(message: dict[str, Any]) -> Message:
    """Reads back one message that `message_dicts` wrote."""
    match message["role"]:
        case "system":
            return System(message["content"])
        case "user":
            return User(message["content"])
        case "tool":
            return ToolResult(message["content"])
    calls = tuple(ToolCall.of(**call["function"]) for call in message.get("tool_calls", ()))
    return Assistant(message["content"], calls, message.get("weight") != 0, message.get("reasoning_content", ""))
