"""A stand-in for the Hugging Face Hub on the loopback interface, with the endpoints that an upload uses."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WRITE_TOKEN, READ_TOKEN = "hf_write", "hf_read"
REPOSITORY = "team/goats"


@dataclass
class Hub:
    """It has room for one repository. `files` is None until that is created."""

    url: str = ""
    files: dict | None = None
    private: bool = True
    commits: int = 0
    refuses_commits: bool = False
    blobs: dict = field(default_factory=dict)

    @property
    def sha(self):
        return f"{self.commits:040x}"

    def answer(self, path, token, data):
        """Gives the status, and the response as JSON values or bytes."""
        if path.startswith("/blobs/"):
            self.blobs[path.removeprefix("/blobs/")] = data
            return 200, {}
        if token not in (WRITE_TOKEN, READ_TOKEN):
            return 401, {"error": "Invalid username or password."}
        match path.replace(REPOSITORY, "REPO").strip("/").split("/"):
            case ["api", "models", "REPO"] if self.files is not None:
                siblings = [{"rfilename": name} for name in self.files]
                return 200, {"id": REPOSITORY, "sha": self.sha, "private": self.private, "siblings": siblings}
            case ["REPO", "resolve", _, name]:
                return 200, self.files[name]
            case _ if token == READ_TOKEN:
                return 403, {"error": "You don't have the rights to write here."}
            case ["api", "repos", "create"]:
                exists = self.files is not None
                if not exists:
                    self.files, self.private = {".gitattributes": b""}, json.loads(data)["visibility"] == "private"
                return 409 if exists else 200, {"url": f"{self.url}/{REPOSITORY}"}
            case ["api", "validate-yaml"] | ["api", "models", "REPO", "auth-check", "write"]:
                return 200, {}
            case ["api", "models", "REPO", "preupload", "main"]:
                return 200, {"files": [_upload_mode(file["path"]) for file in json.loads(data)["files"]]}
            case ["REPO.git", "info", "lfs", "objects", "batch"]:
                return 200, {"objects": [self._upload_action(blob) for blob in json.loads(data)["objects"]]}
            case ["api", "models", "REPO", "commit", "main"]:
                return self._commit(*map(json.loads, data.splitlines()))
        return 404, {"error": "Not found"}

    def _upload_action(self, blob):
        return blob | {"actions": {"upload": {"href": f"{self.url}/blobs/{blob['oid']}"}}}

    def _commit(self, header, *operations):
        if self.refuses_commits:
            return 403, {"error": "Private repository storage limit reached"}
        if header["value"].get("parentCommit", self.sha) != self.sha:
            return 412, {"error": "A commit has happened since."}
        for operation in operations:
            file = operation["value"]
            if operation["key"] == "deletedFile":
                del self.files[file["path"]]
            else:
                is_lfs = operation["key"] == "lfsFile"
                self.files[file["path"]] = self.blobs[file["oid"]] if is_lfs else base64.b64decode(file["content"])
        self.commits += 1
        return 200, {"commitUrl": f"{self.url}/{REPOSITORY}/commit/{self.sha}", "commitOid": self.sha}


def _upload_mode(path):
    mode = "lfs" if path.endswith((".safetensors", ".gguf")) else "regular"
    return {"path": path, "uploadMode": mode, "shouldIgnore": False}


@contextmanager
def serving_hub():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            status, reply = hub.answer(self.path.partition("?")[0], token, data)
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", hub.sha)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hub.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield hub
        finally:
            server.shutdown()
