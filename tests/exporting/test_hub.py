"""`fctrain export --push-to-hub`, through the real huggingface_hub client, against a stand-in for the Hub."""

import json
import socket

import pytest
from huggingface_hub import constants

from fctrain import export
from fctrain.exporting import weights
from tests.exporting.hub_server import READ_TOKEN, REPOSITORY, WRITE_TOKEN, serving_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *rest):
        return resolve(host, *rest) if host == "127.0.0.1" else pytest.fail(f"the client asked for {host}")

    with serving_hub() as hub:
        monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no token"))
        monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
        yield hub


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def push(fctrain, learned_run, hub, out):
    def run(target, *flags):
        return fctrain("export", learned_run, "--to", target, "--out", out, "--check", 0, "--push-to-hub", *flags)

    return run


def test_a_new_repository_is_private_and_gets_exactly_the_exported_files(push, hub, out):
    code, printed, _ = push("merged", REPOSITORY, "--json")
    assert (code, hub.private, hub.commits) == (0, True, 1)
    assert json.loads(printed)["hub_url"] == f"{hub.url}/{REPOSITORY}"
    assert hub.files == {".gitattributes": b""} | {path.name: path.read_bytes() for path in out.iterdir()}
    assert not any(WRITE_TOKEN.encode() in content for content in hub.files.values())


def test_overwrite_replaces_only_the_earlier_export(learned_run, push, hub, out, tmp_path):
    first = export(learned_run, "merged", tmp_path / "first", check=0, push_to_hub=REPOSITORY, public=True)
    assert first.hub_url.endswith(REPOSITORY) and not hub.private
    hub.files["LICENSE"] = b"theirs"
    assert "add --overwrite" in push("gguf", REPOSITORY, "--public")[2]

    (tmp_path / "first/notes.txt").write_text("mine")
    export(learned_run, "gguf", first.path, check=0, overwrite=True, push_to_hub=REPOSITORY, public=True)
    assert hub.files.keys() == {".gitattributes", "LICENSE", "README.md", "export.json", "model.gguf"}
    assert hub.commits == 2


@pytest.mark.parametrize(
    ("token", "state", "words", "said"),
    [
        ("", {}, [REPOSITORY], "hf auth login"),
        ("hf_wrong", {}, [REPOSITORY], "HTTP 401"),
        (READ_TOKEN, {}, [REPOSITORY], "write access"),
        (READ_TOKEN, {"files": {}}, [REPOSITORY], "write access"),
        (WRITE_TOKEN, {}, ["a/b/c"], "Cannot push to a/b/c"),
        (WRITE_TOKEN, {"files": {}, "private": False}, [REPOSITORY], "is public"),
        (WRITE_TOKEN, {"files": {}}, [REPOSITORY, "--public"], "is private"),
        (WRITE_TOKEN, {"files": {"README.md": b""}}, [REPOSITORY], "holds a README.md"),
        (WRITE_TOKEN, {"files": {"model.safetensors": b""}}, [REPOSITORY, "--overwrite"], "neither empty nor"),
        (WRITE_TOKEN, {"files": {"export.json": b"[]"}}, [REPOSITORY, "--overwrite"], "neither empty nor"),
    ],
)
def test_what_the_hub_would_refuse_is_said_before_the_merge(push, hub, out, monkeypatch, token, state, words, said):
    monkeypatch.setattr(weights, "merge_adapter", lambda *_: pytest.fail("the export began"))
    monkeypatch.setenv("HF_TOKEN", token)
    vars(hub).update(state)
    code, _, err = push("merged", *words)
    assert code == 2 and said in err and not out.exists() and not hub.commits


@pytest.mark.parametrize("said", ["storage limit", "A commit has happened"])
def test_a_failed_upload_keeps_the_export_and_changes_nothing_on_the_hub(push, hub, out, monkeypatch, said):
    write_adapter = weights.write_adapter

    def write_while_the_hub_changes(*arguments):
        vars(hub).update({"refuses_commits": True} if said == "storage limit" else {"commits": 7})
        write_adapter(*arguments)

    monkeypatch.setattr(weights, "write_adapter", write_while_the_hub_changes)
    code, _, err = push("adapter", REPOSITORY)
    assert code == 2 and said in err and f"complete in {out}" in err and "by a path on this machine" in err
    assert "hub_url" not in json.loads((out / "export.json").read_text()) and list(hub.files) == [".gitattributes"]


def test_an_export_that_fails_its_check_is_not_uploaded(push, hub, monkeypatch):
    monkeypatch.setattr(weights, "merge_adapter", lambda base, *_: base.load())
    assert push("merged", REPOSITORY, "--check", 1)[0] == 1 and not hub.commits
