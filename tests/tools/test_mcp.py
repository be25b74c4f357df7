import gc
import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fctrain import FctrainError, load_toolbox
from fctrain.data.sources.tools import load_tools, runs_code
from fctrain.tools.sources import mcp
from fctrain.tools.sources.credentials import Secrets, secrets_in, secrets_in_arguments
from fctrain.tools.toolbox import source_digest
from tests.servers import completion, serving
from tests.tools import mcp_server

SECRET = "s3cr/et+value"


@pytest.fixture
def farm(tmp_path):
    env = {"FARM_TOKEN": SECRET, "FARM": "Hill Farm", "STARTS": str(tmp_path / "starts")}
    return {"command": sys.executable, "args": ["-S", mcp_server.__file__], "env": env}


def configure(tmp_path, **servers):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return str(tmp_path / "mcp.json")


def started(tmp_path):
    path = tmp_path / "starts"
    return list(map(int, path.read_text().split())) if path.exists() else []


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def run(toolbox, name, **arguments):
    return json.loads(toolbox.run(name, arguments))


def names(source):
    return [tool.name for tool in load_tools(source)]


def test_every_page_is_listed_and_the_server_is_stopped_again(tmp_path, farm):
    tools = load_tools(configure(tmp_path, farm=farm))
    assert [tool.name for tool in tools] == mcp_server.NAMES
    assert tools[1].definition["function"] == {
        "name": "echo",
        "description": "Does echo.",
        "parameters": mcp_server.TEXT,
    }
    assert list(map(is_running, started(tmp_path))) == [False]


def test_calls_share_one_session_until_the_toolbox_is_closed(tmp_path, farm):
    with load_toolbox({"mcpServers": {"farm": farm}}) as toolbox, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, [toolbox] * 8, ["count"] * 8))
        assert sorted(result["calls"] for result in results) == list(range(1, 9))
        assert list(map(is_running, started(tmp_path))) == [True]
    assert list(map(is_running, started(tmp_path))) == [False]
    assert run(toolbox, "count")["calls"] == 1
    del toolbox
    gc.collect()
    assert list(map(is_running, started(tmp_path))) == [False, False]


def test_each_kind_of_result_reaches_the_model_as_json(farm):
    with load_toolbox({"mcpServers": {"farm": farm}}) as toolbox:
        assert run(toolbox, "echo", text="你好") == "你好"
        assert run(toolbox, "echo", text='{"a": 1.0}') == {"a": 1.0}
        assert run(toolbox, "weigh") == {"kg": 3, "note": None}
        assert run(toolbox, "photograph") == "Here:\n[image: image/png]"
        error = {"type": "tool_error", "message": "the pen is locked", "retryable": False}
        assert run(toolbox, "refuse") == {"error": error}
        assert run(toolbox, "leak")["error"]["message"] == "[hidden] at Hill Farm"
        assert run(toolbox, "echo", text=1)["error"]["type"] == "invalid_arguments"
        assert run(toolbox, "count")["calls"] == 7


def test_a_server_that_dies_fails_its_call_and_is_started_again_but_not_for_ever(tmp_path, farm, fctrain):
    calls = iter(["crash", "count", "crash", "crash", "crash", "count"])

    def model(_):
        return completion(None, (name, "{}")) if (name := next(calls, None)) else completion("Sorry.")

    with serving(model) as (url, _):
        tools = configure(tmp_path, farm=farm) + ":crash,count"
        code, out, err = fctrain("chat", "--model", f"openai:m@{url}", "--tools", tools, "--ask", "Go.", "--json")
    results = [json.loads(message["content"]) for message in json.loads(out)["messages"] if message["role"] == "tool"]
    assert code == 0 and results[1]["calls"] == 1
    assert [result["error"]["retryable"] for result in results if "error" in result] == [True, True, True, False, False]
    assert "may have run" in results[0]["error"]["message"] and "not available" in results[5]["error"]["message"]
    assert "fatal: token [hidden] expired" in err and SECRET not in out + err
    assert list(map(is_running, started(tmp_path))) == [False] * 4


def test_an_evaluation_runs_all_episodes_in_one_session_and_stores_no_secret(tmp_path, farm, fctrain):
    steps = [
        {"role": "assistant", "tool_calls": [{"function": {"name": "leak", "arguments": {}}}]},
        {"role": "tool", "content": "{}"},
        {"role": "assistant", "content": "Done."},
    ]
    cases = [{"messages": [{"role": "user", "content": f"Go {n}."}, *steps]} for n in range(3)]
    (tmp_path / "cases.json").write_text(json.dumps(cases))

    def model(body):
        return completion("Done.") if body["messages"][-1]["role"] == "tool" else completion(None, ("leak", "{}"))

    with serving(model) as (url, seen):
        flags = ["--tools", configure(tmp_path, farm=farm), "--run-tools", "--out", tmp_path / "out"]
        _, out, err = fctrain("eval", tmp_path / "cases.json", "--model", f"openai:m@{url}", *flags)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    everything = out + err + stored.decode(errors="replace") + str([request.body for request in seen])
    assert everything.count("[hidden] at Hill Farm") >= 3 and "s3cr" not in everything
    assert len(started(tmp_path)) == 1


def test_only_the_servers_that_are_picked_are_started(tmp_path, farm):
    broken = {"command": str(tmp_path / "absent")}
    own_lists = {"includeTools": ["c*", "echo"], "disabledTools": ["crash", "long_gone"]}
    path = configure(tmp_path, farm=farm | own_lists, other=broken, off=broken | {"disabled": True})
    assert names(f"{path}:farm") == ["count", "echo"]
    assert names(f"{path}:-other,-echo") == ["count"]
    assert runs_code(f"{path}:farm") and len(started(tmp_path)) == 2


def test_a_name_that_two_servers_have_gets_their_names(tmp_path, farm):
    path = configure(
        tmp_path, north=farm | {"includeTools": ["count", "echo"]}, south=farm | {"includeTools": ["count"]}
    )
    with load_toolbox(path) as toolbox:
        assert [schema["function"]["name"] for schema in toolbox.schemas] == ["north_count", "echo", "south_count"]
        assert [run(toolbox, name)["pid"] for name in ("north_count", "south_count")] == started(tmp_path)


def test_saved_episodes_outlast_a_new_key_but_not_another_server(farm):
    def digest(**env):
        with load_toolbox({"servers": {"farm": farm | {"env": env}}}) as toolbox:
            return source_digest(toolbox)

    assert digest(TOKEN="first") == digest(TOKEN="second") != digest(TOKEN="first", FARM="other")


def test_http_sends_the_headers_and_logs_no_key(monkeypatch, caplog):
    def server(message):
        reply = mcp_server.answer(message)
        return (200, reply, {"Content-Type": "application/json", "Mcp-Session-Id": "7"}) if reply else (202, "")

    monkeypatch.setenv("FARM_LOGIN", SECRET)
    with serving(server) as (url, seen), caplog.at_level(logging.DEBUG):
        headers = {"Authorization": "Bearer ${FARM_LOGIN}", "X-Farm": "${FARM_NAME:-hill}"}
        entry = {"type": "streamableHttp", "url": f"{url}?key=url-secret", "headers": headers}
        with load_toolbox({"mcpServers": {"farm": entry}}) as toolbox:
            assert run(toolbox, "echo", text=f"{SECRET} url-secret hill") == "[hidden] [hidden] hill"
    assert {(request.headers["Authorization"], request.headers["X-Farm"]) for request in seen} == {
        (f"Bearer {SECRET}", "hill")
    }
    assert [request.body["method"] for request in seen].count("initialize") == 1
    assert seen[-1].headers["Mcp-Session-Id"] == "7"
    assert "key=[hidden]" in caplog.text and "url-secret" not in caplog.text and SECRET not in caplog.text


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_refused_connection_names_the_status_and_not_the_url(kind):
    with serving(lambda _: (401, f"bad key {SECRET}")) as (url, _), pytest.raises(FctrainError) as raised:
        load_tools({"mcpServers": {"farm": {"type": kind, "url": f"{url}/private", "headers": {"X-Key": SECRET}}}})
    assert ("HTTP 401; check its `headers`" if kind == "http" else "HTTP 501") in str(raised.value)
    assert SECRET not in str(raised.value) and "private" not in str(raised.value)


def script(code):
    return {"command": sys.executable, "args": ["-S", "-c", code]}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": f"no-such-program --key {SECRET}"}, "cannot be run: No such file or directory; arguments belong"),
        (script("import os; raise SystemExit('bad ' + os.environ['X'])") | {"env": {"X": SECRET}}, "bad [hidden]"),
        (script("import sys; sys.stdin.read()") | {"startupTimeout": 0.2}, "no answer in 0.2 s"),
        ({"command": sys.executable, "args": ["-S", mcp_server.__file__, "--endless"]}, "does not end"),
        (script("") | {"cwd": "no/such/folder"}, "`cwd` is not a folder"),
        ({"command": "x", "args": f"--key {SECRET}"}, "farm.args: Input should be a valid list"),
        ({"command": "x", "env": {"KEY": "${NOT_SET_ANYWHERE}"}}, "needs the environment variable NOT_SET_ANYWHERE"),
        ({"url": f"user:{SECRET}@127.0.0.1"}, "must begin with http://"),
        ({"env": {"KEY": SECRET}}, "needs either a `command` or a `url`"),
        ({"command": "x", "disabled": True}, "only disabled ones"),
    ],
    ids=range(10),
)
def test_a_server_that_cannot_be_used_is_named_with_the_cause(tmp_path, fctrain, settings, cause):
    code, _, err = fctrain("tools", "lint", configure(tmp_path, farm=settings))
    assert code == 2 and cause in err and SECRET not in err


def test_a_server_that_kept_failing_is_tried_again_after_a_pause(farm, monkeypatch):
    monkeypatch.setattr(mcp, "MAX_FAILURES", 1)
    with load_toolbox({"mcpServers": {"farm": farm}}) as toolbox:
        assert "error" in run(toolbox, "crash") and "error" in run(toolbox, "count")
        monkeypatch.setattr(mcp, "PAUSE_SECONDS", 0)
        assert run(toolbox, "count")["calls"] == 1


def test_a_password_that_is_a_plain_word_changes_no_name(farm):
    [tool] = load_tools({"mcpServers": {"farm": farm | {"env": {"PASSWORD": "text"}, "includeTools": ["echo"]}}})
    assert tool.parameters["properties"] == {"text": {"type": "string", "description": "Any [hidden]."}}


def test_the_sdk_is_imported_only_for_a_server():
    code = "import sys, fctrain.cli.main; print([name for name in sys.modules if 'mcp' in name or 'openapi' in name])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_server_is_never_mistaken_for_a_tool(farm):
    with pytest.raises(FctrainError, match="seems to describe a server"):
        load_tools([{"name": "farm", **farm}])


def test_secrets_are_found_wherever_configurations_keep_them():
    env = {"DB": "postgres://ann:p%40ss1@db/shop", "STRIPE": "sk_live_" + "a1" * 10, "GITHUB_PAT": "plain"}
    harmless = {
        "PROJECT_ID": "b2" * 12,
        "REPO_PATH": "/srv/a1/repository/of/ours",
        "MAX_TOKENS": "1000",
        "PWD": "/home/ann/work",
        "AUTH": "true",
    }
    arguments = ["--api-key", "first", "--env=TOKEN=second", "--header", "Authorization: Bearer third", "-r", "shop"]
    secrets = Secrets([*secrets_in(env | harmless), *secrets_in_arguments(arguments)])
    assert secrets.hide(f"p@ss1 p%40ss1 {env['STRIPE']} plain first second third").split() == ["[hidden]"] * 7
    kept = " ".join([*harmless.values(), "ann shop"])
    assert secrets.hide(kept) == kept


def test_a_saved_listing_is_read_without_a_server(tmp_path, fctrain, farm):
    reply = mcp_server.answer({"id": 1, "method": "tools/list"})
    (path := tmp_path / "listing.json").write_text(json.dumps(reply))
    _, out, err = fctrain("tools", "lint", path, "--json")
    assert json.loads(out)["tools"] == 3 and "one page of a longer list" in err
    assert load_tools(path) == load_tools({"mcpServers": {"farm": farm}})[:3]
    assert names(f"{path}:-echo") == ["count", "refuse"] and not runs_code(str(path))
