import json

import pytest

from fctrain.chat.conversation import ToolSpec
from fctrain.tools.lint import lint as findings_of
from tests.samples import write_rows

CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}, "required": ["city"]}


def tool(name="get_weather", description="Get today's sky and temperature in a city. Not for past days.", **changes):
    return {"name": name, "description": description, "parameters": CITY | changes}


@pytest.fixture
def lint(fctrain, tmp_path):
    def run(*tools):
        code, out, _ = fctrain("tools", "lint", write_rows(tmp_path / "tools.json", [list(tools)]), "--json")
        codes = [problem["code"] for problem in json.loads(out)["problems"]]
        assert code == bool(codes)
        return codes

    return run


@pytest.mark.parametrize(
    ("definition", "codes"),
    [
        *((tool(name), []) for name in ("get_weather", "get_job", "run_tests")),
        (tool(description="查询一只股票的价格，不仅支持沪市。"), ["no_boundary"]),
        (tool(**{"$defs": {"A": {"type": "object", "required": ["b"]}}}), ["unknown_required"]),
        (tool(description="查询一个城市今天的天气和气温。不要用于历史天气。"), []),
        (tool(type="text"), ["invalid_schema"]),
        ({"name": "get_weather", "parameters": [1]}, ["invalid_schema"]),
        (tool(required=["town"]), ["unknown_required"]),
        (tool(oneOf=[{"type": "object", "required": ["city"]}]), []),
        (tool(oneOf=[{"type": "object", "required": ["town"]}]), ["unknown_required"]),
        (tool(properties={}, allOf=[CITY]), []),
        (tool(properties={}, allOf=[{"$ref": "#/$defs/A"}], **{"$defs": {"A": CITY}}), []),
        (tool(properties={}, required=[], allOf=[CITY, {"anyOf": [{"type": "object", "required": ["city"]}]}]), []),
        (tool(properties={"city": {"description": "A city.", **CITY, "properties": {}}}), ["unknown_required"]),
        (tool(properties={"city": {"description": "A city.", "properties": {"zip": {}}}}), ["undescribed_parameter"]),
        (tool(properties={"arg1": {"description": "A city."}}, required=[]), ["vague_name"]),
        *((tool(name), ["vague_name"]) for name in ("do_stuff", "func1", "getData", "process", "f")),
        (tool("处理数据"), ["vague_name", "unportable_name"]),
        (tool(description=""), ["vague_description"]),
        *(
            (tool(description=text), ["vague_description", "no_boundary"])
            for text in (
                "Gets the weather.",
                "A useful helper that handles various things.",
                "处理各种数据",
                "查询天气",
            )
        ),
        (tool(description="Only the sky. " + "It is blue. " * 50), ["long_description"]),
        (tool(description="仅查天气。" + "天空是蓝色的。" * 50), ["long_description"]),
        (tool(description="Get today's sky and temperature in a city."), ["no_boundary"]),
        (tool(description="查询一个城市今天的天气和气温。"), ["no_boundary"]),
    ],
)
def test_the_problems_of_a_single_tool_are_found(lint, definition, codes):
    assert lint(definition) == codes


@pytest.mark.parametrize(
    ("first", "second", "confusable"),
    [
        (("get_weather", "Get the sky in a city."), ("get_air_quality", "Get a city's pollution index."), True),
        (("weather", "The sky in a city. Only for big cities."), ("air", "A city's smog. Only for big cities."), True),
        (("weather", "The sky in a city. Not for smog."), ("air", "A city's smog. Not for the sky."), False),
        (("tianqi", "查询城市的天气情况"), ("kongqi", "查询城市的空气质量"), True),
        (("find_user", "Find a customer by name."), ("lookup_user", "Look up a client account."), True),
        (("get_weather", "Get the sky. For smog, use get_air."), ("get_air", "Get a city's pollution index."), False),
        (("get_weather", "Get the sky in a city."), ("book_hotel", "Book a room in a city."), False),
        (("get_order", "Get an order."), ("cancel_order", "Cancel an order."), False),
        (("tianqi", "查询城市的天气情况"), ("huilv", "查询两种货币之间的汇率"), False),
    ],
)
def test_only_pairs_that_a_model_may_confuse_are_reported(lint, first, second, confusable):
    assert ("confusable" in lint(tool(*first), tool(*second))) == confusable


def test_tools_of_one_domain_are_confusable_only_if_their_arguments_do_not_tell_them_apart():
    tools = {
        "get_loan_details": ("Get the status of a loan order.", "loan_id"),
        "get_member_details": ("Get a member, including their orders.", "member_id"),
        "list_loans": ("List the loan orders.", "member_id page"),
        "return_ordered_books": ("Return the books of an order.", "loan_id book_ids branch"),
        "update_open_loan_branch": ("Update the branch of an open loan.", "loan_id branch"),
        "update_open_loan_date": ("Update the date of an open loan.", "loan_id date"),
        "update_open_loan_address": ("Update where an open loan is sent.", "loan_id street city zip"),
        "update_member_address": ("Update the home of a member.", "member_id street city zip"),
    }
    specs = [
        ToolSpec.of({"function": tool(name, text, properties=dict.fromkeys(takes.split(), True), required=[])})
        for name, (text, takes) in tools.items()
    ]
    [found] = [finding for finding in findings_of(specs) if finding.code == "confusable"]
    assert found.tool == "update_open_loan_address" and "update_member_address" in found.message


def test_a_repeated_name_is_an_error(lint):
    assert lint(tool(), tool()) == ["duplicate_name"]


def test_python_tools_are_linted_too(fctrain):
    assert fctrain("tools", "lint", "fctrain.demo.desk_tools") == (0, "0 problem(s) in 3 tool(s).\n", "")
    assert "get_weather: warning: may be taken for get_air_quality" in fctrain("tools", "lint", "fctrain.demo.tools")[1]
