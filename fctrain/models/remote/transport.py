"""Sending one HTTP request, with a limit on its whole duration and on the size of its response.

httpx's own timeout applies to each read, so a server that keeps sending a little never reaches it.
"""

import threading
import time
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass

import httpx

MAX_RESPONSE_BYTES = 16 << 20  # after decompression; a reply of 100,000 tokens is under 1 MB


class ResponseTooLarge(httpx.RequestError):
    """A response was abandoned at `MAX_RESPONSE_BYTES`."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: httpx.Headers
    text: str


def send(client: httpx.Client, request: httpx.Request, timeout: float) -> Response:
    """Returns the response, or raises an httpx.RequestError. It takes at most `timeout` seconds in all.

    The request runs on a daemon thread, because looking up a host and reading the headers cannot be interrupted.
    """
    deadline = time.monotonic() + timeout
    request.extensions["timeout"] = httpx.Timeout(timeout).as_dict()
    result: Future[Response] = Future()

    def run() -> None:
        try:
            result.set_result(_receive(client, request, deadline))
        except Exception as error:  # noqa: BLE001 (the caller's thread raises it)
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        # The extra moment lets httpx's own error arrive first, which says whether there was a connection.
        return result.result(timeout + min(timeout, 1.0))
    except TimeoutError:
        raise _too_slow() from None


def _receive(client: httpx.Client, request: httpx.Request, deadline: float) -> Response:
    content = bytearray()
    with closing(client.send(request, stream=True)) as response:
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > MAX_RESPONSE_BYTES:
                raise ResponseTooLarge(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MB")
            if time.monotonic() > deadline:
                raise _too_slow()
    return Response(response.status_code, response.headers, content.decode(response.encoding or "utf-8", "replace"))


def _too_slow() -> httpx.ReadTimeout:
    return httpx.ReadTimeout("the response was not complete in time")
