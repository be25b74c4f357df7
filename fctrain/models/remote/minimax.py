"""A client for MiniMax's `chatcompletion_pro` API, in which calls have no ids and a message holds at most one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, System, ToolCall, ToolResult, User
from fctrain.chat.model import CUT_OFF, Reply, Request
from fctrain.errors import FctrainError, RequestError
from fctrain.models.remote.hosted import portable_names, read_turn, read_usage
from fctrain.models.remote.http import Service

MINIMAX_URL = "https://api.minimax.chat"
LOWEST_TEMPERATURE = 0.01  # The API refuses a temperature of 0.

_PATH = "/text/chatcompletion_pro"
_BOT = "Assistant"
_DEFAULT_SYSTEM_PROMPT = "You are a helpful assistant."  # The API refuses a bot that has no system prompt.


def minimax_url(base_url: str) -> str:
    """Returns the URL of MiniMax's chat endpoint under `base_url`.

    MiniMax needs the account's GroupId in the query. If the URL has no query, it is read from $MINIMAX_GROUP_ID.
    """
    path, _, query = base_url.partition("?")
    if not query and (group := os.environ.get("MINIMAX_GROUP_ID", "").strip()):
        query = urlencode({"GroupId": group})
    if not query and base_url == MINIMAX_URL:
        raise FctrainError("Set MINIMAX_GROUP_ID to the GroupId of your MiniMax account.")
    return f"{path.rstrip('/').removesuffix(_PATH).removesuffix('/v1')}/v1{_PATH}?{query}".removesuffix("?")


@dataclass(frozen=True)
class MiniMaxModel:
    """A model behind MiniMax's API, as a `ChatModel`. It is thread-safe, and a failed request raises RequestError."""

    name: str
    service: Service
    max_new_tokens: int = 1024

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return list(map(self._reply, requests))

    def _reply(self, request: Request) -> Reply:
        names = portable_names(request.prompt)
        answer, seconds = self.service.post(self._body(request, names))
        match answer:
            case {"input_sensitive": True} | {"output_sensitive": True}:
                raise RequestError("the server flagged the request or the reply as sensitive")
            case {"choices": [{"messages": list(messages), **choice}, *_]} if all(type(m) is dict for m in messages):
                cut_off = choice.get("finish_reason") in ("length", "max_output")
            case {"reply": str()} if answer["reply"] or answer.get("function_call"):
                messages, cut_off = [], False
            case _:
                raise RequestError("the server's answer has no choices[0].messages", retryable=True)
        calls = [message["function_call"] for message in messages if message.get("function_call")]
        if not calls and answer.get("function_call"):
            calls = [answer["function_call"]]
        content = "\n".join(str(message["text"]) for message in messages if message.get("text"))
        content = content or str(answer.get("reply") or "")
        turn = read_turn({"content": content, "tool_calls": [{"function": call} for call in calls]}, names)
        text = strict_json.dumps({"text": content, "function_calls": calls}) if calls else content
        return Reply(text, CUT_OFF if cut_off else turn, cut_off, read_usage(answer, seconds))

    def _body(self, request: Request, names: dict[str, str]) -> dict[str, Any]:
        prompt = request.prompt
        system_prompt = "\n\n".join(message.content for message in prompt.messages if isinstance(message, System))
        functions = [
            {
                "name": names[tool.name],
                "description": tool.description or tool.name,
                "parameters": tool.parameters or {"type": "object", "properties": {}},
            }
            for tool in prompt.tools
        ]
        return {
            "model": self.name,
            "tokens_to_generate": self.max_new_tokens,
            "temperature": max(request.temperature, LOWEST_TEMPERATURE),
            "mask_sensitive_info": False,  # Otherwise it blanks out addresses and phone numbers in the arguments.
            "bot_setting": [{"bot_name": _BOT, "content": system_prompt or _DEFAULT_SYSTEM_PROMPT}],
            "reply_constraints": {"sender_type": "BOT", "sender_name": _BOT},
            "messages": _messages(prompt, names),
            **({"functions": functions} if functions else {}),
        }


def _messages(prompt: Conversation, names: dict[str, str]) -> list[dict[str, Any]]:
    """Converts a conversation to MiniMax's messages, in which each call is directly followed by its result."""
    messages: list[dict[str, Any]] = []
    open_calls: list[ToolCall] = []
    call_text = ""  # The text that the assistant wrote along with its calls. It is sent with the first of them.
    for message in prompt.messages:
        match message:
            case User(text):
                messages.append({"sender_type": "USER", "sender_name": "User", "text": text})
            case Assistant(text, ()):
                messages.append({"sender_type": "BOT", "sender_name": _BOT, "text": text})
            case Assistant(text, calls):
                call_text, open_calls = text, list(calls)
            case ToolResult(text):
                call = open_calls.pop(0)
                function_call = {"name": names[call.name], "arguments": call.arguments_json}
                messages.append(
                    {"sender_type": "BOT", "sender_name": _BOT, "text": call_text, "function_call": function_call}
                )
                messages.append({"sender_type": "FUNCTION", "sender_name": _BOT, "text": text})
                call_text = ""
    return messages
