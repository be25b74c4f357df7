import threading
from dataclasses import replace

import pytest

from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import Request
from fctrain.errors import FctrainError, RequestError
from fctrain.models.remote.openai import OpenAiModel
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, service_of
from tests.samples import ONE_CALL, call, checked, result, row, says, tool_of, user
from tests.servers import completion, serving

PROMPT = checked(ONE_CALL).before(1)
FINE = completion("Fine.")


class Waits(list):
    def wait(self, seconds):
        self.append(seconds)


def ask(*answers, prompt=PROMPT, **settings):
    script, waits = iter(answers), Waits()
    with serving(lambda _: answer() if callable(answer := next(script)) else answer) as (url, seen):
        service = replace(
            service_of(ModelSpec("m", "openai", url), ModelSettings(timeout=30)),
            closed=waits,
            **{"retries": 2, **settings},
        )
        [reply] = OpenAiModel("m", service).reply([Request(prompt)])
    return reply.turn, seen, waits


@pytest.mark.parametrize(
    ("answer", "turn"),
    [
        (completion(None, ("feed", '{"pen": "羊"}')), Assistant("", (ToolCall.of("feed", {"pen": "羊"}),))),
        (completion("Sure.", ("feed", {"pen": "a"})), Assistant("Sure.", (ToolCall.of("feed", {"pen": "a"}),))),
        (completion("", ("feed", [])), Assistant("", (ToolCall.of("feed", {}),))),
        (completion("<think>Hm.</think>\nNo."), Assistant("No.", reasoning="Hm.")),
        (completion("A <tool_call>?</think>No."), Assistant("No.", reasoning="A <tool_call>?")),
        (completion("<think>Hm, the"), Malformed),
        (completion(None, ("feed", '{"pen": ')), Malformed),
        (completion("It is", finish="length"), Malformed),
    ],
)
def test_each_form_of_response_is_parsed_into_a_turn(answer, turn):
    assert (found := ask(answer)[0]) == turn or type(found) is turn


def test_the_request_has_portable_names_and_the_reply_the_real_ones(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    earlier = says("", tool_calls=[call({}, "farm.feed")])
    prompt = checked(
        row(user("Go."), earlier, result("ok"), tools=[tool_of("farm.feed", {}), tool_of("farm_feed", {})])
    )
    turn, [request], _ = ask(completion(None, ("farm_feed_2", "{}")), prompt=prompt)
    assert turn.calls[0].name == "farm.feed"
    assert [tool["function"]["name"] for tool in request.body["tools"]] == ["farm_feed_2", "farm_feed"]
    [sent], answered = request.body["messages"][1]["tool_calls"], request.body["messages"][2]
    assert (sent["function"], sent["id"]) == ({"name": "farm_feed_2", "arguments": "{}"}, answered["tool_call_id"])
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", "Bearer secret")


@pytest.mark.parametrize(
    "failure", [(503, "busy"), (200, "<html>"), (200, {"error": "oops"}), (429, {"error": {"code": "1302"}})]
)
def test_a_temporary_error_is_retried_and_a_permanent_one_fails_the_request(failure):
    assert ask(failure, FINE)[0] == Assistant("Fine.")
    with pytest.raises(RequestError, match=f"HTTP {failure[0]}"):
        ask(failure, failure, failure)


def test_retry_after_is_honoured():
    assert ask((429, {}, {"Retry-After": "7"}), FINE)[2] == [0, 7]


def test_a_timeout_fails_the_request():
    never = threading.Event()
    with pytest.raises(RequestError, match="Timeout"):
        ask(lambda: never.wait(60) and FINE, timeout=0.05, retries=0)
    never.set()


@pytest.mark.parametrize(
    "failure", [(401, {"error": {"message": "bad key secret"}}), (429, {"error": {"code": "1113"}})]
)
def test_a_refused_key_stops_at_once_and_hides_the_key(monkeypatch, failure):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    with pytest.raises(FctrainError, match="refuses") as raised:
        ask(failure)
    assert not isinstance(raised.value, RequestError) and "secret" not in str(raised.value)
