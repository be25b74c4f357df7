"""A scripted stand-in for an OpenAI-compatible server, on the loopback interface."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def completion(content=None, *calls, finish="stop"):
    listed = [{"id": "x", "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return 200, {"choices": [{"message": {"content": content, "tool_calls": listed}, "finish_reason": finish}]}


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

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()
