"""A scripted stand-in for a model's server, on the loopback interface, and answers in each service's shape."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def completion(content=None, *calls, finish="stop"):
    listed = [{"id": "x", "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return 200, {"choices": [{"message": {"content": content, "tool_calls": listed}, "finish_reason": finish}]}


def minimax_reply(text="", *calls, finish="stop"):
    bot = {"sender_type": "BOT", "sender_name": "Assistant", "text": text}
    listed = [{"name": name, "arguments": arguments} for name, arguments in calls]
    choice = {"finish_reason": finish, "messages": [bot | {"function_call": call} for call in listed] or [bot]}
    top = {"function_call": listed[0]} if listed else {}
    return 200, {
        "reply": text,
        "choices": [choice],
        "usage": {"total_tokens": 9},
        "base_resp": {"status_code": 0},
        **top,
    }


def minimax_fault(code):
    return 200, {"reply": "", "choices": None, "base_resp": {"status_code": code, "status_msg": "it failed"}}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # or many clients at once would wait a second to connect


@contextmanager
def serving(answer):
    """`answer(body)` gives (status, body) or (status, body, headers). Yields the URL and the requests seen."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append(SimpleNamespace(path=self.path, body=body, headers=self.headers))
            status, reply, *headers = answer(body)
            data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **(headers[0] if headers else {})}.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):  # the client has timed out
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()
