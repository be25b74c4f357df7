"""Hosted reasoning models as agents, baselines, teachers and users, and the extra fields and headers of a request."""

import json

import pytest

from fctrain import Agent, FctrainError, evaluate, synthesize
from fctrain.demo.tools import DEMO_TOOLBOX
from tests.models import reasoning_services as services
from tests.models.reasoning_services import SERVICES, SIGNATURE, THOUGHT, calculates
from tests.orders import CANCEL_TASK, Orders
from tests.samples import FEED, PARALLEL, case_of, write_rows
from tests.servers import completion, serving

CASES = [case_of("a")]


def feeds_goats(body):
    return "Done." if body["messages"][-1]["role"] == "tool" else ("feed", {"pen": "goats"})


def answers(body):
    return completion("Fine.")


def two_requests(answer):
    """Gives the agent, and the bodies that it sent."""
    with serving(answer) as (url, seen):
        agent = Agent(f"openai:m@{url}", DEMO_TOOLBOX)
        assert [agent.ask(text).answer for text in ("二加三", "再算一次")] == ['{"result": 5}'] * 2
    return agent, [request.body for request in seen]


@pytest.mark.parametrize(
    ("name", "refusals"),
    [("gpt-5", 2), ("o3", 3), ("gpt-5.6", 3), ("deepseek", 0), ("kimi", 1), ("gemini", 0), ("other", 1)],
)
def test_an_agent_goes_on_after_tool_results_and_is_refused_each_field_only_once(name, refusals):
    agent, bodies = two_requests(SERVICES[name](calculates))
    assert len(bodies) == 4 + refusals and SIGNATURE not in json.dumps(agent.messages)
    assert bodies[-1].get("max_completion_tokens", bodies[-1].get("max_tokens")) == 1024


def test_a_turn_goes_back_with_its_own_reasoning_signature_and_call_id():
    _, _, turn, result, *_ = two_requests(services.kimi(calculates))[1][-1]["messages"]
    assert (turn["reasoning_content"], turn["tool_calls"][0]["id"]) == (THOUGHT, "calculate:0")
    assert result["tool_call_id"] == "calculate:0"

    messages = two_requests(services.gemini(calculates))[1][-1]["messages"]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    assert [call["extra_content"]["google"]["thought_signature"] for call in calls] == [SIGNATURE] * 2
    # This server gives every call the same id.
    assert [call["id"] for call in calls] == [m["tool_call_id"] for m in messages if m["role"] == "tool"]
    assert len({call["id"] for call in calls}) == 2


def test_reasoning_inside_the_content_goes_back_there_and_is_not_the_answer():
    def answer(body):
        action = calculates(body)
        if isinstance(action, str):
            return completion(f"<think>Good.</think>\n{action}")
        return completion("<think>Add.</think>\n", (action[0], json.dumps(action[1])))

    turn = two_requests(answer)[1][1]["messages"][2]
    assert turn["content"] == "<think>Add.</think>\n" and "reasoning_content" not in turn


@pytest.mark.parametrize("name", SERVICES)
def test_a_baseline_is_scored_after_calls_that_it_did_not_make(name):
    with serving(SERVICES[name](feeds_goats)) as (url, _):
        scored = evaluate([PARALLEL], f"openai:m@{url}", temperature=0.5, repeat=4)
    assert scored.models[0].cases == 2 and not any(result.error for result in scored.models[0].results)
    notes = " ".join(scored.notes)
    assert notes.count("refuses a temperature") == (name in ("gpt-5", "o3", "gpt-5.6", "kimi"))
    assert notes.count("does not reason") == (name == "gpt-5.6")


@pytest.mark.parametrize("name", SERVICES)
def test_a_teacher_writes_rows_without_its_reasoning(name):
    def teaches(body):
        if "tools" in body:
            is_follow_up = body["messages"][-1]["content"] == "And the goats again."
            return ("feed", {"pen": "goats", "wet": True}) if is_follow_up else feeds_goats(body)
        prompt = body["messages"][0]["content"]
        if "Make up" in prompt:
            return '{"fed": true}'
        return "And the goats again." if "something more" in prompt else "Feed the goats now."

    with serving(SERVICES[name](teaches)) as (url, seen):
        made = synthesize([FEED], teacher=f"openai:m@{url}", rows=1, kinds="follow_up")
    assert len(made.rows) == 1, made.drop_examples
    assert "reasoning" not in json.dumps(made.rows) and SIGNATURE not in json.dumps(made.rows)
    sent = json.dumps([request.body for request in seen])
    assert services.SKIP_SIGNATURE not in sent and '"reasoning_content": " "' not in sent


@pytest.mark.parametrize("name", SERVICES)
def test_a_simulated_user_holds_a_conversation(name):
    def plays_the_user(body):
        return ["Cancel A1.", "Yes.", "###STOP###"][len(body["messages"]) // 2 - 1]

    with serving(SERVICES[name](plays_the_user)) as (user_url, _), serving(answers) as (url, seen):
        evaluate([CANCEL_TASK], f"openai:m@{url}", env=Orders, user=f"openai:u@{user_url}")
    assert [m["content"] for m in seen[-1].body["messages"] if m["role"] == "user"] == ["Cancel A1.", "Yes."]


def test_an_unfinished_thought_is_never_said_by_the_user_and_the_limit_is_named(caplog):
    with (
        serving(lambda _: completion("<think>My goal is", finish="length")) as (url, seen),
        pytest.raises(FctrainError, match="wrote no message"),
    ):
        evaluate([CANCEL_TASK], "openai:m", env=Orders, user="openai:u", base_url=url)
    assert len(seen) == 1 and "counts its reasoning" in caplog.text


@pytest.mark.parametrize(
    "message",
    [
        "'max_tokens' or 'max_completion_tokens' is too large: 1024.",
        "Unsupported schema in tools[0]. The request was: " + json.dumps({"model": "m" * 20, "temperature": 0}),
    ],
)
def test_another_complaint_that_names_a_field_changes_nothing(message):
    with serving(lambda _: (400, {"error": {"message": message}})) as (url, seen), pytest.raises(FctrainError):
        evaluate(CASES, f"openai:m@{url}")
    assert len(seen) == 1


def test_each_command_sends_extra_fields_and_headers_and_null_removes_them(fctrain, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for this server")
    monkeypatch.setenv("AZURE_KEY", "azure-key")
    cases, tools = write_rows(tmp_path / "cases.jsonl", CASES), write_rows(tmp_path / "tools.json", [FEED])
    body = {"temperature": None, "max_completion_tokens": 9, "thinking": {"type": "关"}}
    headers = {"api-key": "${AZURE_KEY}", "authorization": None}
    for words in (
        ["eval", cases, "--out", tmp_path / "eval"],
        ["chat", "--ask", "Hi."],
        ["data", "synth", "--tools", tools, "--rows", 1, "--out", tmp_path / "rows.jsonl"],
    ):
        with serving(answers) as (url, seen):
            extras = ["--extra-body", json.dumps(body), "--extra-headers", json.dumps(headers)]
            assert fctrain(*words, "--model", f"openai:m@{url}", *extras)[0] != 2
        assert {key: seen[0].body.get(key) for key in body} == body
        assert not {"temperature", "max_tokens"} & seen[0].body.keys()
        assert (seen[0].headers["api-key"], seen[0].headers["Authorization"]) == ("azure-key", None)


def test_the_agent_takes_extras_only_for_a_model_that_it_opens():
    with serving(answers) as (url, seen):
        agent = Agent(f"glm:m@{url}", DEMO_TOOLBOX, extra_body={"do_sample": None}, extra_headers={"X-Team": "a"})
        agent.ask("Hi.")
    assert "do_sample" not in seen[0].body and seen[0].headers["X-Team"] == "a"
    with pytest.raises(FctrainError, match="extra_body"):
        Agent(agent.model, DEMO_TOOLBOX, extra_body={"a": 1})


def test_each_model_can_have_its_own_fields_and_saved_answers_follow_them(tmp_path):
    def efforts(*given):
        bodies = [{"reasoning_effort": effort} for effort in given]
        seen.clear()
        evaluate(CASES, ["openai:m"] * 2, base_url=url, extra_body=bodies, out=tmp_path, resume="always")
        return [request.body["reasoning_effort"] for request in seen]

    with serving(answers) as (url, seen):
        assert (efforts("low", "high"), efforts("low", "max")) == (["low", "high"], ["max"])


def test_a_field_that_the_user_set_is_never_changed_and_its_refusal_stops_the_run():
    with serving(SERVICES["gpt-5.6"](feeds_goats)) as (url, seen), pytest.raises(FctrainError, match="refuses reason"):
        evaluate(CASES, f"openai:m@{url}", extra_body={"reasoning_effort": "high"})
    assert {request.body["reasoning_effort"] for request in seen} == {"high"}


@pytest.mark.parametrize(
    ("extras", "said"),
    [
        ({"extra_body": '{"a": 1}'}, "must be a dict"),
        ({"extra_body": {"stream": True}}, "cannot change stream"),
        ({"extra_body": {"a": float("nan")}}, "is not JSON"),
        ({"extra_body": [{}, {}, {}]}, "once for all 2"),
        ({"extra_headers": {"api-key": "hunter2"}}, "different servers"),
        ({"extra_headers": {"api-key: hunter2": ""}}, "cannot be set"),
        ({"extra_headers": {"api-key": "hunter2\nHost: x"}}, "one line of ASCII"),
        ({"extra_headers": {"api-key": 1}}, "must be text"),
        ({"extra_headers": {"api-key": "${NO_SUCH_KEY}"}}, "NO_SUCH_KEY, which is not set"),
    ],
)
def test_bad_extras_are_named_before_any_request(extras, said):
    with (
        serving(answers) as (first, seen),
        serving(answers) as (second, _),
        pytest.raises(FctrainError, match=said) as raised,
    ):
        evaluate(CASES, ["openai:a", "openai:b"], base_url=[first, second], **extras)
    assert not seen and "hunter2" not in str(raised.value)


def test_a_flag_that_is_not_json_is_not_printed(fctrain, capsys):
    with pytest.raises(SystemExit):
        fctrain("chat", "--model", "openai:m", "--extra-headers", "api-key: hunter2")
    err = capsys.readouterr().err
    assert "not a JSON object" in err and "hunter2" not in err
