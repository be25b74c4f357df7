"""Parsing the model names that users write, as after `--model`, and opening them. Only a local model imports torch."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from fctrain.chat.model import ChatModel
from fctrain.errors import FctrainError
from fctrain.models.remote.extras import BODY_FLAG, HEADERS_FLAG, Extras, RequestExtras, read_bodies, read_headers
from fctrain.models.remote.http import Service, key_from
from fctrain.models.remote.minimax import MINIMAX_URL, MiniMaxModel, minimax_url
from fctrain.models.remote.openai import DEFAULT_URL, ZHIPU_URL, OpenAiModel, completions_url, for_zhipu
from fctrain.models.remote.tfserving import predict_url
from fctrain.models.settings import ModelSettings
from fctrain.urls import host_of, without_secrets

if TYPE_CHECKING:
    from fctrain.models.local.saved import SavedModel

CLASSIFIER = "tfserving"

T = TypeVar("T")

# For each kind of server, the environment variable that holds its key, and the provider's default endpoint.
_KINDS = {
    "openai": ("OPENAI_API_KEY", DEFAULT_URL),
    "glm": ("ZHIPUAI_API_KEY", ZHIPU_URL),
    "minimax": ("MINIMAX_API_KEY", MINIMAX_URL),
    CLASSIFIER: ("TFSERVING_API_KEY", None),
}
_REMOTE = re.compile(r"(?P<kind>\w+):(?P<name>.*?)(@(?P<url>https?://[^#]*))?(#(?P<variable>.*))?", re.DOTALL)
# In a model's name, this is a URL that lacks its scheme: an `@`, and then credentials, a port or a query.
_URL_IN_NAME = re.compile(r"@.*(@|://|\?|:\d+(/|$))", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """A parsed model name.

    A model behind a server is written as `KIND:NAME[@URL][#KEY_VARIABLE]`. A local model has no kind, and its name is a
    Hub name or a folder.
    """

    name: str
    kind: str | None = None
    url: str | None = field(default=None, repr=False)
    key_variable: str | None = None
    extras: RequestExtras = field(default_factory=RequestExtras)

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.kind else self.name


def read_spec(text: str) -> ModelSpec:
    """Parses a model name. An existing folder is always a local model, even if its name has a colon in it."""
    match = _REMOTE.fullmatch(text)
    if not match or os.path.isdir(text):  # noqa: PTH112 (Path.is_dir raises for a very long name.)
        return ModelSpec(text)
    kind, name, url, variable = match.group("kind", "name", "url", "variable")
    if kind not in _KINDS or not name:
        raise FctrainError(
            f"A server's model is KIND:NAME, where KIND is one of {', '.join(_KINDS)}; not {without_secrets(text)}."
        )
    if _URL_IN_NAME.search(name):
        raise FctrainError(f"In {kind}:{name.partition('@')[0]}, the URL after @ must begin with http:// or https://.")
    if variable is not None and not (variable.isidentifier() and key_from(variable)):
        raise FctrainError(f"In {kind}:{name}, what follows # must name an environment variable that holds the key.")
    return ModelSpec(name, kind, url, variable)


def specs_named(
    names: Sequence[str],
    urls: Sequence[str],
    temperature: float,
    *,
    extra_body: Extras = None,
    extra_headers: Extras = None,
) -> list[ModelSpec]:
    """Parses the model names of a command line, and gives each served model its URL, extra fields and extra headers.

    `urls` holds one URL for all the served models that have none, or one for each of them, in order. The extras are
    likewise for all served models or for each. `temperature` is only checked against each provider's limit.
    """
    specs = [read_spec(name) for name in names]
    without_url = [index for index, spec in enumerate(specs) if spec.kind and not spec.url]
    for index, url in _spread(urls, without_url, "--base-url").items():
        specs[index] = replace(specs[index], url=url)

    served = [index for index, spec in enumerate(specs) if spec.kind]
    given_headers = read_headers(extra_headers)
    if len(given_headers) == 1 and len({_server_of(specs[index]) for index in served}) > 1:
        raise FctrainError(
            f"A header may hold a key, and these models are on different servers. Give {HEADERS_FLAG} once for each "
            "served model, with {} for none."
        )
    bodies, headers = _spread(read_bodies(extra_body), served, BODY_FLAG), _spread(given_headers, served, HEADERS_FLAG)
    for index in served:
        specs[index] = replace(specs[index], extras=RequestExtras(bodies.get(index, {}), headers.get(index, {})))

    for spec in specs:
        if temperature > 1 and spec.kind in ("glm", "minimax"):
            raise FctrainError(f"{spec} takes a --temperature of at most 1.")
    return specs


def _spread(values: Sequence[T], indices: Sequence[int], flag: str) -> dict[int, T]:
    """Maps the indices of the models that take a flag to its values: the only one, or one for each in order."""
    if not values:
        return {}
    if not indices:
        raise FctrainError(f"No model needs {flag}. A server's model is written with its kind, as in openai:NAME.")
    if len(values) == 1:
        return dict.fromkeys(indices, values[0])
    if len(values) != len(indices):
        raise FctrainError(f"Give {flag} once for all {len(indices)} served model(s), or once for each.")
    return dict(zip(indices, values, strict=True))


def _server_of(spec: ModelSpec) -> str | None:
    return host_of(spec.url) if spec.url else spec.kind


def open_chat_model(spec: ModelSpec, settings: ModelSettings) -> ChatModel:
    """Returns a model that is ready to reply: a client for a served one, or a local one with its weights loaded."""
    if spec.kind == CLASSIFIER:
        raise FctrainError(f"{spec} is an intent classifier, and cannot chat.")
    if spec.kind:
        return served_model(spec, service_of(spec, settings), settings)
    return find_local(spec, settings).load()


def served_model(spec: ModelSpec, service: Service, settings: ModelSettings) -> ChatModel:
    """Returns the client that chats with a model behind a server, in MiniMax's API or the OpenAI-compatible one."""
    if spec.kind == "minimax":
        return MiniMaxModel(spec.name, service, settings.max_new_tokens)
    return OpenAiModel(spec.name, service, settings.max_new_tokens, for_zhipu if spec.kind == "glm" else dict)


def service_of(spec: ModelSpec, settings: ModelSettings) -> Service:
    """Returns the URL, API key, timeout and retries with which requests are sent to a model behind a server.

    The URL is the spec's own, or else OPENAI_BASE_URL for `openai:`, or else the provider's default if a key is set.
    """
    variable, default_url = _KINDS[str(spec.kind)]
    key = key_from(spec.key_variable or variable)
    url = spec.url
    if not url and spec.kind == "openai":
        url = os.environ.get("OPENAI_BASE_URL")
    if not url and key:
        url = default_url
    if not url:
        advice = f", or set {variable} to use its makers' own" if default_url else ""
        raise FctrainError(f"Give the server of {spec} as --base-url{advice}.")
    if spec.kind == CLASSIFIER:
        url = predict_url(url, spec.name)
    elif spec.kind == "minimax":
        url = minimax_url(url)
    else:
        url = completions_url(url)
    return Service(url, key, settings.timeout, settings.retries, extras=spec.extras)


def find_local(spec: ModelSpec, settings: ModelSettings) -> "SavedModel":
    """Finds and checks a local model's files, without loading its weights. This is where torch is first imported."""
    from fctrain.models.local.saved import find_saved

    return find_saved(spec.name, settings)
