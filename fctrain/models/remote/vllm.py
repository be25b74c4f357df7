"""Samples from a vLLM server for DPO mining. The adapter being trained is loaded into the server for each round.

The server is sent token ids and returns raw text. The prompt is therefore the same as in training, whatever chat
template the server has, and a malformed call is judged by fctrain and not dropped by the server's tool parser.
"""

import uuid
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx

from fctrain.chat import strict_json
from fctrain.chat.encoder import Encoder
from fctrain.chat.model import Reply, Request, reply_of
from fctrain.chat.truncation import fit_prompt
from fctrain.errors import FctrainError, PromptTooLong, RequestError
from fctrain.models.remote.http import Service, key_from

CONCURRENCY = 64
TIMEOUT = 600.0
MANAGEMENT_TIMEOUT = 120.0  # for listing the models, and for loading or unloading an adapter


@dataclass(frozen=True)
class VllmModel:
    """A model or an adapter on a vLLM server, as a `ChatModel`. It sends a batch of requests concurrently."""

    name: str
    service: Service
    encoder: Encoder
    window: int
    max_new_tokens: int

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        pool = ThreadPoolExecutor(CONCURRENCY)
        try:
            return list(pool.map(self._reply, requests))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _reply(self, request: Request) -> Reply:
        dialect = self.encoder.dialect
        if (prompt := fit_prompt(request.prompt, self.encoder, self.window)) is None:
            raise PromptTooLong(f"The tools and the last exchange exceed the window of {self.window} tokens.")
        body = {
            "model": self.name,
            "prompt": prompt.tolist(),
            "max_tokens": self.max_new_tokens,
            "temperature": request.temperature,
            "seed": zlib.crc32(request.seed.encode()),
            "stop_token_ids": self.encoder.stop_ids,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            # Without these, the server would take its values from the model's generation_config.json.
            "top_p": 1.0,
            "top_k": -1,
            "repetition_penalty": 1.0,
        }
        match self.service.post(body)[0]:
            case {"choices": [{"text": str(text), "finish_reason": ("stop" | "length") as reason}, *_]}:
                return reply_of(
                    self.encoder.opened_reasoning(prompt) + text, reason == "length", dialect, request.prompt.tools
                )
        raise RequestError(f"{self.service.address} sent no finished completion.")


def vllm_service(url: str) -> Service:
    return Service(url.rstrip("/").removesuffix("/v1") + "/v1", key_from("VLLM_API_KEY"), TIMEOUT)


def served_models(service: Service) -> list[dict[str, Any]]:
    """Lists the base models that the server runs, without the adapters that are loaded on them."""
    try:
        models = strict_json.loads(_send(service, "GET", "models"))["data"]
        return [model for model in models if not model.get("parent")]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FctrainError(f"{service.address} does not list its models, as vLLM does.") from error


@contextmanager
def serving_adapter(
    service: Service, adapter: Path | None, encoder: Encoder, window: int, max_new_tokens: int
) -> Iterator[VllmModel]:
    """Loads the LoRA `adapter` into a vLLM server for a `with` block, and yields a model that samples from it.

    With no adapter, the base model answers. `window` is its context length in tokens. The server must see the adapter's
    folder at the same path. The adapter gets a new name each time, so that one left over from an earlier round cannot
    answer in its place.
    """
    name = f"fctrain-{uuid.uuid4().hex}" if adapter else served_models(service)[0]["id"]
    if adapter:
        _send(service, "POST", "load_lora_adapter", {"lora_name": name, "lora_path": str(adapter.resolve())})
    try:
        yield VllmModel(name, replace(service, url=f"{service.url}/completions"), encoder, window, max_new_tokens)
    finally:
        service.close()
        if adapter:
            with suppress(FctrainError):  # The samples are saved, and the server evicts an idle adapter by itself.
                _send(service, "POST", "unload_lora_adapter", {"lora_name": name})


def _send(service: Service, method: str, path: str, body: dict[str, str] | None = None) -> str:
    try:
        response = replace(service, url=f"{service.url}/{path}", timeout=MANAGEMENT_TIMEOUT).send(method, body)
    except FctrainError as error:
        raise FctrainError(f"Cannot reach the mining server: {error}") from error
    except httpx.RequestError as error:
        reason = service.quote_safely(str(error))
        raise FctrainError(f"Cannot reach the mining server, {service.address}: {reason}.") from error
    if not 200 <= response.status < 300:
        message = service.quote_safely(response.text)
        raise FctrainError(
            f"{service.address}/{path} answers HTTP {response.status}: {message}. vLLM needs --enable-lora, "
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True and sight of the run folder. Its key is read from VLLM_API_KEY."
        )
    return response.text
