"""The Python API of release 6d3b1a7 still works, as that release's manual showed it."""

import datetime
import json
from dataclasses import astuple, fields
from inspect import Parameter, signature
from typing import Literal

import pytest

import fctrain as package
from fctrain import Agent, FctrainError, Guards, Outcome, Toolbox, ToolError, tool
from tests.scripted import Scripted, call
from tests.servers import completion, serving


def released_agent(
    model,
    tools,
    *,
    system=None,
    prompt_from=None,
    guards=None,
    groups=None,
    embedder=None,
    route_anyway=False,
    temperature=0.0,
    max_new_tokens=1024,
    on_message=None,
):
    """The released signature of `Agent`."""


def released_guards(
    *,
    max_turns=20,  # it was released as 5, which stopped real conversations that were going well
    max_repeats=3,
    retry_invalid=True,
    retry_malformed=True,
    tool_timeout=30.0,
    max_parallel_calls=8,
    max_result_chars=4000,
    max_history_chars=16000,
    max_tools=5,
    fallback=None,
):
    """The released signature of `Guards`."""


# Each public callable, with a function that has its released signature.
RELEASED_SIGNATURES = {
    Agent: released_agent,
    Agent.ask: lambda self, text: None,
    Agent.reset: lambda self: None,
    Agent.save: lambda self, path: None,
    Guards: released_guards,
    Outcome: lambda answer, stop_reason, messages: None,
    Toolbox: lambda tools: None,
    Toolbox.run: lambda self, name, arguments: None,
    ToolError: lambda message, *, retryable=False: None,
    tool: lambda function: None,
}


@tool
def book_room(day: datetime.date, size: Literal["small", "large"] = "small") -> dict:
    """Book a meeting room.

    Args:
        day: The day of the meeting.
    """
    if day.weekday() >= 5:
        raise ToolError("the office is closed at weekends")
    return {"room": "4B", "day": day}


def test_every_released_name_is_still_exported():
    released = {"Agent", "FctrainError", "Guards", "Outcome", "ToolError", "Toolbox", "__version__", "tool"}
    assert released <= set(package.__all__)
    assert all(hasattr(package, name) for name in released)


@pytest.mark.parametrize("public", RELEASED_SIGNATURES, ids=lambda public: public.__qualname__)
def test_every_released_parameter_keeps_its_position_and_default(public):
    released = list(signature(RELEASED_SIGNATURES[public]).parameters.values())
    current = [parameter.replace(annotation=Parameter.empty) for parameter in signature(public).parameters.values()]
    assert current[: len(released)] == released
    assert all(added.default is not Parameter.empty for added in current[len(released) :])


def test_every_released_field_can_be_read():
    assert [field.name for field in fields(Outcome)][:3] == ["answer", "stop_reason", "messages"]
    for name, parameter in signature(released_guards).parameters.items():
        assert getattr(Guards(), name) == parameter.default
    error = ToolError("busy", retryable=True)
    assert (str(error), error.retryable) == ("busy", True)
    assert issubclass(ToolError, Exception) and issubclass(FctrainError, Exception)


def test_the_manuals_toolbox_example_works():
    toolbox = Toolbox([book_room])
    assert toolbox.schemas == [book_room.schema]
    assert book_room.schema == {
        "type": "function",
        "function": {
            "name": "book_room",
            "description": "Book a meeting room.",
            "parameters": {
                "type": "object",
                "properties": {
                    "day": {"type": "string", "format": "date", "description": "The day of the meeting."},
                    "size": {"type": "string", "enum": ["small", "large"], "default": "small"},
                },
                "required": ["day"],
            },
        },
    }
    assert toolbox.run("book_room", {"day": "2031-04-09"}) == '{"room": "4B", "day": "2031-04-09"}'
    assert json.loads(toolbox.run("book_room", {"day": "2031-04-12"})) == {
        "error": {"type": "tool_error", "message": "the office is closed at weekends", "retryable": False}
    }
    assert book_room(datetime.date(2031, 4, 9))["room"] == "4B"


def test_the_manuals_agent_example_works(tmp_path):
    from fctrain.tools.demo import DEMO_TOOLBOX

    replies = iter([completion("", ("get_weather", '{"city": "Oslo"}')), completion("Mild."), (400, {"error": "no"})])
    seen = []
    with serving(lambda _: next(replies)) as (url, _):
        agent = Agent(f"openai:m@{url}", DEMO_TOOLBOX, guards=Guards(tool_timeout=5), on_message=seen.append)
        outcome = agent.ask("How warm is it in Oslo?")
        second_agent = Agent(agent.model, [book_room])
        with pytest.raises(FctrainError):
            second_agent.ask("Book a room.")
    assert astuple(outcome)[:3] == ("Mild.", "answered", agent.messages)
    assert [message["role"] for message in outcome.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert outcome.messages[2]["tool_calls"][0]["function"] == {"name": "get_weather", "arguments": {"city": "Oslo"}}
    assert seen == outcome.messages[2:]

    agent.save(tmp_path / "chats.jsonl")
    row = json.loads((tmp_path / "chats.jsonl").read_text())
    assert (set(row), row["messages"]) == ({"messages", "tools", "stop_reasons"}, outcome.messages)
    agent.reset()
    assert [message["role"] for message in agent.messages] == ["system"]


def test_the_released_demo_modules_can_be_imported():
    from fctrain.demo import desk_tools, tools
    from fctrain.tools.demo import DEMO_TOOLBOX, get_weather
    from fctrain.tools.demo_desk import DESK_TOOLBOX

    assert DEMO_TOOLBOX is tools.DEMO_TOOLBOX and DESK_TOOLBOX is desk_tools.DESK_TOOLBOX
    outcome = Agent(Scripted(call("get_weather", city="Oslo"), "Mild."), [get_weather]).ask("Oslo?")
    assert json.loads(outcome.messages[3]["content"]) == get_weather("Oslo")


def test_the_released_demo_modules_work_as_tools_on_the_command_line(fctrain):
    replies = iter([completion("", ("calculate", '{"expression": "2 + 3"}')), completion("5")])
    modules = ["fctrain.tools.demo", "fctrain.tools.demo_desk"]
    with serving(lambda _: next(replies)) as (url, seen):
        flags = ["--model", f"openai:m@{url}", "--max-tools", "none", "--ask", "2 + 3?"]
        code, out, _ = fctrain("chat", "--tools", *modules, *flags)
    assert (code, out) == (0, "5\n")
    assert [entry["function"]["name"] for entry in seen[0].body["tools"]] == [
        *("get_weather", "get_air_quality", "calculate", "translate", "read_mail", "add_event"),
        *("search_news", "send_mail", "get_shipment_status"),
    ]
    assert seen[1].body["messages"][-1]["content"] == '{"result": 5}'
