"""`fctrain.evaluate`."""

import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fctrain import FctrainError, Toolbox, evaluate, tool
from fctrain.evaluation.options import EvalOptions
from tests.samples import FEED, TWO_REQUESTS, call_text, case_of, write_rows
from tests.servers import completion, serving

FEEDS_GOATS = completion(None, ("feed", '{"pen": "goats"}'))
RELEASED_RECORD = Path(__file__).parents[1] / "release" / "format_1" / "run.json"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_rows_in_memory_are_scored_and_nothing_is_written_or_printed(capsys):
    with serving(lambda _: FEEDS_GOATS) as (url, _):
        scored = evaluate([case_of("a"), case_of("b", None)], ["openai:old", "openai:new"], base_url=url)
        turns = evaluate([TWO_REQUESTS], f"openai:m@{url}")
    assert [(model.name, model.accuracy) for model in scored.models] == [("openai:old", 0.5), ("openai:new", 0.5)]
    assert [(result.id, result.failure) for result in scored.models[0].results] == [("a", None), ("b", "false_call")]
    assert not scored.ok and not scored.comparisons[0].significant
    assert turns.ok and (turns.models[0].passed, turns.models[0].cases) == (1, 3)
    assert not list(Path().iterdir()) and not capsys.readouterr().out


def test_the_function_and_the_command_give_the_same_json(fctrain):
    cases = write_rows(Path("cases.jsonl"), [case_of("a"), case_of("b")])
    outputs = write_rows(Path("p.jsonl"), [{"id": "a", "output": call_text("goats")}, {"id": "b", "output": "No."}])
    printed = json.loads(fctrain("eval", cases, "--predictions", outputs, "--json")[1])
    assert evaluate(Path(cases), predictions=Path(outputs), out="out").as_dict() == printed
    assert json.loads(Path("out/results.json").read_text()) == printed and Path("out/report.html").exists()


def test_the_function_and_the_command_have_the_same_defaults(fctrain, monkeypatch):
    given = []

    def record(options):
        given.append(options)
        raise FctrainError("enough")

    monkeypatch.setattr("fctrain.cli.evaluate.evaluate_once", record)
    monkeypatch.setattr("fctrain.api.evaluation.evaluate_once", record)
    fctrain("eval", "cases.jsonl", "--model", "m", "--out", "out")
    with pytest.raises(FctrainError, match="enough"):
        evaluate("cases.jsonl", "m", out="out", fields={}, where={})
    assert given[0] == given[1] and inspect.signature(evaluate).parameters.keys() == EvalOptions.model_fields.keys()


def test_a_dataset_of_test_cases_is_scored_as_its_rows_are():
    from datasets import Dataset

    rows = [case_of("a", tools=None), case_of("b", tools=None, expected_params={"pen": "goats", "kilos": 2})]
    rows.append(case_of("c", None, tools=None))
    with serving(lambda _: FEEDS_GOATS) as (url, _):
        [model] = evaluate(Dataset.from_list(rows), f"openai:m@{url}", tools=[FEED]).models
    assert {result.id: result.failure for result in model.results} == {
        "a": None,
        "b": "wrong_arguments",
        "c": "false_call",
    }


@pytest.mark.parametrize("wrap", [list, Toolbox])
def test_episodes_run_python_tools_in_a_thread_and_inside_an_event_loop(wrap):
    fed = []

    @tool
    async def feed(pen: str) -> str:
        """Feeds the animals in a pen."""
        fed.append(pen)
        return "done"

    case = {"test_id": "a", "input": "Feed them.", "expected_steps": [{"tool": "feed", "params": {"pen": "goats"}}]}
    with serving(lambda body: FEEDS_GOATS if len(body["messages"]) == 1 else completion("Fed.")) as (url, _):

        def accuracy():
            return evaluate([case], f"openai:m@{url}", tools=wrap([feed]), run_tools=True).models[0].accuracy

        async def inside_a_loop():
            return accuracy()

        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(accuracy).result() == asyncio.run(inside_a_loop()) == 1
    assert fed == ["goats", "goats"]


def test_labels_and_intents_may_be_python_values():
    cases = [case_of("a", expected_intent="care")]
    with serving(lambda body: (200, {"predictions": [[0, 1]]}) if "instances" in body else FEEDS_GOATS) as (url, _):
        scored = evaluate(
            cases, ["tfserving:m", "openai:m"], base_url=url, labels=["chat", "care"], intents={"feed": "other"}
        )
    assert [model.results[0].failure for model in scored.models] == [None, "wrong_intent"]


def test_a_runs_held_out_cases_are_scored_with_its_own_token_limit():
    record = json.loads(RELEASED_RECORD.read_text())
    record["config"]["eval"]["max_new_tokens"] = 77
    Path("run/held_out").mkdir(parents=True)
    Path("run/run.json").write_text(json.dumps(record))
    held_out, copy = (write_rows(Path(name), [TWO_REQUESTS]) for name in ("run/held_out/test.jsonl", "run/copy.jsonl"))
    with serving(lambda _: FEEDS_GOATS) as (url, seen):

        def limit_and_notes(cases, **keywords):
            notes = evaluate(cases, f"openai:m@{url}", **keywords).notes
            return seen[-1].body["max_tokens"], sum("limited to 77 tokens" in note for note in notes)

        assert limit_and_notes(held_out) == limit_and_notes("run/held_out") == (77, 1)
        assert limit_and_notes(held_out, max_new_tokens=5) == (5, 0)
        assert limit_and_notes(copy) == limit_and_notes([held_out, copy]) == (1024, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": ()}, "Say what to score"),
        ({"models": [3]}, "models: Input should be a valid string"),
        ({"threshold": 95}, "threshold: Input should be less than or equal to 1"),
        ({"temperature": float("nan")}, "temperature: "),
        ({"repeat": 0}, "repeat: Input should be greater than 0"),
        ({"rules": "loose"}, "rules: Input should be 'strict', 'lenient' or 'bfcl'"),
        ({"dialect": "french"}, "dialect must be one of native, qwen"),
        ({"cases": "missing.jsonl"}, "there is no such file"),
        ({"cases": []}, "has no rows"),
        ({"cases": [case_of("a", input="")]}, "input is blank"),
        ({"intents": "missing.yaml"}, "missing.yaml: No such file"),
        ({"out": "p.jsonl/out"}, "Not a directory"),
    ],
)
def test_bad_input_raises_an_error_that_names_it(arguments, message):
    predictions = write_rows(Path("p.jsonl"), [{"id": "a", "output": "No."}])
    with pytest.raises(FctrainError, match=message):
        evaluate(**{"cases": [case_of("a")], "predictions": predictions} | arguments)


def test_a_model_that_answers_nothing_raises():
    with serving(lambda _: (500, "down")) as (url, _), pytest.raises(FctrainError, match="answered no case: HTTP 500"):
        evaluate([case_of("a")], f"openai:m@{url}", retries=0)
