"""Runs the operations of an OpenAPI document as HTTP requests, at a base URL that the user has given.

The document's own `servers` are never used, since they usually name production.
"""

import logging
import re
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from fctrain.chat import strict_json
from fctrain.tools.sources.configuration import ApiEntry
from fctrain.tools.sources.openapi import FORM, MULTIPART, Operation, Parameter
from fctrain.tools.toolbox import ToolError

if TYPE_CHECKING:
    import httpx

MAX_RESPONSE_BYTES = 16 << 20
CALL_SECONDS = 600  # an agent's own limit, `tool_timeout`, is usually far lower

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_TEXT_TYPE = re.compile(r"^$|^text/|json|xml|yaml|javascript|urlencoded")


@dataclass
class _Response:
    status_code: int
    text: str


class HttpError(Exception):
    """A 4xx or 5xx answer, in the shape in which `failures.result_of_exception` finds those of HTTP libraries."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status}")
        self.response = _Response(status, text)


class HttpApi:
    """Sends operations to one base URL, with the configured headers and query. `label` names it in messages."""

    def __init__(self, entry: ApiEntry, label: str) -> None:
        self._entry, self._secrets = entry.expanded(label)
        self._lock = threading.Lock()
        self._client: httpx.Client | None = None
        self.version = self._entry.version(self._secrets)
        logging.getLogger("httpx").addFilter(self._secrets)  # it logs each URL
        weakref.finalize(self, logging.getLogger("httpx").removeFilter, self._secrets)

    def call(self, operation: Operation, /, **arguments: Any) -> Any:
        import httpx

        try:
            request = self._request(operation, arguments)
            response = self._open().send(request, stream=True)
            try:
                body = _read(response)
            finally:
                response.close()
        except httpx.TimeoutException:
            raise TimeoutError from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            retryable = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
            raise ToolError(self._secrets.hide(f"{type(error).__name__}: {error}"), retryable=retryable) from None
        media_type, status = response.headers.get("content-type", "").lower(), response.status_code
        text = self._secrets.hide(body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff"))
        if status >= 400:
            raise HttpError(status, text)
        if response.has_redirect_location:  # following it could send the key to another host
            raise ToolError(f"HTTP {status}: the server redirects this request, and redirects are not followed")
        if not text.strip():
            return {"status": status}
        if not _TEXT_TYPE.search(media_type):
            return {"status": status, "content_type": media_type, "bytes": len(body)}
        return strict_json.parsed(text, text) if "json" in media_type else text

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
                self._client = None

    def _open(self) -> "httpx.Client":
        import httpx

        with self._lock:
            self._client = self._client or httpx.Client(timeout=httpx.Timeout(30, read=CALL_SECONDS))
            return self._client

    def _request(self, operation: Operation, arguments: Mapping[str, Any]) -> "httpx.Request":
        import httpx

        given: dict[str, list[tuple[Parameter, Any]]] = {}
        for parameter in operation.parameters:
            is_in_body = parameter.location in ("field", "body")
            if parameter.argument in arguments and (is_in_body or arguments[parameter.argument] is not None):
                given.setdefault(parameter.location, []).append((parameter, arguments[parameter.argument]))

        def pairs(location: str) -> list[tuple[str, str]]:
            return [pair for parameter, value in given.get(location, ()) for pair in _pairs(parameter, value)]

        base, _, base_query = str(self._entry.url).partition("?")
        query = urlencode([*self._entry.query.items(), *pairs("query")], quote_via=quote)
        query = "&".join(filter(None, [base_query, query]))
        url = base.rstrip("/") + _path(operation.path, given.get("path", [])) + (f"?{query}" if query else "")
        headers = httpx.Headers({"Accept": "application/json, */*;q=0.5"}, encoding="utf-8")
        headers.update({parameter.name: _joined(parameter, value) for parameter, value in given.get("header", ())})
        headers.update(self._entry.headers)
        if cookies := [f"{name}={quote(value, safe=',')}" for name, value in pairs("cookie")]:
            headers["Cookie"] = "; ".join(filter(None, [headers.get("Cookie"), *cookies]))
        content: dict[str, Any] = {}
        if operation.has_fields or "body" in given:
            fields = {parameter.name: value for parameter, value in given.get("field", ())}
            content = _content(str(operation.media_type), fields if operation.has_fields else given["body"][0][1])
            if "content" in content:
                headers["Content-Type"] = str(operation.media_type)
        return self._open().build_request(operation.method, url, headers=headers, **content)


def _read(response: "httpx.Response") -> bytes:
    body, deadline = bytearray(), time.monotonic() + CALL_SECONDS
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise ToolError(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MiB; ask for less")
        if time.monotonic() > deadline:
            raise TimeoutError
    return bytes(body)


def _path(template: str, given: list[tuple[Parameter, Any]]) -> str:
    """Fills in a path. A value stays inside its segment, so that a model cannot reach another operation with it."""
    values = {parameter.name: _joined(parameter, value, escape=True) for parameter, value in given}
    # Some documents tell two operations of one path apart with a fragment.
    segments = template.partition("#")[0].removeprefix("/").split("/")
    filled = [re.sub(r"\{([^{}]+)\}", lambda match: values.get(match[1], ""), segment) for segment in segments]
    for segment, text in zip(segments, filled, strict=True):
        if text != segment and text in ("", ".", ".."):
            raise ToolError(f"{segment.strip('{}')} must not be empty, . or ..", retryable=True)
    return "/" + "/".join(filled)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else strict_json.dumps(value)


def _joined(parameter: Parameter, value: Any, *, escape: bool = False) -> str:
    """Writes a value of a path or header, in OpenAPI's `simple`, `label` or `matrix` style."""

    def text(item: Any) -> str:
        return quote(_text(item), safe="") if escape else _text(item)

    if parameter.style == "json":
        return text(strict_json.dumps(value))
    if isinstance(value, dict):
        items = [f"{text(key)}{'=' if parameter.explode else ','}{text(item)}" for key, item in value.items()]
    else:
        items = [text(item) for item in (value if isinstance(value, list) else [value])]
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(items)
    if parameter.style == "matrix":
        prefix = ";" if parameter.explode and isinstance(value, dict) else f";{parameter.name}="
        return prefix + (prefix if parameter.explode else ",").join(items)
    return ",".join(items)


def _pairs(parameter: Parameter, value: Any) -> Iterator[tuple[str, str]]:
    """Writes a value of a query, cookie or form, in OpenAPI's `form`, `deepObject` or delimited styles."""
    name = parameter.name
    if parameter.style == "json":
        yield name, strict_json.dumps(value)
    elif parameter.style == "deepObject" and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _pairs(Parameter(name, f"{name}[{key}]", "query", "deepObject"), item)
    elif isinstance(value, dict) and parameter.explode:
        yield from ((key, _text(item)) for key, item in value.items())
    elif isinstance(value, list) and parameter.explode:
        yield from ((name, _text(item)) for item in value)
    elif isinstance(value, dict | list):
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        yield name, _DELIMITERS.get(parameter.style, ",").join(map(_text, items))
    else:
        yield name, _text(value)


def _content(media_type: str, body: Any) -> dict[str, Any]:
    """Returns the keywords with which httpx sends a body."""
    if media_type not in (FORM, MULTIPART) or not isinstance(body, dict):
        return {"content": (strict_json.dumps(body) if "json" in media_type else _text(body)).encode()}
    fields = [
        (name, _text(item))
        for name, value in body.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    if media_type == FORM:
        return {"content": urlencode(fields).encode()}
    return {"files": [(name, (None, text)) for name, text in fields]}
