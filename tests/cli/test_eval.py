import json
import signal
import subprocess
import sys
import threading
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fctrain.evaluation import runner
from tests.samples import FEED, TWO_REQUESTS, call_text, case_of, json_lines, write_rows
from tests.servers import completion, serving

EXAMPLES = Path(__file__).parents[2] / "examples"
RIGHT, WRONG, WORDS = (
    completion(None, ("feed", '{"pen": "goats"}')),
    completion(None, ("feed", '{"pen": "x"}')),
    completion("No."),
)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evaluate(fctrain):
    """Score `cases`, and give the exit code with the JSON, or with stderr if there is none."""

    def run(cases, *words):
        source = write_rows(Path("cases.jsonl"), cases) if isinstance(cases, list) else cases
        code, out, err = fctrain("eval", source, "--json", "--out", "out", "--retries", 0, *words)
        return code, json.loads(out) if out else err

    return run


def predicted(name="p.jsonl", **outputs):
    return write_rows(Path(name), [{"id": key, "output": output} for key, output in outputs.items()])


def asked(body):
    return body["messages"][-1]["content"]


def verdicts(report, index=0):
    return [r["failure"] or r["error"] or r["passed"] for r in report["models"][index]["results"]]


def test_predictions_are_scored_and_the_threshold_sets_the_exit_code(evaluate):
    cases = [case_of("a"), case_of("b"), case_of("c", None), case_of("d", None)]
    file = predicted(a=call_text("Goats") + "<|im_end|><|endoftext|>", b="No.", c="No.", d=call_text("x"))
    code, report = evaluate(cases, "--predictions", file)
    [model] = report["models"]
    assert (code, model["name"], model["cases"], model["passed"], model["accuracy"]) == (1, file, 4, 2, 0.5)
    assert verdicts(report) == [True, "missed_call", True, "false_call"]
    assert (model["missed_call_rate"], model["false_call_rate"], model["by_tool"]["feed"]["passed"]) == (0.5, 0.5, 1)
    assert {"expected": "feed", "actual": "(no call)", "count": 1} in model["confusion"]
    assert json.loads(Path("out/results.json").read_text()) == report
    assert evaluate(cases, "--predictions", file, "--threshold", 0.5)[0] == 0
    assert evaluate(cases, "--predictions", file, "--rules", "strict")[1]["models"][0]["passed"] == 1
    assert verdicts(evaluate(cases, "--predictions", file, "--only", "[ab]")[1]) == [True, "missed_call"]


def test_predictions_need_no_schemas(evaluate):
    cases = [case_of(name, tools=None, expected_params={"n": 2}) for name in "ab"]
    outputs = {
        n: f'<tool_call>{{"name": "{t}", "arguments": {{"N": "2"}}}}</tool_call>'
        for n, t in (("a", "feed"), ("b", "f"))
    }
    assert verdicts(evaluate(cases, "--predictions", predicted(**outputs))[1]) == [True, "wrong_tool"]
    assert "Give them as --tools" in evaluate(cases, "--model", "openai:m@http://127.0.0.1:9")[1]


def test_a_conversation_is_scored_turn_by_turn_with_no_threshold(evaluate, fctrain):
    write_rows(Path("chat.jsonl"), [TWO_REQUESTS])
    ids = [case["id"] for case in json_lines(fctrain("eval", "chat.jsonl", "--list")[1])]
    outputs = dict(zip(ids, [call_text("goats"), "Fed.", call_text("Hens")], strict=True))
    code, report = evaluate("chat.jsonl", "--predictions", predicted(**outputs))
    assert (code, verdicts(report)) == (0, [True, True, "wrong_arguments"])
    assert report["models"][0]["decision_accuracy"] == 0.5


def test_only_bfcl_takes_broken_output_for_a_refusal_and_says_so(evaluate):
    cases, file = [case_of(name, None) for name in "abc"], predicted(a="Shade.", b="<tool_call>\nfeed x", c="")
    assert verdicts(evaluate(cases, "--predictions", file)[1]) == [True, "malformed", "empty"]
    code, report = evaluate(cases, "--predictions", file, "--rules", "bfcl")
    assert code == 0 and "passes 2 case(s) with malformed or empty output" in report["notes"][0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "z", "output": ""}], "No id in p.jsonl is a case's"),
        ([{"id": "a", "output": ""}] * 2, "p.jsonl:2: the id a has more than 1"),
        ([{"id": "a", "output": None}], "p.jsonl:1: output must be a string"),
    ],
)
def test_an_invalid_file_of_predictions_is_refused(evaluate, rows, message):
    code, error = evaluate([case_of("a")], "--predictions", write_rows(Path("p.jsonl"), rows))
    assert code == 2 and message in error


def test_an_invalid_case_stops_the_run_or_is_counted(evaluate):
    cases, file = [case_of("a", None), case_of("b", input="")], predicted(a="No.")
    assert evaluate(cases, "--predictions", file)[0] == 2
    code, report = evaluate(cases, "--predictions", file, "--on-error", "drop")
    assert (code, report["notes"]) == (0, ["1 case(s) cannot be used, and are left out."])


def test_a_failed_request_is_an_error_and_only_it_is_asked_again(evaluate):
    cases, down = [case_of("a"), case_of("b", None)], {"b"}
    with serving(lambda b: (500, "no") if asked(b) in down else RIGHT if asked(b) == "a" else WORDS) as (url, seen):
        words = ("--model", "openai:m", "--base-url", url)
        code, report = evaluate(cases, *words)
        assert (code, verdicts(report), report["models"][0]["accuracy"]) == (1, [True, "HTTP 500, not JSON: no"], 1)
        suite = ElementTree.parse("out/junit.xml").getroot()[0]
        assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["2", "0", "1"]
        down.clear()
        assert (evaluate(cases, *words)[0], len(seen)) == (0, 3)
        assert (evaluate(cases, *words, "--resume", "always")[0], len(seen)) == (0, 3)
        down |= {"a", "b"}  # a finished run's answers are not used again
        assert (evaluate(cases, *words)[0], len(seen)) == (2, 5)


def test_an_auth_error_stops_at_once_and_no_key_is_written(evaluate, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "sk-secret")
    with serving(lambda _: (401, {"error": {"message": "bad key sk-secret"}})) as (url, seen):
        code, error = evaluate([case_of(f"{n}") for n in range(40)], "--model", f"openai:m@{url}?k=sk-secret#OWN_KEY")
    assert code == 2 and len(seen) <= 8 and seen[0].headers["Authorization"] == "Bearer sk-secret"
    assert "secret" not in error + "".join(p.read_text() for p in Path("out").rglob("*") if p.is_file())


def test_requests_are_concurrent_and_bounded(evaluate):
    together, running, counts = threading.Barrier(4, timeout=20), [], []

    def answer(_):
        running.append(1)
        together.wait()
        counts.append(len(running))
        together.wait()
        running.pop()
        return RIGHT

    with serving(answer) as (url, _):
        code, _ = evaluate([case_of(f"{n}") for n in range(12)], "--model", f"openai:m@{url}", "--concurrency", 4)
    assert (code, max(counts)) == (0, 4)


def test_an_interrupted_run_continues_and_imports_no_torch(evaluate):
    write_rows(Path("cases.jsonl"), [case_of(f"{n}") for n in range(6)])
    stuck, free, numbers = threading.Barrier(3, timeout=60), threading.Event(), count()

    def answer(_):
        if next(numbers) in (3, 4):
            stuck.wait()
            free.wait(60)
        return RIGHT

    with serving(answer) as (url, seen):
        words = ["--model", f"openai:m@{url}", "--concurrency", "2", "--out", "out"]
        command = [sys.executable, "-X", "importtime", "-m", "fctrain", "eval", "cases.jsonl", *words]
        with Path("log").open("w") as log, subprocess.Popen(command, stderr=log, preexec_fn=_restore_ctrl_c) as process:
            stuck.wait()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        free.set()
        with next(Path("out/answers").iterdir()).open("a") as file:
            file.write('\n{"key": "cut sh')
        assert (evaluate("cases.jsonl", *words)[0], len(seen)) == (0, 5 + 3)
    assert "httpx" in (imports := Path("log").read_text()) and "torch" not in imports


def _restore_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_repeats_find_the_flaky_cases(evaluate):
    flips = count()
    with serving(lambda body: WRONG if asked(body) == "b" and next(flips) % 2 else RIGHT) as (url, seen):
        words = ("--model", f"openai:m@{url}", "--repeat", 4, "--temperature", 1)
        [model] = evaluate([case_of("a"), case_of("b")], *words)[1]["models"]
    assert (model["accuracy"], model["pass_every_time"], model["flaky"], model["passed"]) == (0.75, 0.5, ["b"], 1)
    assert len({request.body["seed"] for request in seen}) == 8 and model["latency"]["median"] > 0


def test_two_servers_are_compared_case_by_case(evaluate, fctrain):
    cases = [case_of(name) for name in "abcd"]
    with (
        serving(lambda body: RIGHT if asked(body) in "ab" else WORDS) as (first, _),
        serving(lambda body: WORDS if asked(body) == "a" else RIGHT) as (second, _),
    ):
        words = ("--model", "openai:m", "glm:m", "--base-url", first, "--base-url", second)
        [found] = evaluate(cases, *words)[1]["comparisons"]
        printed = fctrain("eval", "cases.jsonl", *words)[1]
    assert (found["fixed"], found["broken"], found["difference"], found["p_value"]) == (["c", "d"], ["a"], 0.25, 1)
    assert "glm:m against openai:m: +25.0 points on 4 cases, with 2 fixed and 1 broken. This could be noise" in printed
    assert printed.endswith("openai:m scores 50.0%, glm:m scores 75.0%.\nReport: runs/eval/cases/report.html\n")


def test_a_classifier_is_judged_on_intents_and_a_large_batch_is_halved(evaluate):
    cases = [case_of(name, expected_intent="feed") for name in "abcde"] + [case_of("f")]

    def answer(body):
        scores = [[0, 1] if text == "e" else [1, 0] for text in body["instances"]]
        return (413, {"error": "too large"}) if len(scores) > 2 else (200, {"predictions": scores})

    with serving(answer) as (url, _):
        _, report = evaluate(cases, "--model", f"tfserving:m@{url}", "--labels", "feed,chat")
    assert verdicts(report) == [True] * 4 + ["wrong_intent"] and "not scored on 1 case(s)" in report["notes"][0]
    assert report["models"][0]["confusion"][1] == {"expected": "feed", "actual": "chat", "count": 1}


def test_a_chat_models_intent_comes_from_its_tool(evaluate):
    only_intent = {"test_id": "c", "input": "Hi", "expected_intent": "chat", "tools": [FEED]}
    cases = [case_of("a", expected_intent="care"), case_of("b", expected_intent="chat"), only_intent]
    Path("intents.yaml").write_text("feed: care\nnull: chat\n")
    words = ("--predictions", predicted(a=call_text("goats"), b=call_text("goats"), c="Hello."))
    assert verdicts(evaluate(cases, *words, "--intents", "intents.yaml")[1]) == [True, "wrong_intent", True]
    assert verdicts(report := evaluate(cases, *words)[1]) == [True, True] and len(report["notes"]) == 2
    words = ("--predictions", predicted(a=call_text("goats"), b="<tool_call>", c=""), "--intents", "intents.yaml")
    assert [result["intent"] for result in evaluate(cases, *words)[1]["models"][0]["results"]] == ["care", None, None]


READ, ADD = ("read_mail", {"Sender": "Priya"}), ("add_event", {"title": "Support review", "date": "2031-08-09"})


@pytest.mark.parametrize(
    ("rounds", "verdict"),
    [
        ([[READ], [ADD], []], True),
        ([[READ, ADD], []], "wrong_order"),
        ([[READ], []], "wrong_call_count"),
        ([[READ], [READ], [READ]], "wrong_call_count"),
    ],
)
def test_an_episode_runs_the_tools_to_the_end(evaluate, rounds, verdict):
    script, cases = iter(rounds), EXAMPLES / "episodes.yaml"
    with serving(lambda _: completion("Fine.", *next(script))) as (url, seen):
        words = ("--model", f"openai:m@{url}", "--tools", "fctrain.tools.demo", "--only", "mail-*", "--max-turns", 3)
        assert "Add --run-tools" in evaluate(cases, *words)[1] and not seen
        assert verdicts(report := evaluate(cases, *words, "--run-tools")[1]) == [verdict]
        assert evaluate(cases, *words, "--run-tools", "--resume", "always")[1] == report
    assert "Support review" in seen[1].body["messages"][2]["content"]


def test_watch_asks_only_for_the_cases_that_changed(fctrain, monkeypatch):
    first = [case_of("a"), case_of("b")]
    edits = iter([[{"test_id": "a"}], [case_of("a", "hens"), case_of("b", input="again"), case_of("c")]])
    next_change = runner._wait_for_change

    def edit(options, seen):
        if not (cases := next(edits, None)):
            raise KeyboardInterrupt
        write_rows(Path("cases.jsonl"), cases)
        return next_change(options, seen)

    monkeypatch.setattr(runner, "_wait_for_change", edit)
    monkeypatch.setattr(runner, "POLL_SECONDS", 0)
    with serving(lambda _: RIGHT) as (url, seen):
        _, out, err = fctrain(
            "eval", write_rows(Path("cases.jsonl"), first), "--model", f"openai:m@{url}", "--watch", "--json"
        )
    assert list(map(verdicts, json_lines(out))) == [[True, True], ["wrong_arguments", True, True]]
    assert sorted(asked(request.body) for request in seen) == ["a", "again", "b", "c"] and "cannot be used" in err


def test_markup_and_control_characters_are_escaped_in_xml_and_in_the_terminal(fctrain):
    odd = '喂 <b>&"\x1b[2J\x00]]>'
    write_rows(Path("cases.jsonl"), [case_of(odd)])
    _, out, _ = fctrain("eval", "cases.jsonl", "--predictions", predicted(**{odd: odd}), "--out", "out")
    test = ElementTree.parse("out/junit.xml").find(".//testcase")
    assert test.get("name") == '喂 <b>&"\\x1b[2J\\x00]]>' and test[0].get("type") == "missed_call"
    assert test.get("name") in out and "\x1b" not in out


def test_a_training_runs_report_is_not_overwritten(evaluate):
    Path("out").mkdir()
    Path("out/run.json").touch()
    assert "is a training run" in evaluate([case_of("a")], "--predictions", predicted(a=""))[1]


def test_answers_in_format_1_are_read(evaluate):
    stored = Path(__file__).with_name("answers_format_1.jsonl").read_bytes()
    with serving(lambda _: WORDS) as (url, seen):
        words = ("--model", f"openai:m@{url}")
        evaluate([case_of("a")], *words)
        next(Path("out/answers").iterdir()).write_bytes(stored)
        assert (verdicts(evaluate([case_of("a")], *words)[1]), len(seen)) == ([True], 1)


def test_the_example_cases_are_all_usable(evaluate):
    words = ("--tools", "fctrain.tools.demo", "--intents", EXAMPLES / "intents.yaml")
    with serving(lambda _: WORDS) as (url, _):
        [model] = evaluate(EXAMPLES / "cases.yaml", *words, "--model", f"openai:m@{url}")[1]["models"]
    assert (model["passed"], model["failures"]) == (5, {"missed_call": 15})


@pytest.mark.parametrize("damaged", [b"", b"\xff\xfe\x00", b'{"format_version": 1}\n{"key": "k", "replies": 3}'])
def test_a_damaged_answer_file_is_generated_again_with_a_warning(fctrain, damaged):
    with serving(lambda _: RIGHT) as (url, seen):
        words = ("eval", write_rows(Path("cases.jsonl"), [case_of("a")]), "--model", f"openai:m@{url}", "--out", "out")
        fctrain(*words)
        next(Path("out/answers").iterdir()).write_bytes(damaged)
        code, _, err = fctrain(*words, "--resume", "always")
    assert (code, len(seen)) == (0, 2) and "generated again" in err
