"""The limits on one request, and the secrets that must not leave it."""

import base64
import gzip
import json
import logging
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from fctrain.errors import FctrainError, RequestError
from fctrain.models.remote.http import Service
from fctrain.models.remote.transport import MAX_RESPONSE_BYTES
from fctrain.models.remote.vllm import served_models
from fctrain.urls import without_secrets
from tests.samples import case_of, write_rows
from tests.servers import completion, serving

OK = b"HTTP/1.1 200 OK\r\n"
KEY = "sk-hunter2/hunter2+hunter2"


@contextmanager
def endless_response(start, more, pause=0.0):
    """A server that sends `start`, and then `more` again and again, for as long as the client listens."""
    stop = threading.Event()

    def respond():
        with server.accept()[0] as client, suppress(ConnectionError):
            client.recv(65536)
            client.sendall(start)
            while not stop.wait(pause):
                client.sendall(more)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=respond, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.getsockname()[1]}"
        finally:
            stop.set()


@pytest.mark.parametrize("start", [OK + b"\r\n", OK + b"X-Slow: "], ids=["body", "headers"])
def test_the_timeout_bounds_a_response_that_keeps_trickling(start):
    with endless_response(start, b"a", 0.01) as url, pytest.raises(RequestError, match="Timeout") as raised:
        Service(url, timeout=0.2, retries=0).post({})
    assert raised.value.retryable


@pytest.mark.parametrize("compressed", [False, True])
def test_a_huge_response_fails_its_request_and_is_not_asked_for_again(compressed):
    start = OK + b"\r\n"
    if compressed:
        start = OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b" " * 2 * MAX_RESPONSE_BYTES, 1)
    with endless_response(start, b" " * 65536) as url, pytest.raises(RequestError, match="larger than 16 MB") as raised:
        Service(url).post({})
    assert not raised.value.retryable


def test_the_mining_server_has_the_same_limit():
    with endless_response(OK + b"\r\n", b" " * 65536) as url, pytest.raises(FctrainError, match="larger than 16 MB"):
        served_models(Service(url))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@host:1/v1?key=k", "https://host:1/v1"),
        ("me:pw@host/v1", "host/v1"),
        ("http://me:p/w@#d@host/v1", "http://host/v1"),
        ("http://host/v1?key=a@b", "http://…"),
        ("https://host/run/@cf/model", "https://host/run/@cf/model"),
    ],
)
def test_a_url_is_shown_without_credentials_or_query(url, shown):
    assert without_secrets(url) == shown


@pytest.fixture
def evaluate(fctrain, tmp_path, monkeypatch):
    """Gives the exit code, and all the text that `fctrain eval` printed or saved."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def run(*flags):
        cases = write_rows(tmp_path / "cases.jsonl", [case_of("a")])
        code, *printed = fctrain("eval", cases, "--out", tmp_path / "out", "--retries", 0, *flags)
        return code, "".join([*printed, *(path.read_text() for path in (tmp_path / "out").rglob("*.*"))])

    return run


@pytest.mark.parametrize(
    "flags",
    [
        "--model openai:m --base-url me:hunter2@HOST",
        "--model openai:m --base-url ftp://me:hunter2@HOST",
        "--model openai:m --base-url http://me:hunter2/x@HOST",
        "--model openai:m openai:m --base-url HOST?key=hunter2 --base-url me:hunter2/x@HOST",
        "--model openai:m@me:hunter2@HOST",
        "--model openai:m@HOST?key=hunter2",
        "--model http://me:hunter2@HOST",
    ],
)
def test_a_mistyped_url_is_refused_without_its_password(evaluate, monkeypatch, flags):
    with serving(lambda _: completion("Fine.")) as (url, seen):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        code, text = evaluate(*flags.replace("HOST", url.removeprefix("http://")).split())
    assert code == 2 and "hunter2" not in text and not seen


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("credentials", ["", "me:hunter2%21@"])
def test_what_a_server_echoes_reaches_no_terminal_or_report(evaluate, status, credentials):
    def echo(_):
        sent = seen[-1]
        parts = ["\x1b[2J\x9b", sent.headers["Authorization"], sent.headers["api-key"], sent.path]
        parts += ["hunter2!"] if credentials else []
        if status == 500:
            return status, json.dumps({"detail": parts}).replace("/", "\\/")
        return status, {"error": {"message": " ".join(parts)}}

    with serving(echo) as (url, seen):
        url = url.replace("//", f"//{credentials}") + "?key=hunter2%2Fquery"
        _, text = evaluate("--model", f"openai:m@{url}", "--extra-headers", '{"api-key": "hunter2-header"}')
    basic = base64.b64encode(b"me:hunter2!").decode()
    assert seen[0].headers["Authorization"] == (f"Basic {basic}" if credentials else f"Bearer {KEY}")
    assert "[key]" in text and not any(secret in text for secret in ("hunter2", basic, "\x1b", "\x9b"))


def test_a_key_in_a_reply_is_hidden_too(evaluate):
    with serving(lambda _: completion(f"The proxy does not know {KEY}.")) as (url, _):
        _, text = evaluate("--model", f"openai:m@{url}")
    assert "does not know [key]" in text and "hunter2" not in text


def test_a_password_is_in_no_log_or_repr(caplog):
    caplog.set_level(logging.INFO, "httpx")
    with serving(lambda _: (200, {})) as (url, _):
        service = Service(url.replace("//", "//me:hunter2@"))
        service.post({})
    assert "HTTP Request" in caplog.text and "hunter2" not in caplog.text + repr(service)
