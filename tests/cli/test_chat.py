import io
import json
import signal
import sys

import pytest

from tests.scripted import results
from tests.servers import completion, minimax_reply, serving

SUM = ("calculate", '{"expression": "2 + 3"}')


@pytest.fixture
def chat(fctrain):
    def run(script, *words, kind="openai"):
        def answer(_):
            return step() if callable(step := next(steps)) else step

        steps = iter(script)
        with serving(answer) as (url, seen):
            return *fctrain("chat", "--model", f"{kind}:m", "--base-url", url, *words), [sent.body for sent in seen]

    return run


@pytest.mark.parametrize(("kind", "reply"), [("openai", completion), ("glm", completion), ("minimax", minimax_reply)])
def test_every_back_end_gets_errors_and_results_back(chat, kind, reply):
    script = [reply("", ("calculate", "{2 + 3")), reply("", SUM), reply("五")]
    code, out, err, sent = chat(script, "--ask", "二加三等于几", "--json", kind=kind)
    outcome = json.loads(out)
    assert (code, outcome["answer"], outcome["stop_reason"]) == (0, "五", "answered")
    error, result = results(outcome["messages"])
    assert (error["error"]["type"], result) == ("malformed", {"result": 5})
    *_, failed, _, passed = (message.get("content") or message.get("text") for message in sent[2]["messages"])
    assert (json.loads(failed), json.loads(passed)) == (error, result)
    assert '→ calculate(expression="2 + 3")\n  ← {"result": 5}' in err


def test_a_stopped_agent_exits_with_1_and_a_failed_request_with_2(chat):
    code, out, err, _ = chat([completion("", SUM)], "--ask", "Sum", "--max-turns", 1, "--fallback", "Ask Li.")
    assert (code, out) == (1, "Ask Li.\n") and "max_turns" in err
    code, out, err, _ = chat([(400, {"error": "too long"})], "--ask", "Sum")
    assert (code, out) == (2, "") and "too long" in err


def test_the_log_is_training_data(chat, fctrain, tmp_path, monkeypatch):
    log = tmp_path / "new" / "log.jsonl"
    monkeypatch.setattr(sys, "stdin", io.StringIO("Work out 2 + 3\r\n\n/new\nHello\nLoop\n/exit\nunread\n"))
    script = [completion("", ("calculate", "{}")), completion("", SUM), completion("5"), completion("Hi.")]
    assert chat([*script, *[completion("", SUM)] * 4], "--log", log)[0] == 1
    log.write_text(log.read_text().rstrip())
    chat([completion("Bye.")], "--ask", "Bye", "--log", log)

    rows = list(map(json.loads, log.read_text().splitlines()))
    assert [row["stop_reasons"] for row in rows] == [["answered"], ["answered", "repeated_tool"], ["answered"]]
    weights = [[m.get("weight", 1) for m in row["messages"] if m["role"] == "assistant"] for row in rows]
    assert weights == [[0, 1, 1], [1, 0, 0, 0, 0, 0], [1]]
    code, out, _ = fctrain("data", "check", log, "--json")
    assert (code, json.loads(out)["usable"]) == (0, 3)


def test_the_chat_survives_ctrl_c_and_an_error_and_saves_when_it_is_ended(chat, tmp_path, monkeypatch, capsys):
    (tools := tmp_path / "slow.py").write_text(
        "import signal\nfrom fctrain import tool\n@tool\ndef wait() -> None:\n"
        "    print('noise')\n    signal.raise_signal(signal.SIGINT)\n"
    )
    lines = iter([signal.SIGINT, "Wait", "Fail", "Hello", signal.SIGHUP])
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: n if isinstance(n := next(lines), str) else signal.raise_signal(n))
    script = [completion("", ("wait", "{}")), (400, {"error": "no"}), completion("[red]Hi\x1b[2J")]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    with pytest.raises(SystemExit):
        chat(script, "--tools", tools, "--tool-timeout", "none", "--log", tmp_path / "log.jsonl")
    signal.signal(signal.SIGINT, before)
    assert capsys.readouterr().out == "[red]Hi\\x1b[2J\n"
    assert json.loads((tmp_path / "log.jsonl").read_text())["stop_reasons"] == ["interrupted", "answered"]


def test_groups_and_the_system_prompt_come_from_files(chat, tmp_path):
    (tmp_path / "groups.yaml").write_text("快递: [get_shipment_status, send_mail]\n", encoding="utf-8-sig")
    (tmp_path / "system.txt").write_bytes("你是前台。\r\n请简短。\r\n".encode("utf-8-sig"))
    files = ["--groups", tmp_path / "groups.yaml", "--system-file", tmp_path / "system.txt"]
    tools = ["--tools", "fctrain.demo.tools", "fctrain.demo.desk_tools"]
    [body] = chat([completion("好")], "--ask", "我的快递呢", *tools, *files)[3]
    assert [tool["function"]["name"] for tool in body["tools"]] == ["send_mail", "get_shipment_status"]
    assert body["messages"][0]["content"] == "你是前台。\n请简短。"


def test_a_local_model_chats(fctrain, tiny_folder):
    code, out, _ = fctrain("chat", "--model", tiny_folder, "--ask", "Hi", "--max-new-tokens", 2, "--json")
    assert (code, json.loads(out)["stop_reason"]) == (1, "cut_off")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--tools", "examples/desk_en.yaml"], "holds only schemas"),
        (["--log", "rows.json"], "name a .jsonl file"),
        (["--ask", " "], "The request is empty"),
        (["--ask", "\udcff"], "not UTF-8"),
        (["--fallback", ""], "fallback reply is empty"),
    ],
)
def test_bad_input_is_refused_before_any_request(chat, words, message):
    code, _, err, sent = chat([], *words)
    assert (code, sent) == (2, []) and message in err


def test_an_evaluated_episode_gets_the_result_that_the_agent_would(chat, fctrain, tmp_path):
    script = [completion("", ("translate", {"text": "长" * 300, "language": "English"})), completion("Long.")]
    limit = ["--tools", "fctrain.demo.tools", "--max-result-chars", 200]
    result = chat(script, "--ask", "Go", *limit)[3][1]["messages"][-1]
    with serving(lambda _: script.pop(0)) as (url, seen):
        cases = ["examples/episodes.yaml", "--only", "mail-*", "--out", tmp_path]
        fctrain("eval", *cases, "--model", f"openai:m@{url}", "--run-tools", *limit)
    assert seen[1].body["messages"][-1] == result and json.loads(result["content"])["truncated"]
