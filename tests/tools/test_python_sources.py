import json
from functools import partial
from typing import Annotated

import pytest

from fctrain import Agent, FctrainError, Toolbox, load_toolbox, tool
from fctrain.chat.conversation import ToolCall
from fctrain.data.sources.tools import load_tools
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.rollout.loading import load_environment
from tests.scripted import Scripted, call

DOCSTRINGS = {
    "google": "Feed.\n\nArgs:\n    pen: The\n        pen.\n\nKeyword Args:\n    kg (int): Weight.\n\nNot at night.",
    "no blank lines": "Feed.\nArgs:\n    pen: The pen.\n    kg: Weight.\nReturns:\n    Nothing.\nNot at night.",
    "sphinx": "Feed.\n\n:param pen: The\npen.\n:param int kg: Weight.\n:return: Nothing.\n\nNot at night.",
    "epydoc": "Feed.\n\n@param pen: The pen.\n@type pen: str\n@param kg: Weight.\n\nNot at night.",
    "numpy": "Feed.\n\nParameters\n----------\npen : str\n    The pen.\n\nOther Parameters\n----------------\n"
    "kg : int\n    Weight.\n\nReturns\n-------\nstr\n    Nothing.\n\nNotes\n-----\nNot at night.",
    "numpy with prose": "Feed.\n\nParameters\n----------\npen : str\n    The pen.\nkg\n    Weight.\n\nNot at night.",
}


def described(function):
    definition = tool(function).schema["function"]
    return definition["description"], [
        item.get("description") for item in definition["parameters"]["properties"].values()
    ]


def names(toolbox):
    return [schema["function"]["name"] for schema in toolbox.schemas]


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_every_part_of_a_docstring_that_guides_a_call_reaches_the_schema(style):
    def feed(pen: str, *, kg: int = 1): ...

    feed.__doc__ = DOCSTRINGS[style]
    assert described(feed) == ("Feed. Not at night.", ["The pen.", "Weight."])


def test_annotated_text_and_notes_reach_the_schema():
    def feed(pen: Annotated[str, "The pen."], kg: Annotated[int, "In kilograms."] | None = None):
        """Feed.

        Args:
            kg: Weight.

        Note:
            Not at night.
        """

    assert described(feed) == ("Feed. Note: Not at night.", ["The pen.", "Weight. In kilograms."])


class Barn:
    def __init__(self, hay=10):
        self.hay = hay

    @tool
    def feed(self, kg: int) -> int:
        """Feed the animals."""
        self.hay -= kg
        return self.hay

    @staticmethod
    @tool
    def bale(count: int) -> int:
        return 20 * count

    @classmethod
    @tool
    def kind(cls) -> str:
        return cls.__name__

    def not_a_tool(self, anything): ...


class Plain:
    @property
    def broken(self):
        raise AssertionError("a property must not be read")

    async def water(self, litres: int) -> int:
        """Water the animals."""
        return litres

    def _private(self): ...


def test_each_object_has_its_own_marked_methods():
    first, second = Barn(), Barn(5)
    toolbox = Toolbox([first])
    assert names(toolbox) == ["feed", "bale", "kind"]
    assert list(Barn.feed.schema["function"]["parameters"]["properties"]) == ["kg"]
    assert [toolbox.run(*call) for call in [("feed", {"kg": 1}), ("bale", {"count": 2}), ("kind", {})]] == [
        "9",
        "40",
        '"Barn"',
    ]
    assert (Toolbox([second.feed, second.feed]).run("feed", {"kg": 1}), second.feed(1), first.hay) == ("4", 3, 9)
    with pytest.raises(TypeError, match="take it from an object"):
        Toolbox([Barn.feed])
    with pytest.raises(ValueError, match="two tools are named feed"):
        Toolbox([first.feed, second.feed])


def test_without_marks_every_public_method_is_a_tool():
    class Untyped(Plain):
        def clean(self, pen): ...

    assert names(Toolbox(Plain())) == ["water"] == [spec.name for spec in load_tools(Plain)]
    assert load_toolbox([Plain(), Barn]).run("water", {"litres": 2}) == "2"
    with pytest.raises(FctrainError, match=r"Untyped\.clean cannot be a tool: .*pen needs a type hint"):
        load_tools(Untyped())


PARAMETERS = {"type": "object", "properties": {"self": {"type": "integer"}}, "required": ["self"]}
BARE = {"name": "double", "description": "Double.", "parameters": PARAMETERS}


def double(**arguments):
    """Double."""
    return 2 * arguments["self"]


@pytest.mark.parametrize(
    "schema",
    [
        BARE,
        {"type": "function", "function": BARE},
        {"name": "double", "description": "Double.", "input_schema": PARAMETERS},
        PARAMETERS,
    ],
    ids=["bare", "openai", "anthropic", "parameters"],
)
def test_a_schema_is_paired_with_a_callable(schema):
    for toolbox in (
        Toolbox([tool(double, schema=schema)]),
        Toolbox([(schema, double)]),
        load_toolbox((schema, double)),
    ):
        assert toolbox.schemas == [{"type": "function", "function": BARE}]
        assert toolbox.run("double", {"self": 2}) == "4"
        assert json.loads(toolbox.run("double", {"self": "2"}))["error"]["type"] == "invalid_arguments"


def test_a_callable_without_a_name_needs_one_in_its_schema():
    assert Toolbox([(BARE, partial(double))]).run("double", {"self": 1}) == "2"
    with pytest.raises(TypeError, match="needs a name"):
        tool(lambda: None, schema=PARAMETERS)


BARN = """
from fctrain import Toolbox, tool

class Barn:
    def __init__(self, hay):
        self.hay = hay

    @tool
    def count(self) -> int:
        return self.hay

    @tool
    def burn(self) -> None: ...

class Well:
    def draw(self) -> int:
        return 1
"""


@pytest.mark.parametrize(
    ("code", "picked", "expected"),
    [
        ("barn = Barn(7)", "", ["count", "burn"]),
        ("barn = Barn(7)", ":-burn", ["count"]),
        ("barn = Barn(7); box = Toolbox([barn.count])", "", ["count"]),
        ("box = Toolbox([Barn(7), Well()])", "", ["count", "burn", "draw"]),
        ("a = Barn(1); b = Barn(7)", ":b", ["count", "burn"]),
        ("barn = Barn(7)", ":Well,count", ["draw", "count"]),
        ("barn = Barn(7); a = [barn.count]; b = [barn.count]", ":a,b", ["count"]),
        ("TOOLS = [({'name': 'count'}, lambda: 7)]", ":TOOLS", ["count"]),
        ("Barn.__init__.__defaults__ = (7,)", "", ["count", "burn"]),
    ],
)
def test_a_file_may_keep_its_tools_in_toolboxes_objects_or_classes(tmp_path, code, picked, expected):
    (tmp_path / "barn.py").write_text(BARN + code)
    toolbox = load_toolbox(f"{tmp_path / 'barn.py'}{picked}")
    assert names(toolbox) == expected == [spec.name for spec in load_tools(f"{tmp_path / 'barn.py'}{picked}")]
    assert toolbox.run("count", {}) == "7"


def test_a_class_is_instantiated_only_to_run_its_tools(tmp_path):
    (tmp_path / "barn.py").write_text(BARN)
    assert [spec.name for spec in load_tools(tmp_path / "barn.py")] == ["count", "burn"]
    with pytest.raises(FctrainError, match=r"Barn\(\) raised TypeError.*make an object of it"):
        load_toolbox(tmp_path / "barn.py")


def test_tools_are_picked_by_name_or_wildcard_and_a_typo_is_refused(tmp_path):
    assert names(DEMO_TOOLBOX.pick("calculate", "get_*", "-*air*")) == ["get_weather", "calculate"]
    assert [spec.name for spec in load_tools("fctrain.demo.tools:calculate， translate")] == ["calculate", "translate"]
    with pytest.raises(FctrainError, match=r"No tool or group matches calculat\. Did you mean calculate"):
        DEMO_TOOLBOX.pick("-calculat")
    with pytest.raises(FctrainError, match="No tool is left"):
        DEMO_TOOLBOX.pick("-*")
    (odd := tmp_path / "a.json:b.json").write_text(json.dumps(DEMO_TOOLBOX.schemas))
    assert len(load_tools(odd)) == 6


def test_the_listing_shows_names_and_saves_schemas(fctrain, tmp_path):
    code, out, _ = fctrain("tools", "list", "fctrain.demo.tools:get_*", "fctrain.demo.desk_tools:send_mail")
    assert code == 0 and [line.split(":")[0] for line in out.splitlines()] == [
        *("get_weather", "get_air_quality", "send_mail", "3 tool(s).")
    ]
    (tmp_path / "tools.json").write_text(fctrain("tools", "list", "fctrain.demo.tools", "--json")[1])
    assert load_tools(tmp_path / "tools.json") == load_tools(DEMO_TOOLBOX)


def test_an_environment_may_mark_its_methods():
    class Farm:
        def reset(self): ...

        @tool
        def feed(self, kg: int) -> int:
            return kg

    assert load_environment(Farm).create().run(ToolCall.of("feed", {"kg": 2})) == "2"


@pytest.mark.parametrize("tools", [Barn(), Barn, [Barn(), "fctrain.demo.tools:calculate"]], ids=range(3))
def test_an_agent_takes_any_source(tools):
    outcome = Agent(Scripted(call("bale", count=2), "Forty."), tools).ask("Weigh two bales.")
    assert [message["content"] for message in outcome.messages[-2:]] == ["40", "Forty."]
