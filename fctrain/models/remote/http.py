"""Posting JSON to a model's server, with retries. An error says whether other requests can still succeed."""

import os
import random
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from fctrain.chat import strict_json
from fctrain.errors import FctrainError, PromptTooLong, RequestError
from fctrain.models.remote.errors import CONTEXT_EXCEEDED, RetryPolicy, ServerFailure, find_failure

MAX_WAIT_SECONDS = 120.0
MAX_MESSAGE_LENGTH = 300


@dataclass(frozen=True)
class Service:
    """One endpoint of a server, with its key, its retry settings and a connection pool that threads can share."""

    url: str
    key: str = field(default="", repr=False)
    timeout: float = 120.0
    retries: int = 4
    first_wait: float = 1.0  # The seconds before the first retry. Each later wait is twice as long, with jitter.
    closed: threading.Event = field(default_factory=threading.Event)
    client: httpx.Client = field(default_factory=lambda: httpx.Client(limits=httpx.Limits(max_connections=None)))

    @property
    def address(self) -> str:
        """The URL for use in messages: without its user name, password and query, which may hold a secret."""
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url)

    def close(self) -> None:
        """Stops all retries. A request that is in flight may still finish, but is not sent again."""
        self.closed.set()

    def post(self, body: Mapping[str, Any]) -> tuple[dict[str, Any], float]:
        """Posts `body`, retrying where that can help. Returns the response's JSON, and the seconds of that attempt.

        Raises RequestError if only this request failed, and FctrainError if no other request can succeed either.
        """
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        failure = ServerFailure(RetryPolicy.RETRY, "the work was stopped")
        reached = True  # Whether the last attempt got a connection.
        wait = 0.0
        for attempt in range(self.retries + 1):
            if self.closed.wait(wait):
                break
            wait = min(self.first_wait * 2 ** min(attempt, 16) * random.uniform(0.5, 1), MAX_WAIT_SECONDS)
            started = time.perf_counter()
            try:
                response = self.client.post(self.url, json=body, headers=headers, timeout=self.timeout)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                raise FctrainError(f"{self.address} is not an http or https address.") from error
            except httpx.RequestError as error:
                reached = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                failure = ServerFailure(RetryPolicy.RETRY, f"{type(error).__name__}: {error}")
                continue
            reached = True
            answer = strict_json.parsed(response.text)
            found = find_failure(response.status_code, answer, response.text)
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

    def _error(self, failure: ServerFailure, reached: bool) -> FctrainError:
        message = failure.message.replace(self.key, "[key]") if self.key else failure.message
        message = " ".join(message.split())[:MAX_MESSAGE_LENGTH]
        if not reached:
            return FctrainError(f"Cannot reach {self.address}: {message}. Check the address, and that the server runs.")
        if failure.policy == RetryPolicy.STOP:
            return FctrainError(f"{self.address} refuses: {message}")
        if failure.policy == RetryPolicy.SKIP and CONTEXT_EXCEEDED.search(message):
            return PromptTooLong(message)
        return RequestError(message, retryable=failure.policy == RetryPolicy.RETRY)


def key_from(variable: str) -> str:
    """Returns the API key in an environment variable, or an empty string if the variable is not set."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise FctrainError(f"{variable} holds a character that no key has.")
    return key


def _retry_after(response: httpx.Response) -> float:
    """Returns the seconds that the Retry-After header asks to wait. The header may hold seconds or a date."""
    value = response.headers.get("Retry-After", "0")
    try:
        is_seconds = value.replace(".", "", 1).isdigit()
        return float(value) if is_seconds else (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0
