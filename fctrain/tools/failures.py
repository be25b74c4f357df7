"""Builds the JSON result that tells a model why a call failed, and whether a retry can help."""

from contextlib import suppress
from http.client import responses
from typing import NamedTuple
from urllib.error import HTTPError

from fctrain.chat import strict_json

MAX_BODY_CHARS = 300
RAISED_TYPES = ("exception", "tool_error", "http_error", "timeout")  # the error types of a tool that ran and failed

# Exception classes of the standard library, httpx, requests and aiohttp. Matching by name avoids importing them.
_TIMEOUTS = {"TimeoutError", "TimeoutException", "Timeout"}
_LOST_CONNECTIONS = {"ConnectionError", "NetworkError", "RemoteProtocolError", "URLError", "ClientConnectionError"}


def error_result(error_type: str, message: str, *, retryable: bool) -> str:
    """Returns the result that tells a model its call failed: `{"error": {"type", "message", "retryable"}}` as JSON."""
    # A lone surrogate in an exception's message could not be encoded as UTF-8 later.
    message = message.encode(errors="backslashreplace").decode()
    return strict_json.dumps({"error": {"type": error_type, "message": message, "retryable": retryable}})


TIMED_OUT = error_result("timeout", "the tool did not answer in time", retryable=True)


def is_error_result(result: str) -> bool:
    """Whether a tool's result is a JSON object whose `error` is set. Many tools report success as `"error": null`."""
    value = strict_json.parsed(result)
    return isinstance(value, dict) and bool(value.get("error"))


class ReportedError(NamedTuple):
    """The parts of a result that `error_result` made."""

    type: str
    message: str
    retryable: bool


def reported_error(result: str) -> ReportedError | None:
    """Returns the failure in a result that `error_result` made, or None for a tool's own result."""
    if not result.startswith('{"error"'):
        return None
    match strict_json.parsed(result):
        case {"error": {"type": str(error_type), "message": str(message), "retryable": bool(retryable)}}:
            return ReportedError(error_type, message, retryable)
    return None


def result_of_exception(error: BaseException) -> str:
    """Returns the JSON result that the model is shown when a tool raises an exception.

    Its error type is `http_error`, `timeout` or `exception`. A timeout, a lost connection and an HTTP status such as
    429 or 503 are marked as retryable.
    """
    if status := _http_status(error):
        # The exception's own message is left out, because it quotes the URL, which may contain an API key.
        message = f"HTTP {status} {responses.get(status, '')}".strip()
        if body := _http_body(error):
            message += f": {body}"
        retryable = status in (408, 425, 429) or (status >= 500 and status not in (501, 505))
        return error_result("http_error", message, retryable=retryable)
    class_names = {base.__name__ for base in type(error).__mro__}
    if class_names & _TIMEOUTS:
        return TIMED_OUT
    lost_connection = bool(class_names & _LOST_CONNECTIONS)
    return error_result("exception", f"{type(error).__name__}: {error}", retryable=lost_connection)


def _http_status(error: BaseException) -> int | None:
    """Finds a 4xx or 5xx status on the exception or its response. Each HTTP library keeps it in a different place."""
    for holder in (getattr(error, "response", None), error):
        for attribute in ("status_code", "status"):
            status = getattr(holder, attribute, None)
            if isinstance(status, int) and 400 <= status < 600:
                return int(status)
    return None


def _http_body(error: BaseException) -> str:
    """Returns the start of the response's body on one line, or "" if there is no body or its stream is closed."""
    with suppress(AttributeError, OSError, RuntimeError, ValueError):
        body = error.read(4096).decode(errors="replace") if isinstance(error, HTTPError) else error.response.text  # type: ignore[attr-defined]
        return " ".join(str(body).split())[:MAX_BODY_CHARS]
    return ""
