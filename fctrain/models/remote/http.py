"""Posting JSON to a model's server, with retries. An error says whether other requests can still succeed."""

import base64
import os
import random
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx

from fctrain.chat import strict_json
from fctrain.console import escape_controls
from fctrain.errors import FctrainError, PromptTooLong, RequestError
from fctrain.models.remote.errors import CONTEXT_EXCEEDED, BadRequest, RetryPolicy, ServerFailure, find_failure
from fctrain.models.remote.extras import RequestExtras
from fctrain.models.remote.transport import Response, ResponseTooLarge, send
from fctrain.urls import without_secrets

MAX_WAIT_SECONDS = 120.0
MAX_MESSAGE_LENGTH = 300
HIDDEN = "[key]"
# Most headers and query values are no secrets, so a short one, such as "1" or "json", stays in a server's error.
MIN_SECRET_LENGTH = 8
# A key is also removed from replies, unless it is as short as the placeholders for local servers, such as "ollama".
MIN_REAL_KEY_LENGTH = 20


@dataclass(frozen=True)
class Service:
    """One endpoint of a server, with its key, its retry settings and a connection pool that threads can share."""

    url: str = field(repr=False)
    key: str = field(default="", repr=False)
    timeout: float = 120.0  # The seconds that one attempt at a request may take in all.
    retries: int = 4
    first_wait: float = 1.0  # The seconds before the first retry. Each later wait is twice as long, with jitter.
    closed: threading.Event = field(default_factory=threading.Event)
    client: httpx.Client = field(default_factory=lambda: httpx.Client(limits=httpx.Limits(max_connections=None)))
    extras: RequestExtras = field(default_factory=RequestExtras)

    @property
    def address(self) -> str:
        """The URL for use in messages: without its user name, password and query, which may hold a secret."""
        return without_secrets(self.url)

    def close(self) -> None:
        """Stops all retries. A request that is in flight may still finish, but is not sent again."""
        self.closed.set()

    def post(self, body: Mapping[str, Any]) -> tuple[dict[str, Any], float]:
        """Posts `body` with the user's extra fields, and retries where that can help.

        Returns the response's JSON, and the seconds of that attempt. Raises RequestError if only this request failed,
        and FctrainError if no other request can succeed either.
        """
        body = {name: value for name, value in {**body, **self.extras.body}.items() if value is not None}
        failure = ServerFailure(RetryPolicy.RETRY, "the work was stopped")
        reached = True  # Whether the last attempt got a connection.
        wait = 0.0
        for attempt in range(self.retries + 1):
            if self.closed.wait(wait):
                break
            wait = min(self.first_wait * 2 ** min(attempt, 16) * random.uniform(0.5, 1), MAX_WAIT_SECONDS)
            started = time.perf_counter()
            try:
                response = self.send("POST", body)
            except ResponseTooLarge as error:
                raise RequestError(str(error)) from error
            except httpx.RequestError as error:
                reached = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                failure = ServerFailure(RetryPolicy.RETRY, f"{type(error).__name__}: {error}")
                continue
            reached = True
            text = response.text.replace(self.key, HIDDEN) if len(self.key) >= MIN_REAL_KEY_LENGTH else response.text
            answer = strict_json.parsed(text)
            found = find_failure(response.status, answer, text)
            if found is None:
                return answer, time.perf_counter() - started
            failure = found
            wait = max(wait, _retry_after(response))
            if failure.policy != RetryPolicy.RETRY:
                break
            if wait > MAX_WAIT_SECONDS:  # That is too long to wait, and retrying any sooner would ignore the server.
                failure = ServerFailure(
                    RetryPolicy.RETRY, f"the server asks for a pause of {wait:.0f} s. {failure.message}"
                )
                break
        raise self._error(failure, reached)

    def send(self, method: str, body: Mapping[str, Any] | None) -> Response:
        """Makes one attempt at a request. Raises an httpx.RequestError if no whole response arrives."""
        url = self._parsed_url.copy_with(userinfo=b"")  # httpx logs the URL of each request.
        request = self.client.build_request(method, url, json=body)
        for name, value in [("Authorization", self._authorization), *self.extras.headers.items()]:
            if value is None:
                request.headers.pop(name, None)
            else:
                request.headers[name] = value
        return send(self.client, request, self.timeout)

    def quote_safely(self, text: str) -> str:
        """Returns text from the server as one short line, without control characters or any secret that was sent."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return escape_controls(" ".join(text.split())[:MAX_MESSAGE_LENGTH])

    @cached_property
    def _parsed_url(self) -> httpx.URL:
        complaint = f"{self.address} is not an http or https address, such as http://localhost:8000/v1."
        try:
            url = httpx.URL(self.url)
        except (httpx.InvalidURL, UnicodeError):
            raise FctrainError(complaint) from None  # httpx's message may quote a part of the password.
        if url.scheme not in ("http", "https") or not url.host:
            raise FctrainError(complaint)
        return url

    @property
    def _authorization(self) -> str | None:
        url = self._parsed_url
        if url.userinfo:
            return "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        return f"Bearer {self.key}" if self.key else None

    @property
    def _secrets(self) -> list[str]:
        """Every credential that a request carries, in each spelling that a server may echo, with the longest first."""
        url = self._parsed_url
        values = [self._authorization, *self.extras.headers.values(), *url.params.values()]
        words = [word for value in values if value for word in value.split() if len(word) >= MIN_SECRET_LENGTH]
        secrets = filter(None, [self.key, url.password or url.username, *words])
        spellings = {text for secret in secrets for text in (secret, quote(secret, ""), secret.replace("/", "\\/"))}
        return sorted(spellings, key=len, reverse=True)

    def _error(self, failure: ServerFailure, reached: bool) -> FctrainError:
        message = self.quote_safely(failure.message)
        if not reached:
            return FctrainError(f"Cannot reach {self.address}: {message}. Check the address, and that the server runs.")
        if failure.policy == RetryPolicy.STOP:
            return FctrainError(f"{self.address} refuses: {message}")
        if failure.policy == RetryPolicy.RETRY:
            return RequestError(message, retryable=True)
        if CONTEXT_EXCEEDED.search(failure.message):
            return PromptTooLong(message)
        return BadRequest(message, f"{failure.message} {failure.param}")


def key_from(variable: str) -> str:
    """Returns the API key in an environment variable, or an empty string if the variable is not set."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise FctrainError(f"{variable} holds a character that no key has.")
    return key


def _retry_after(response: Response) -> float:
    """Returns the seconds that the Retry-After header asks to wait. The header may hold seconds or a date."""
    value = response.headers.get("Retry-After", "0")
    try:
        is_seconds = value.replace(".", "", 1).isdigit()
        return float(value) if is_seconds else (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0
