"""How a failure is told to a model: its kind, what happened, and whether trying again can help."""

from contextlib import suppress
from http.client import responses
from urllib.error import HTTPError

from fctrain.chat import strict_json

LONGEST_BODY = 300

# The classes of the standard library, httpx, requests and aiohttp, by name, since a team may use any of them.
_TIMEOUTS = {"TimeoutError", "TimeoutException", "Timeout"}
_LOST_CONNECTIONS = {"ConnectionError", "NetworkError", "RemoteProtocolError", "URLError", "ClientConnectionError"}


def error_result(kind: str, message: str, *, retryable: bool) -> str:
    whole_characters = message.encode(errors="backslashreplace").decode()
    return strict_json.dumps({"error": {"type": kind, "message": whole_characters, "retryable": retryable}})


TIMED_OUT = error_result("timeout", "the tool did not answer in time", retryable=True)


def is_error_result(result: str) -> bool:
    """`{"error": null, "data": …}` is how many tools report success."""
    return isinstance(value := strict_json.parsed(result), dict) and bool(value.get("error"))


def result_of_exception(error: BaseException) -> str:
    if status := _http_status(error):
        # The exception's own text has the URL, which may hold a key.
        message = ": ".join(filter(None, [f"HTTP {status} {responses.get(status, '')}".strip(), _http_body(error)]))
        passing = status in (408, 425, 429) or (status >= 500 and status not in (501, 505))
        return error_result("http_error", message, retryable=passing)
    classes = {kind.__name__ for kind in type(error).__mro__}
    if classes & _TIMEOUTS:
        return TIMED_OUT
    return error_result("exception", f"{type(error).__name__}: {error}", retryable=bool(classes & _LOST_CONNECTIONS))


def _http_status(error: BaseException) -> int | None:
    holders = (getattr(error, "response", None), error)
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return next((int(status) for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _http_body(error: BaseException) -> str:
    with suppress(AttributeError, OSError, RuntimeError, ValueError):  # it has none, or a stream that is closed
        body = error.read(4096).decode(errors="replace") if isinstance(error, HTTPError) else error.response.text  # type: ignore[attr-defined]
        return " ".join(str(body).split())[:LONGEST_BODY]
    return ""
