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
from fctrain.errors import FctrainError, RequestError
from fctrain.models.remote.errors import RetryPolicy, ServerFailure, fault_in

LONGEST_WAIT = 120.0
LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Service:
    url: str
    key: str = field(default="", repr=False)
    timeout: float = 120.0
    retries: int = 4
    first_wait: float = 1.0
    closed: threading.Event = field(default_factory=threading.Event)
    client: httpx.Client = field(default_factory=lambda: httpx.Client(limits=httpx.Limits(max_connections=None)))

    @property
    def address(self) -> str:
        """The URL without the parts that may hold a secret."""
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url)

    def close(self) -> None:
        """Requests that are under way are not tried again."""
        self.closed.set()

    def post(self, body: Mapping[str, Any]) -> tuple[dict[str, Any], float]:
        """The answer, and the seconds that its own try took."""
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        wait, fault, reached = 0.0, ServerFailure(RetryPolicy.RETRY, "the work was stopped"), True
        for attempt in range(self.retries + 1):
            if self.closed.wait(wait):
                break
            wait = min(self.first_wait * 2 ** min(attempt, 16) * random.uniform(0.5, 1), LONGEST_WAIT)
            started = time.perf_counter()
            try:
                response = self.client.post(self.url, json=body, headers=headers, timeout=self.timeout)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                raise FctrainError(f"{self.address} is not an http or https address.") from error
            except httpx.RequestError as error:
                reached = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                fault = ServerFailure(RetryPolicy.RETRY, f"{type(error).__name__}: {error}")
                continue
            answer, reached = strict_json.parsed(response.text), True
            if not (found := fault_in(response.status_code, answer, response.text)):
                return answer, time.perf_counter() - started
            fault, wait = found, max(wait, _retry_after(response))
            if fault.remedy != RetryPolicy.RETRY:
                break
            if wait > LONGEST_WAIT:  # an earlier try would defy the server
                fault = ServerFailure(
                    RetryPolicy.RETRY, f"the server asks for a pause of {wait:.0f} s. {fault.message}"
                )
                break
        raise self._error(fault, reached)

    def _error(self, fault: ServerFailure, reached: bool) -> FctrainError:
        message = fault.message.replace(self.key, "[key]") if self.key else fault.message
        message = " ".join(message.split())[:LONGEST_MESSAGE]
        if not reached:
            return FctrainError(f"Cannot reach {self.address}: {message}. Check the address, and that the server runs.")
        if fault.remedy == RetryPolicy.STOP:
            return FctrainError(f"{self.address} refuses: {message}")
        return RequestError(message, retryable=fault.remedy == RetryPolicy.RETRY)


def key_from(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise FctrainError(f"{variable} holds a character that no key has.")
    return key


def _retry_after(response: httpx.Response) -> float:
    """The header holds seconds or a date."""
    value = response.headers.get("Retry-After", "0")
    try:
        is_seconds = value.replace(".", "", 1).isdigit()
        return float(value) if is_seconds else (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0
