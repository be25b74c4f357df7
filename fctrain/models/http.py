"""Posting JSON to a model's server, with retries. An error says whether other requests can still succeed."""

import random
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from fctrain.chat import strict_json
from fctrain.errors import FctrainError, RequestError

LONGEST_WAIT = 120.0
_NO_ACCESS = (401, 402, 403, 404)
# HTTP 429 is also how OpenAI and Zhipu say that the balance or the quota is spent.
_SPENT = ("insufficient_quota", "1113", "1304", "1308", "1310")


@dataclass(frozen=True)
class Service:
    url: str
    key: str = field(default="", repr=False)
    timeout: float = 120.0
    retries: int = 4
    first_wait: float = 1.0
    closed: threading.Event = field(default_factory=threading.Event)
    client: httpx.Client = field(default_factory=lambda: httpx.Client(limits=httpx.Limits(max_connections=None)))

    def close(self) -> None:
        """Requests that are under way are not tried again."""
        self.closed.set()

    def post(self, body: Mapping[str, Any]) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        wait, fault, reached = 0.0, "the work was stopped", True
        for attempt in range(self.retries + 1):
            if self.closed.wait(min(wait, LONGEST_WAIT)):
                break
            wait = self.first_wait * 2**attempt * random.uniform(0.5, 1)
            try:
                response = self.client.post(self.url, json=body, headers=headers, timeout=self.timeout)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                raise FctrainError(f"{self.url} is not an http or https address.") from error
            except httpx.RequestError as error:
                reached = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                fault = f"{type(error).__name__}: {error}"
                continue
            answer, reached = strict_json.parsed(response.text), True
            if response.is_success and isinstance(answer, dict) and not answer.get("error"):
                return answer
            fault = self._retryable_fault(response, answer)
            wait = max(wait, _retry_after(response))
        if not reached:
            raise FctrainError(self._redacted(f"Cannot reach {self.url}: {fault}."))
        raise RequestError(self._redacted(fault))

    def _retryable_fault(self, response: httpx.Response, answer: Any) -> str:
        """Raises for a fault that another try cannot mend."""
        status, error = response.status_code, answer.get("error") if isinstance(answer, dict) else None
        details = error if isinstance(error, dict) else {}
        said = self._redacted(" ".join(str(details.get("message") or error or response.text).split()))[:300]
        fault = f"HTTP {status}{'' if isinstance(answer, dict) else ', not JSON'}: {said}"
        if status in _NO_ACCESS or response.is_redirect or str(details.get("code")) in _SPENT:
            raise FctrainError(f"{self.url} refuses: {fault}")
        if response.is_client_error and status not in (408, 409, 429):
            raise RequestError(fault)
        return fault

    def _redacted(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key else text


def _retry_after(response: httpx.Response) -> float:
    """The header holds seconds or a date."""
    value = response.headers.get("Retry-After", "0")
    try:
        is_seconds = value.replace(".", "", 1).isdigit()
        return float(value) if is_seconds else (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0
