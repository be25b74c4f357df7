import asyncio
import datetime
import enum
import json

import pytest
from pydantic import BaseModel

from fctrain import Toolbox, ToolError, tool
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.tools.failures import is_error_result


class Room(enum.Enum):
    SINGLE = "single"
    DOUBLE = "double"


class Guest(BaseModel):
    name: str
    age: int = 30


@tool
def book(guest: Guest, day: datetime.date, room: Room = Room.SINGLE) -> dict:
    """Book a room.

    Args:
        day: The first night.
    """
    return {"who": guest.name, "until": day + datetime.timedelta(1), "room": room.value}


@tool
async def ping(json: str) -> str:
    """Answer, or fail on request."""
    if json == "busy":
        raise ToolError("try later", retryable=True)
    return {"ping": "pong"}[json]


def run(name, toolbox=None, **arguments):
    return json.loads((toolbox or Toolbox([book, ping])).run(name, arguments))


def test_the_schema_comes_from_hints_and_docstring():
    function = book.schema["function"]
    properties = function["parameters"]["properties"]
    assert (function["name"], function["description"]) == ("book", "Book a room.")
    assert function["parameters"]["required"] == ["guest", "day"]
    assert properties["day"] == {"type": "string", "format": "date", "description": "The first night."}
    assert properties["room"] == {"type": "string", "enum": ["single", "double"], "default": "single"}
    assert properties["guest"]["properties"] == {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}}


def test_arguments_arrive_typed_and_results_leave_as_json():
    assert run("book", guest={"name": "李"}, day="2031-12-31") == {"who": "李", "until": "2032-01-01", "room": "single"}


def test_an_async_tool_runs_inside_and_outside_an_event_loop():
    async def inside():
        return run("ping", json="ping")

    assert run("ping", json="ping") == asyncio.run(inside()) == "pong"


@pytest.mark.parametrize(
    ("name", "arguments", "kind", "retryable", "message"),
    [
        ("cancel", {}, "unknown_tool", True, "the tools are book, ping"),
        ("book", {"guest": {"name": "a"}, "day": "Monday"}, "invalid_arguments", True, "day must be a date"),
        ("book", {"guest": {}, "day": "2031-01-01"}, "invalid_arguments", True, "guest.name is required"),
        ("ping", {"json": "busy"}, "tool_error", True, "try later"),
        ("ping", {"json": "other"}, "exception", False, "KeyError"),
    ],
)
def test_a_failure_is_a_structured_error(name, arguments, kind, retryable, message):
    error = run(name, **arguments)["error"]
    assert (error["type"], error["retryable"]) == (kind, retryable)
    assert message in error["message"]


def test_a_parameter_without_a_hint_is_refused():
    with pytest.raises(TypeError, match="needs a type hint"):
        tool(lambda x: x)


@pytest.mark.parametrize(("expression", "value"), [("2 + 3 * 4", 14), ("-(7 - 1) / 4", -1.5), ("2 ** 10", 1024)])
def test_the_calculator_evaluates_arithmetic(expression, value):
    assert run("calculate", DEMO_TOOLBOX, expression=expression) == {"result": value}


@pytest.mark.parametrize("expression", ["9 ** 9 ** 9", "1 / 0", "len('a')", "'a' * 3", "(" * 500, "1e308 * 10", ""])
def test_the_calculator_refuses_code_and_huge_or_undefined_results(expression):
    assert run("calculate", DEMO_TOOLBOX, expression=expression)["error"]["type"] == "tool_error"


def test_an_error_key_that_is_null_does_not_make_an_error_result():
    results = '{"error": null, "data": 1}', '{"code": 5, "error": "down"}', "error"
    assert list(map(is_error_result, results)) == [False, True, False]
