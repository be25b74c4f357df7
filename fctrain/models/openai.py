"""A model behind an OpenAI-compatible server, such as vLLM, llama.cpp or Ollama, as a `ChatModel`."""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import Reply, Request
from fctrain.chat.wire import row_dict
from fctrain.data.fields import objects, read_call, read_reply
from fctrain.errors import FctrainError, RequestError, RowError
from fctrain.models.http import Service

DEFAULT_URL = "https://api.openai.com/v1"

_THINKING = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)


def openai_service(base_url: str | None, timeout: float) -> Service:
    url, key = base_url or os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY", "").strip()
    if not url and not key:
        raise FctrainError("Give the server as --base-url, or set OPENAI_API_KEY to use OpenAI's own.")
    if not (key.isascii() and key.isprintable()):
        raise FctrainError("OPENAI_API_KEY holds a character that no key has.")
    return Service(
        f"{(url or DEFAULT_URL).rstrip('/').removesuffix('/chat/completions')}/chat/completions", key, timeout
    )


@dataclass(frozen=True)
class OpenAiModel:
    """It may be called from several threads. A request that fails raises RequestError."""

    name: str
    service: Service
    max_new_tokens: int = 1024

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return list(map(self._reply, requests))

    def _reply(self, request: Request) -> Reply:
        names = _portable_names(request.prompt)
        match self.service.post(self._body(request, names)):
            case {"choices": [{"message": dict(message), **choice}, *_]}:
                cut_off = choice.get("finish_reason") == "length"
            case _:
                raise RequestError("the server's answer has no choices[0].message")
        text = strict_json.dumps(message) if message.get("tool_calls") else str(message.get("content") or "")
        turn = Malformed("the reply ran into the token limit") if cut_off else _turn(message, names)
        return Reply(text, turn, cut_off)

    def _body(self, request: Request, names: dict[str, str]) -> dict[str, Any]:
        row = row_dict(request.prompt)
        for message in row["messages"]:
            message.pop("weight", None)
            message.pop("reasoning_content", None)
            for call in (entry["function"] for entry in message.get("tool_calls", ())):
                call |= {"name": names[call["name"]], "arguments": strict_json.dumps(call["arguments"])}
        for tool in row["tools"]:
            tool["function"]["name"] = names[tool["function"]["name"]]
        # OpenAI's newer models refuse the old name of the limit, and some other servers know only that one.
        limit = "max_completion_tokens" if self.service.url.startswith(DEFAULT_URL) else "max_tokens"
        body = {"model": self.name, "messages": row["messages"], "temperature": request.temperature}
        body[limit] = self.max_new_tokens
        if request.seed:
            body["seed"] = zlib.crc32(request.seed.encode()) >> 1
        if row["tools"]:
            body |= {"tools": row["tools"], "tool_choice": "auto", "parallel_tool_calls": True}
        return body


def _portable_names(prompt: Conversation) -> dict[str, str]:
    """A different name for each tool, of the letters that hosted APIs allow."""
    own = dict.fromkeys([tool.name for tool in prompt.tools] + [call.name for call in prompt.calls()])
    names: dict[str, str] = {}
    for name in own:
        portable = stem = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
        number = 1
        while portable != name and (portable in own or portable in names.values()):
            number += 1
            portable = f"{stem[:58]}_{number}"
        names[name] = portable
    return names


def _turn(message: dict[str, Any], names: dict[str, str]) -> Assistant | Malformed:
    own = {portable: name for name, portable in names.items()}
    calls = []
    try:
        text, reasoning = read_reply(message, "content", "message")
        for entry, field in objects(message.get("tool_calls") or [], "tool_calls"):
            if isinstance(function := entry.get("function"), dict):
                name, arguments = str(function.get("name")), function.get("arguments")
                entry = {"name": own.get(name, name), "arguments": {} if arguments in ([], "[]") else arguments}
            calls.append(read_call(entry, field))
    except RowError as error:
        return Malformed(str(error))
    if thinking := _THINKING.match(text):
        text, reasoning = text[thinking.end() :], thinking[1].strip()
    return Assistant(text, tuple(calls), reasoning=reasoning)
