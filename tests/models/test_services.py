"""Each back end against a stand-in that speaks its wire format, faults included."""

import threading
from dataclasses import replace

import pytest

from fctrain import Agent, Guards
from fctrain.chat.conversation import Assistant
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import Request
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.errors import FctrainError, RequestError
from fctrain.models.remote.tfserving import IntentClassifier
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, open_chat_model, read_spec, served_model, service_of
from tests.samples import ONE_CALL, PARALLEL, checked
from tests.servers import completion, minimax_fault, minimax_reply, serving

PROMPT = checked(ONE_CALL).before(1)
FINE = {
    "openai": completion("Fine."),
    "glm": completion("Fine."),
    "minimax": minimax_reply("Fine."),
    "tfserving": (200, {"predictions": ["Fine."]}),
}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "ZHIPUAI_API_KEY", "MINIMAX_API_KEY", "TFSERVING_API_KEY"):
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("MINIMAX_GROUP_ID", "42")


def ask(kind, *answers, request=Request(PROMPT), timeout=30, **tensors):  # noqa: B008
    """The turn, or the error, and the requests that were sent."""
    script, settings = iter(answers), ModelSettings(timeout=timeout, retries=1)
    with serving(lambda _: answer() if callable(answer := next(script)) else answer) as (url, seen):
        spec = ModelSpec("m", kind, url)
        service = replace(service_of(spec, settings), first_wait=0)
        try:
            if kind == "tfserving":
                return Assistant(*IntentClassifier(service, **tensors).classify(["Hi"])[0]), seen
            return served_model(spec, service, settings).reply([request])[0].turn, seen
        except FctrainError as error:
            return error, seen


def coded(status, code):
    return status, {"error": {"code": code, "message": "bad key secret"}}


@pytest.mark.parametrize(
    ("kind", "failure"),
    [
        *((kind, failure) for kind in FINE for failure in [(429, {"error": "slow"}), (503, "busy"), (200, "<html>")]),
        *((kind, (200, {"error": "oops"})) for kind in FINE),
        ("glm", coded(429, "1302")),
        *(("minimax", minimax_fault(code)) for code in (1002, 2045)),
    ],
)
def test_a_temporary_error_is_retried(kind, failure):
    assert ask(kind, failure, FINE[kind])[0] == Assistant("Fine.")
    error, seen = ask(kind, failure, failure)
    assert isinstance(error, RequestError) and error.retryable and len(seen) == 2


@pytest.mark.parametrize("kind", FINE)
def test_a_timeout_is_retryable(kind):
    never = threading.Event()
    error, _ = ask(kind, *[lambda: never.wait(30) and FINE[kind]] * 2, timeout=0.03)
    never.set()
    assert error.retryable and "Timeout" in str(error)


@pytest.mark.parametrize(
    ("kind", "failure"),
    [
        *((kind, (413, "too large")) for kind in FINE),
        ("glm", coded(400, "1301")),
        ("glm", completion("", finish="sensitive")),
        ("openai", completion("", finish="content_filter")),
        ("minimax", minimax_fault(1027)),
        ("minimax", (200, minimax_reply("No.")[1] | {"output_sensitive": True})),
    ],
)
def test_a_permanent_error_fails_one_request_at_once(kind, failure):
    error, seen = ask(kind, failure)
    assert isinstance(error, RequestError) and not error.retryable and len(seen) == 1


@pytest.mark.parametrize(
    ("kind", "failure"),
    [
        *((kind, coded(401, None)) for kind in FINE),
        ("openai", coded(429, "insufficient_quota")),
        *(("glm", coded(status, code)) for status, code in [(429, "1113"), (429, "1002"), (200, "1113")]),
        *((kind, minimax_fault(code)) for kind in ("minimax", "openai") for code in (1004, 1008)),
        *(("minimax", minimax_fault(code)) for code in (2049, 2056)),
        *(("glm", coded(400, code)) for code in ("1112", "1211", "1220")),
        ("openai", coded(400, "model_not_found")),
        ("openai", (400, {"error": {"message": "Model Not Exist", "code": "invalid_request_error"}})),
        ("openai", (400, [{"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}])),
        ("tfserving", (404, {"error": "Servable not found"})),
    ],
)
def test_no_access_or_balance_stops_everything(kind, failure):
    error, seen = ask(kind, failure)
    assert type(error) is FctrainError and len(seen) == 1 and "secret" not in str(error)


def test_a_long_retry_after_is_not_cut_short():
    error, seen = ask("openai", (429, {}, {"Retry-After": "3600"}))
    assert "pause of 3600 s" in str(error) and len(seen) == 1


@pytest.mark.parametrize("text", ['<tool_call>\n{"name": "feed"', "<|tool_call>call:feed", "<|tool_call_start|>[feed("])
def test_a_call_that_the_server_left_as_text_is_not_scored_as_a_refusal(text):
    assert isinstance(ask("openai", completion(text))[0], Malformed)


def test_glm_is_made_greedy_with_do_sample():
    [greedy], [warm] = (ask("glm", FINE["glm"], request=Request(PROMPT, t, "s"))[1] for t in (0, 0.5))
    assert greedy.body.keys() == {"model", "messages", "max_tokens", "tools", "tool_choice", "do_sample"}
    assert (greedy.body["do_sample"], warm.body["do_sample"], warm.body["temperature"]) == (False, True, 0.5)
    assert greedy.headers["Authorization"] == "Bearer secret"


def test_minimax_runs_a_tool_and_gets_its_result():
    script = iter([minimax_reply("", ("calculate", '{"expression": "2 + 3"}')), minimax_reply("五")])
    with serving(lambda _: next(script)) as (url, seen):
        agent = Agent(f"minimax:abab@{url}", DEMO_TOOLBOX, system="Be brief.", guards=Guards(max_tools=None))
        assert agent.ask("二加三").answer == "五"
    body, made = seen[1].body, {"name": "calculate", "arguments": '{"expression": "2 + 3"}'}
    assert seen[1].path == "/v1/text/chatcompletion_pro?GroupId=42"
    assert body["messages"] == [
        {"sender_type": "USER", "sender_name": "User", "text": "二加三"},
        {"sender_type": "BOT", "sender_name": "Assistant", "text": "", "function_call": made},
        {"sender_type": "FUNCTION", "sender_name": "Assistant", "text": '{"result": 5}'},
    ]
    assert body["bot_setting"] == [{"bot_name": body["reply_constraints"]["sender_name"], "content": "Be brief."}]
    assert 0 < body["temperature"] <= 1 and body["mask_sensitive_info"] is False and len(body["functions"]) == 6


def test_minimax_reports_its_tokens():
    with serving(lambda _: minimax_reply("五")) as (url, _):
        [reply] = open_chat_model(read_spec(f"minimax:abab@{url}"), ModelSettings()).reply([Request(PROMPT)])
    assert reply.usage.tokens == 9


def test_minimax_gets_parallel_calls_one_by_one():
    _, [sent] = ask("minimax", FINE["minimax"], request=Request(checked(PARALLEL).before(4)))
    assert [message["sender_type"] for message in sent.body["messages"]] == ["USER", *["BOT", "FUNCTION"] * 2]


@pytest.mark.parametrize(
    ("prediction", "tensors"),
    [
        ("b", {}),
        (["b"], {}),
        (1, {"labels": ("a", "b")}),
        ([0.1, 0.9], {"labels": ("a", "b")}),
        ({"intent": "b", "confidence": 0.9}, {}),
        ({"logits": [3, 1], "scores": [0.1, 0.9]}, {"labels": ("a", "b"), "output_tensor": "scores"}),
    ],
)
def test_a_classifier_answers_in_many_shapes(prediction, tensors):
    turn, [sent] = ask("tfserving", (200, {"predictions": [prediction]}), input_tensor="text", **tensors)
    assert (turn.content, sent.path, sent.body) == ("b", "/v1/models/m:predict", {"instances": [{"text": "Hi"}]})


@pytest.mark.parametrize(("prediction", "flag"), [([0.1, 0.9], "--labels"), ({"x": [1], "y": [2]}, "--output-tensor")])
def test_a_classifier_that_cannot_be_read_names_the_flag(prediction, flag):
    assert flag in str(ask("tfserving", (200, {"predictions": [prediction]}))[0])


def test_model_names_are_parsed_and_bad_ones_refused():
    assert read_spec("Qwen/Qwen2.5-7B") == ModelSpec("Qwen/Qwen2.5-7B")
    assert read_spec("openai:qwen2.5:7b@q4") == ModelSpec("qwen2.5:7b@q4", "openai")
    assert read_spec("glm:a@http://u:p@h/v4#OPENAI_API_KEY") == ModelSpec(
        "a", "glm", "http://u:p@h/v4", "OPENAI_API_KEY"
    )
    for text in ("gpt:4", "openai:", "openai:a#sk-secret"):
        with pytest.raises(FctrainError) as raised:
            read_spec(text)
        assert "secret" not in str(raised.value)


def test_a_providers_default_endpoint_needs_a_key(monkeypatch):
    urls = [service_of(ModelSpec("m", kind), ModelSettings()).url for kind in ("glm", "minimax")]
    assert urls == [
        "https://open.bigmodel.cn/api/paas/v4/chat/completions",
        "https://api.minimax.chat/v1/text/chatcompletion_pro?GroupId=42",
    ]
    monkeypatch.delenv("ZHIPUAI_API_KEY")
    with pytest.raises(FctrainError, match="ZHIPUAI_API_KEY"):
        service_of(ModelSpec("m", "glm"), ModelSettings())
