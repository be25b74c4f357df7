import json

import numpy as np
import pytest

from fctrain import Agent, FctrainError, Guards
from fctrain.agent.routing import Router
from fctrain.chat.conversation import Conversation, ToolSpec, User
from fctrain.demo.desk_tools import DESK_TOOLBOX
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.models.local.embedder import Embedder
from fctrain.tools.toolbox import Toolbox, specs_of
from scripts.routing_benchmark import measure
from tests.scripted import Scripted, call, results

NINE_TOOLS = Toolbox([DEMO_TOOLBOX, DESK_TOOLBOX])
GROUPS = {"outdoors": ["get_weather", "get_air_quality"], "office": ["read_mail", "add_event", "send_mail"]}
CHINESE = [
    ToolSpec.of({"function": {"name": f"f{number}", "description": text}})
    for number, text in enumerate(["查询股票价格", "申请开具发票", "查询航班的起飞时间", "给花园浇水"])
]


def shown(request, **options):
    Agent(model := Scripted("OK."), NINE_TOOLS, **options).ask(request)
    return model.shown()


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        ("Where is my parcel?", "get_shipment_status"),
        ("Any headlines about chips?", "search_news"),
        ("Translating this would help", "translate"),
        ("我的快递到哪了", "get_shipment_status"),
        ("上海今天空气怎么样", "get_air_quality"),
    ],
)
def test_more_than_five_tools_are_routed_by_relevance(request_, name):
    assert len(five := shown(request_)) == 5 and name in five
    assert shown(request_, guards=Guards(max_tools=1)) == [name]
    assert len(shown(request_, guards=Guards(max_tools=None))) == 9


@pytest.mark.parametrize(("request_", "name"), [("花该浇一浇了", "f3"), ("When does my flight leave?", "f2")])
def test_tools_may_be_described_in_chinese(request_, name):
    assert [tool.name for tool in Router(CHINESE, 1).choose(Conversation((User(request_),)))] == [name]


def test_groups_are_shown_whole():
    assert shown("What is the temperature?", groups=GROUPS) == GROUPS["outdoors"]
    assert shown("Where is my parcel?", groups=GROUPS) == ["get_shipment_status"]
    assert shown("Put the air quality in my calendar", groups=GROUPS) == GROUPS["outdoors"] + GROUPS["office"]
    with pytest.raises(FctrainError, match="In the group a, there is no tool named nope"):
        shown("Hi", groups={"a": ["nope"]})


def test_a_called_tool_stays_visible_and_a_hidden_tool_cannot_be_called():
    model = Scripted(call("search_news", topic="tea"), "Read.", call("calculate", expression="1"), "No.")
    agent = Agent(model, NINE_TOOLS, guards=Guards(max_tools=1))
    agent.ask("Headlines on tea")
    outcome = agent.ask("Where is my parcel?")
    assert model.shown() == ["search_news", "get_shipment_status"]
    assert results(outcome.messages)[-1]["error"]["type"] == "unknown_tool"


def test_an_answer_to_a_question_is_routed_by_the_request_before_it(tmp_path):
    agent = Agent(model := Scripted("Which number?", "OK."), NINE_TOOLS, guards=Guards(max_tools=1))
    agent.ask("Where is my parcel?")
    agent.ask("ZX42")
    agent.save(tmp_path / "log.jsonl")
    logged = [tool["function"]["name"] for tool in json.loads((tmp_path / "log.jsonl").read_text())["tools"]]
    assert model.shown() == logged == ["get_shipment_status"]


def test_an_embedding_finds_a_tool_that_shares_no_word():
    def embed(texts):
        return np.array([[0.0, 1.0] if "shipment" in text or "socks" in text else [1.0, 0.0] for text in texts])

    [tool] = Router(specs_of(NINE_TOOLS), 1, embed=embed).choose(Conversation((User("My socks are late"),)))
    assert tool.name == "get_shipment_status"


def test_an_embedding_does_not_depend_on_its_batch(tiny_folder):
    embed = Embedder(str(tiny_folder))
    assert embed(["rain", "a far longer text about parcels"])[0] @ embed(["rain"])[0] == pytest.approx(1, abs=1e-5)


def test_routing_keeps_the_right_tool_on_bfcl(public_data):
    kept, cases, tools = measure(str(public_data / "bfcl" / "BFCL_v4_multiple.json"))
    assert (cases, tools) == (200, 443) and kept >= 190
