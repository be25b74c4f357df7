"""A stand-in for the Hugging Face Hub on the loopback interface, which serves folders as models and data sets."""

import hashlib
import json
import re
import shutil
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

API = re.compile(r"/api/(?P<kind>models|datasets)/(?P<name>[^/]+/[^/]+)(/(?P<view>revision|tree)/(?P<revision>[^/]+))?")
FILE = re.compile(r"/((?P<kind>datasets)/)?(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


def digest(value):
    return hashlib.sha1(str(value).encode()).hexdigest()


@dataclass
class Hub:
    url: str = ""
    revisions: dict = field(default_factory=dict)  # (kind, name) -> branch, tag or commit -> folder
    gated: set = field(default_factory=set)
    requests: list = field(default_factory=list)

    def publish(self, kind, name, folder, revision="main"):
        """Serves `folder` as a new commit of one of the `models` or `datasets`, and returns the commit's hash."""
        self.revisions.setdefault((kind, name), {}).update({revision: folder, digest(folder): folder})
        return digest(folder)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        hub.requests.append(path)
        match = API.fullmatch(path) or FILE.fullmatch(path)
        revisions = match and hub.revisions.get((match["kind"] or "models", match["name"]))
        if not revisions:
            return self.refuse(404, "RepoNotFound")
        if not (folder := revisions.get(unquote(match["revision"] or "main"))):
            return self.refuse(404, "RevisionNotFound")
        if match.re is API:
            return self.describe(match["name"], folder, match["view"])
        file = folder / unquote(match["file"])
        if match["name"] in hub.gated and file.name != "README.md":
            return self.refuse(401, "GatedRepo")
        if not file.is_file():
            return self.refuse(404, "EntryNotFound", {"X-Repo-Commit": digest(folder)})
        self.begin(200, file.stat().st_size, {"X-Repo-Commit": digest(folder), "ETag": f'"{digest(file)}"'})
        if self.command == "GET":
            with file.open("rb") as source:
                shutil.copyfileobj(source, self.wfile)

    do_HEAD = do_GET

    def describe(self, name, folder, view):
        files = [
            {"type": "file", "path": str(file.relative_to(folder)), "size": file.stat().st_size, "oid": digest(file)}
            for file in sorted(folder.rglob("*"))
            if file.is_file()
        ]
        body = json.dumps(files if view == "tree" else {"id": name, "sha": digest(folder)}).encode()
        self.begin(200, len(body), {"Content-Type": "application/json"})
        self.wfile.write(body)

    def refuse(self, status, code, headers=None):
        self.begin(status, 0, {"X-Error-Code": code, **(headers or {})})

    def begin(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = Hub(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()


def use_hub(monkeypatch, hub, cache):
    """Points this process at the stand-in, with a cache of its own."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)


def go_offline(monkeypatch):
    """Has the effect of starting this process with HF_HUB_OFFLINE=1."""
    from datasets import config
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(config, "HF_HUB_OFFLINE", True)
