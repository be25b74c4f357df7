import json
from pathlib import Path

import pytest

import fctrain as library
from fctrain.data.rows import read_rows
from tests.orders import ASK, CANCEL, CANCEL_TASK, DONE, LOOK, READ_TASK, Orders, served
from tests.scripted import call
from tests.servers import completion, serving

ENV = "tests.orders:Orders"
BANK = Path(__file__).parents[2] / "examples" / "bank"


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(json.dumps(task) + "\n" for task in (CANCEL_TASK, READ_TASK)))
    return path


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("concurrency", [1, 16])
def test_two_equal_models_get_equal_scores(tasks, concurrency):
    many = [CANCEL_TASK | {"id": str(number)} for number in range(20)]
    with serving(served(LOOK, ASK, CANCEL, DONE)) as (url, _):
        scored = library.evaluate(many, ["openai:a", "openai:b"], env=Orders, base_url=url, concurrency=concurrency)
    assert [(model.accuracy, model.turns) for model in scored.models] == [(1.0, 4.0)] * 2


def test_eval_reports_failures_columns_and_exceptions(fctrain, tasks):
    with serving(served(call("get_order", order_id="Z"), LOOK, CANCEL, "Done?")) as (url, _):
        words = ["eval", tasks, "--env", ENV, "--model", f"openai:m@{url}", "--by", "language", "--out", "out"]
        code, out, _ = fctrain(*words, "--json")
        _, table, warnings = fctrain(*words)
    [model] = json.loads(out)["models"]
    first = model["results"][0]
    assert (code, model["cases"], model["passed"], first["failure"]) == (0, 2, 0, "wrong_state")
    assert first["transcript"][first["first_wrong_action"]]["tool_calls"][0]["function"]["arguments"] == {
        "order_id": "Z"
    }
    assert first["state_differences"] == [{"path": "A1.status", "expected": '"open"', "actual": '"cancelled"'}]
    assert list(model["by_column"]["language"]) == ["en", "zh"]
    assert model["tool_errors"] == {"KeyError: 'Z'": 2}
    assert "Task success" in table and "language = zh" in table and "Tools raised 2 exception(s)" in warnings


def test_pass_hat_k_over_repeats(tasks):
    right = iter([True, True, False, True])

    def answer(body):
        return served(LOOK, "Open.")(body) if len(body["messages"]) > 2 or next(right) else completion("No idea.")

    with serving(answer) as (url, _):
        scored = library.evaluate([READ_TASK], f"openai:m@{url}", env=Orders, repeat=4, concurrency=1)
    assert scored.models[0].pass_hat_k == {1: 0.75, 2: 0.5, 3: 0.25, 4: 0.0}


def test_an_unfinished_evaluation_plays_only_the_tasks_that_are_left(tasks):
    is_down = True

    def answer(body):
        if body["messages"][1]["content"] == "Cancel A1.":
            return served(ASK, LOOK, DONE)(body)
        return (503, {}) if is_down else served(LOOK, "Open.")(body)

    with serving(answer) as (url, seen):
        first = library.evaluate(tasks, f"openai:m@{url}", env=ENV, out="out", retries=0).models[0]
        is_down, asked_before = False, len(seen)
        second = library.evaluate(tasks, f"openai:m@{url}", env=ENV, out="out", retries=0).models[0]
    assert (first.errors, second.errors, second.passed, len(seen) - asked_before) == (1, 0, 1, 2)
    assert second.results[0].as_dict() == first.results[0].as_dict()


def test_a_served_model_that_fills_its_window_fails_the_task(tasks):
    def answer(body):
        too_long = 400, {"error": {"code": "context_length_exceeded", "message": "Too long."}}
        return too_long if len(body["messages"]) > 2 else served(LOOK)(body)

    with serving(answer) as (url, _):
        [model] = library.evaluate(tasks, f"openai:m@{url}", env=ENV).models
    assert (model.errors, model.failures) == (0, {"no_answer": 2})


def test_a_served_model_plays_the_user(fctrain, tasks):
    def answer(body):
        return served(*(["Cancel A1.", "Yes.", "###STOP###"] if body["model"] == "user" else [ASK, CANCEL, DONE]))(body)

    with serving(answer) as (url, _):
        words = ["--model", "openai:agent", "--user", "openai:user", "--base-url", url, "--only", "cancel", "--json"]
        code, out, _ = fctrain("eval", tasks, "--env", ENV, *words)
    assert (code, json.loads(out)["models"][0]["accuracy"]) == (0, 1.0)


@pytest.mark.parametrize("kind", ["rows", "pairs"])
def test_saved_failures_are_corrected_and_trainable(tasks, kind):
    with serving(served(LOOK, CANCEL, "Done?")) as (url, _):
        scored = library.evaluate(tasks, f"openai:m@{url}", env=ENV, save_failures="failed.jsonl", failures_as=kind)
        with pytest.raises(library.FctrainError, match="would overwrite"):
            library.evaluate(tasks, f"openai:m@{url}", env=ENV, save_failures=tasks)
    [row] = read_rows("failed.jsonl")
    corrected = row.item if kind == "rows" else row.item.sides()[0]
    assert [turn.content for _, turn in corrected.trained_turns()] == [ASK] and len(corrected.calls()) == 1
    assert library.check_data("failed.jsonl").usable == 1
    assert "1 failure(s) are not in" in scored.notes[-2] and "no longer a test" in scored.notes[-1]


def test_conversations_and_test_cases_also_have_columns_assertions_and_saved_failures(tasks):
    tools = [{"name": "get_order", "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}}}]
    cases = [
        {"test_id": "a", "input": "Hi", "expected_tool": None, "says": ["hello"], "meta": {"team": "x"}},
        {"test_id": "b", "input": "Hi!", "says": "hello", "never_says": ["secret"], "meta": {"team": "y"}},
        {"test_id": "c", "input": "A1?", "expected_tool": "get_order", "expected_params": {"order_id": "A1"}},
    ]
    chat = {
        "messages": [{"role": "user", "content": "Yo"}, {"role": "assistant", "content": "Hey"}],
        "meta": {"team": "x"},
    }
    with serving(served("Hello, the secret is 7.")) as (url, _):
        options = {"tools": tools, "by": "meta.team", "save_failures": "failed.jsonl"}
        [model] = library.evaluate([cases, [chat]], f"openai:m@{url}", **options).models
        with pytest.raises(library.FctrainError, match="No case has a value under 'team'"):
            library.evaluate(cases, f"openai:m@{url}", tools=tools, by="team")
    assert [result.failure for result in model.results] == [None, "wrong_reply", "missed_call", None]
    scores = {value: (score.passed, score.cases) for value, score in model.by_column["meta.team"].items()}
    assert scores == {"(none)": (0, 1), "x": (2, 2), "y": (0, 1)}
    assert [row["id"] for row in lines_of("failed.jsonl")] == ["c"]


def test_episodes_do_not_see_each_others_side_effects(tasks):
    source = "from fctrain import tool\nopen_orders = {'A1'}\n@tool\ndef cancel_order(order_id: str) -> str:\n"
    Path("stateful.py").write_text(source + "    'Cancels.'\n    open_orders.remove(order_id)\n    return 'ok'\n")
    case = {
        "test_id": "a",
        "input": "Cancel",
        "expected_steps": [{"tool": "cancel_order", "params": {"order_id": "A1"}}],
    }
    for tools in ("stateful.py", "stateful"):
        with serving(served(CANCEL, DONE)) as (url, _):
            scored = library.evaluate([case], ["openai:a", "openai:b"], base_url=url, tools=tools, run_tools=True)
        assert [(model.accuracy, model.tool_errors) for model in scored.models] == [(1.0, {})] * 2


def test_mistakes_in_the_command_are_explained(fctrain, tasks):
    for words, message in [
        ([], "holds tasks, which are played in an environment"),
        (["--user", "openai:u"], "needs --env"),
        (["--env", ENV, "--run-tools"], "does not go with --env"),
    ]:
        code, _, err = fctrain("eval", tasks, "--model", "openai:m", *words)
        assert code == 2 and message in err


def test_synth_writes_the_reference_solutions_with_real_results(fctrain, tasks):
    words = ["--env", f"{BANK / 'bank.py'}:Bank", "--tasks", BANK / "tasks.yaml", "--out", "rows.jsonl", "--json"]
    code, out, _ = fctrain("data", "synth", *words)
    assert (code, json.loads(out)["kinds"]) == (0, {"call": 1, "ask_back": 1, "decline": 1})
    assert lines_of("rows.jsonl")[1]["messages"][-2]["content"] == '{"savings": 850, "checking": 170}'
    assert library.check_data("rows.jsonl").usable == 3


def test_synth_teaches_recovery_but_never_repeats_a_write_after_a_timeout(tasks):
    errors = {"cancel": set(), "read": set()}
    for seed in range(8):
        rows = library.synthesize(env=Orders, tasks=tasks, failure_rate=1, seed=seed).rows
        for name, row in zip(errors, rows, strict=True):
            failed, worked = (
                json.loads(message["content"]) for message in row["messages"] if message["role"] == "tool"
            )
            errors[name].add(failed["error"]["type"])
            assert "error" not in worked
    assert errors == {"cancel": {"http_error"}, "read": {"http_error", "timeout"}}
    assert rows[1]["messages"][-1] == {"role": "assistant", "content": "好的。", "weight": 0}


def test_a_teacher_plays_the_tasks_and_only_those_that_pass_are_kept(tasks):
    with serving(served("Really cancel?", CANCEL, "Refund: 42.5")) as (url, seen):
        first = library.synthesize(env=Orders, tasks=tasks, teacher=f"openai:t@{url}", out="rows.jsonl")
        asked = len(seen)
        again = library.synthesize(env=Orders, tasks=tasks, teacher=f"openai:t@{url}", out="rows.jsonl")
    assert first.dropped == {"missed_call": 1} and first.rows[0]["messages"][-1]["content"] == "Refund: 42.5"
    assert again == first and len(seen) == asked


def test_the_report_shows_a_failed_task(tasks, browser):
    from selenium.webdriver.common.by import By

    with serving(served(LOOK, CANCEL, "<b>Done?</b>")) as (url, _):
        library.evaluate(tasks, f"openai:m@{url}", env=ENV, out="out", by="language")
    browser.get(Path("out/report.html").resolve().as_uri())
    browser.find_element(By.XPATH, "//button[text()='en']").click()
    [row] = browser.find_elements(By.CSS_SELECTOR, "#cases details")
    row.find_element(By.TAG_NAME, "summary").click()
    browser.implicitly_wait(5)
    assert row.find_element(By.CSS_SELECTOR, "dd.mistake").text == 'cancel_order(order_id="A1")'
    assert row.find_element(By.CSS_SELECTOR, "dd.correction").text == ASK
    assert "A1.status" in row.find_element(By.CSS_SELECTOR, ".diff").text and "<b>Done?</b>" in row.text
