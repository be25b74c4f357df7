"""A client for the chat completions API of OpenAI and of compatible servers: vLLM, llama.cpp, Ollama and Zhipu."""

import re
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import CUT_OFF, Reply, Request
from fctrain.chat.reasoning import UNFINISHED_REASONING
from fctrain.console import log
from fctrain.errors import FctrainError, RequestError
from fctrain.models.remote.adjustments import ADJUSTMENTS, TOKEN_LIMITS, Adjustment, Body
from fctrain.models.remote.errors import BadRequest, says_unsupported
from fctrain.models.remote.extras import BODY_FLAG
from fctrain.models.remote.history import request_messages, server_fields_of
from fctrain.models.remote.hosted import portable_names, read_turn, read_usage
from fctrain.models.remote.http import Service

DEFAULT_URL = "https://api.openai.com/v1"
ZHIPU_URL = "https://open.bigmodel.cn/api/paas/v4"

# These finish reasons mean that the server, and not the model, ended the reply.
_ABORTED = ("content_filter", "sensitive", "network_error", "model_context_window_exceeded", "abort", "error")
_REASONING_CUT_OFF = (
    "ran into its token limit, which counts its reasoning too. Raise --max-new-tokens, or for --user set max_tokens "
    "in --extra-body."
)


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
    """A model behind an OpenAI-compatible server. It is thread-safe, and a failed request raises RequestError.

    If the server refuses a part of the request, such as the temperature, that part is changed from then on.
    """

    name: str
    service: Service
    max_new_tokens: int = 1024
    adapt: Callable[[Body], Body] = dict  # Changes each request for one provider. The default only copies it.
    notes: list[str] = field(default_factory=list, init=False)  # what it has warned of, as it bears on the scores
    _adjustments: list[Adjustment] = field(default_factory=list, init=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return list(map(self._reply, requests))

    def _reply(self, request: Request) -> Reply:
        names = portable_names(request.prompt)
        answer, seconds = self._post(self.adapt(self._body(request, names)))
        match answer:
            case {"choices": [{"finish_reason": str(reason)}, *_]} if reason in _ABORTED:
                raise RequestError(f"the server ended the reply: {reason}", retryable=reason.endswith("error"))
            case {"choices": [{"message": dict(message), **choice}, *_]}:
                cut_off = choice.get("finish_reason") == "length"
            case _:
                raise RequestError("the server's answer has no choices[0].message", retryable=True)
        turn = read_turn(message, names)
        if isinstance(turn, Assistant):
            turn = replace(turn, server_fields=server_fields_of(message, turn))
        if cut_off and _has_reasoned(answer, turn):
            self._warn_once(_REASONING_CUT_OFF)
        return Reply(_reply_text(message), CUT_OFF if cut_off else turn, cut_off, read_usage(answer, seconds))

    def _body(self, request: Request, names: dict[str, str]) -> Body:
        messages = request_messages(request.prompt, names)
        body: Body = {"model": self.name, "messages": messages, "temperature": request.temperature}
        if all(self.service.extras.body.get(name) is None for name in TOKEN_LIMITS):
            # OpenAI's newer models refuse `max_tokens`, and some other servers know only that name.
            limit = "max_completion_tokens" if self.service.url.startswith(DEFAULT_URL) else "max_tokens"
            body[limit] = self.max_new_tokens
        if request.seed:
            body["seed"] = zlib.crc32(request.seed.encode()) >> 1
        if tools := [tool.definition for tool in request.prompt.tools]:
            for tool in tools:
                tool["function"]["name"] = names[tool["function"]["name"]]
            body |= {"tools": tools, "tool_choice": "auto", "parallel_tool_calls": True}
        return body

    def _post(self, plain_body: Body) -> tuple[dict[str, Any], float]:
        """Posts the request, and again with each change that a refusal asks for. Changes that helped are kept."""
        adjustments = list(self._adjustments)
        while True:
            body = plain_body
            for adjustment in adjustments:
                body = adjustment.apply(body)
            try:
                response = self.service.post(body)
            except BadRequest as refusal:
                adjustments.append(self._adjustment_for(refusal, body, adjustments))
            else:
                self._keep(adjustments)
                return response

    def _adjustment_for(self, refusal: BadRequest, body: Body, applied: list[Adjustment]) -> Adjustment:
        """Returns a further change to `body` that the refusal asks for. Raises if there is none."""
        extra_body = self.service.extras.body
        for adjustment in ADJUSTMENTS:
            is_open = adjustment not in applied and adjustment.field not in extra_body
            if is_open and adjustment.is_asked_for(refusal.reason) and adjustment.apply(body) != body:
                return adjustment
        for name in extra_body:
            if says_unsupported(re.escape(name), refusal.reason):  # Every other request would be refused too.
                raise FctrainError(f"{self.service.address} refuses {name} as {BODY_FLAG} sets it: {refusal}")
        raise refusal

    def _keep(self, adjustments: list[Adjustment]) -> None:
        with self._lock:
            new = [adjustment for adjustment in adjustments if adjustment not in self._adjustments]
            self._adjustments.extend(new)
        for adjustment in new:
            if adjustment.note:
                self._warn_once(adjustment.note)

    def _warn_once(self, note: str) -> None:
        with self._lock:
            if note not in self.notes:
                self.notes.append(note)
                log.warning("%s %s", self.name, note)


def _reply_text(message: dict[str, Any]) -> str:
    """Returns the reply as reports show it: its text, or as JSON if it has calls. Signatures are left out."""
    content, calls = message.get("content"), message.get("tool_calls")
    if not calls:
        return str(content or "")
    if isinstance(calls, list):
        calls = [call.get("function", call) if isinstance(call, dict) else call for call in calls]
    return strict_json.dumps({"content": content, "tool_calls": calls})


def _has_reasoned(answer: dict[str, Any], turn: Assistant | Malformed) -> bool:
    match answer:
        case {"usage": {"completion_tokens_details": {"reasoning_tokens": int(count)}}} if count:
            return True
    if isinstance(turn, Malformed):
        return turn.reason == UNFINISHED_REASONING
    return bool(turn.reasoning)
