"""A model behind MiniMax's `chatcompletion_pro`, as a `ChatModel`. It has no call ids, and one call to a message."""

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
LOWEST_TEMPERATURE = 0.01  # it refuses 0

_PATH = "/text/chatcompletion_pro"
_BOT = "Assistant"
_DEFAULT_SETTING = "You are a helpful assistant."  # it refuses a bot without one


def minimax_url(base_url: str) -> str:
    path, _, query = base_url.partition("?")
    if not query and (group := os.environ.get("MINIMAX_GROUP_ID", "").strip()):
        query = urlencode({"GroupId": group})
    if not query and base_url == MINIMAX_URL:
        raise FctrainError("Set MINIMAX_GROUP_ID to the GroupId of your MiniMax account.")
    return f"{path.rstrip('/').removesuffix(_PATH).removesuffix('/v1')}/v1{_PATH}?{query}".removesuffix("?")


@dataclass(frozen=True)
class MiniMaxModel:
    """It may be called from several threads. A request that fails raises RequestError."""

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
        calls = [m["function_call"] for m in messages if m.get("function_call")]
        calls = calls or list(filter(None, [answer.get("function_call")]))
        words = "\n".join(str(m["text"]) for m in messages if m.get("text")) or str(answer.get("reply") or "")
        turn = read_turn({"content": words, "tool_calls": [{"function": call} for call in calls]}, names)
        text = strict_json.dumps({"text": words, "function_calls": calls}) if calls else words
        return Reply(text, CUT_OFF if cut_off else turn, cut_off, read_usage(answer, seconds))

    def _body(self, request: Request, names: dict[str, str]) -> dict[str, Any]:
        prompt = request.prompt
        setting = "\n\n".join(message.content for message in prompt.messages if isinstance(message, System))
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
            "mask_sensitive_info": False,  # or it would blank out addresses and phone numbers in the arguments
            "bot_setting": [{"bot_name": _BOT, "content": setting or _DEFAULT_SETTING}],
            "reply_constraints": {"sender_type": "BOT", "sender_name": _BOT},
            "messages": _messages(prompt, names),
            **({"functions": functions} if functions else {}),
        }


def _messages(prompt: Conversation, names: dict[str, str]) -> list[dict[str, Any]]:
    """Each call is a message, and its result is the next."""
    messages: list[dict[str, Any]] = []
    open_calls: list[ToolCall] = []
    beside = ""
    for message in prompt.messages:
        match message:
            case User(text):
                messages.append({"sender_type": "USER", "sender_name": "User", "text": text})
            case Assistant(text, ()):
                messages.append({"sender_type": "BOT", "sender_name": _BOT, "text": text})
            case Assistant(text, calls):
                beside, open_calls = text, list(calls)
            case ToolResult(text):
                call = open_calls.pop(0)
                made = {"name": names[call.name], "arguments": call.arguments_json}
                messages.append({"sender_type": "BOT", "sender_name": _BOT, "text": beside, "function_call": made})
                messages.append({"sender_type": "FUNCTION", "sender_name": _BOT, "text": text})
                beside = ""
    return messages
