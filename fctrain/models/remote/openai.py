"""A client for the chat completions API of OpenAI and of compatible servers: vLLM, llama.cpp, Ollama and Zhipu."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.model import CUT_OFF, Reply, Request
from fctrain.chat.wire import row_dict
from fctrain.errors import RequestError
from fctrain.models.remote.hosted import portable_names, read_turn, read_usage
from fctrain.models.remote.http import Service

DEFAULT_URL = "https://api.openai.com/v1"
ZHIPU_URL = "https://open.bigmodel.cn/api/paas/v4"

Body = dict[str, Any]

# These finish reasons mean that the server, and not the model, ended the reply.
_ABORTED = ("content_filter", "sensitive", "network_error", "model_context_window_exceeded", "abort", "error")


def completions_url(base_url: str) -> str:
    path, mark, query = base_url.partition("?")
    return f"{path.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"


def for_zhipu(body: Body) -> Body:
    """Adapts an OpenAI request body for Zhipu's GLM-4 API.

    That API takes no `seed` or `parallel_tool_calls`, and is made greedy by `do_sample=False`, not by temperature 0.
    """
    greedy = not body["temperature"]
    dropped = {"seed", "parallel_tool_calls"}
    if greedy:
        dropped.add("temperature")
    return {key: value for key, value in body.items() if key not in dropped} | {"do_sample": not greedy}


@dataclass(frozen=True)
class OpenAiModel:
    """A model behind an OpenAI-compatible server. It is thread-safe, and a failed request raises RequestError."""

    name: str
    service: Service
    max_new_tokens: int = 1024
    adapt: Callable[[Body], Body] = dict  # Changes each request for one provider. The default only copies it.

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return list(map(self._reply, requests))

    def _reply(self, request: Request) -> Reply:
        names = portable_names(request.prompt)
        answer, seconds = self.service.post(self.adapt(self._body(request, names)))
        match answer:
            case {"choices": [{"finish_reason": str(reason)}, *_]} if reason in _ABORTED:
                raise RequestError(f"the server ended the reply: {reason}", retryable=reason.endswith("error"))
            case {"choices": [{"message": dict(message), **choice}, *_]}:
                cut_off = choice.get("finish_reason") == "length"
            case _:
                raise RequestError("the server's answer has no choices[0].message", retryable=True)
        text = strict_json.dumps(message) if message.get("tool_calls") else str(message.get("content") or "")
        return Reply(text, CUT_OFF if cut_off else read_turn(message, names), cut_off, read_usage(answer, seconds))

    def _body(self, request: Request, names: dict[str, str]) -> Body:
        row = row_dict(request.prompt)
        for message in row["messages"]:
            message.pop("weight", None)
            message.pop("reasoning_content", None)
            for call in (entry["function"] for entry in message.get("tool_calls", ())):
                call |= {"name": names[call["name"]], "arguments": strict_json.dumps(call["arguments"])}
        for tool in row["tools"]:
            tool["function"]["name"] = names[tool["function"]["name"]]
        # OpenAI's newer models refuse `max_tokens`, and some other servers know only that name.
        limit = "max_completion_tokens" if self.service.url.startswith(DEFAULT_URL) else "max_tokens"
        body = {"model": self.name, "messages": row["messages"], "temperature": request.temperature}
        body[limit] = self.max_new_tokens
        if request.seed:
            body["seed"] = zlib.crc32(request.seed.encode()) >> 1
        if row["tools"]:
            body |= {"tools": row["tools"], "tool_choice": "auto", "parallel_tool_calls": True}
        return body
