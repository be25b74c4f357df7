import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fctrain.chat.conversation import ToolCall, ToolSpec
from fctrain.tools.schema import argument_error, no_such_tool, schema_error

NUMBER = {"type": "number"}
SENTENCE = "Quarterly review of the feed budget with the vet!"


def tool_with(schema, **top):
    parameters = {"type": "object", "properties": {"x": schema}, **top}
    return ToolSpec.of({"function": {"name": "f", "parameters": parameters}})


def error_of(schema, value, **top):
    message = argument_error(tool_with(schema, **top), ToolCall.of("f", {"x": value}))
    return message and message.rpartition(" — ")[2]


@pytest.mark.parametrize("draft", [None, "http://json-schema.org/draft-07/schema#", "urn:example:unknown"])
@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": r"^[\p{L}\p{N} _-]+$"}, "Süd 2 羊", "a!"),
        ({"pattern": r"^(?<year>\d{4})$"}, "2031", "２０３１"),
        ({"pattern": r"^(?!\.)[\w-.]+$"}, "a-b.c", ".a"),
        ({"pattern": r"^\w+$"}, "北京_1", "北京，上海"),
        ({"pattern": r"^[\w -]{1,64}$"}, "José 李-2", "a\\w"),
        ({"pattern": r"\A(?P<pen>a{,2})\Z"}, "aa", "aaa"),
        ({"pattern": "^{pen}$"}, "{pen}", "pen"),
        ({"pattern": "^([A-Za-z0-9]+ ?)+$"}, SENTENCE[:-1], SENTENCE),
        ({"items": [NUMBER, {"type": "string"}], "additionalItems": False}, [1, "a"], [1, "a", 2]),
        ({"items": [NUMBER, {"$ref": "#/properties/x/items/0"}]}, [1, 2], [1, "a"]),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string", "nullable": False}, "a", None),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [NUMBER], "nullable": True}, None, "a"),
        ({"properties": {"a": {"type": "string", "required": True}}}, {"a": "b"}, {}),
        ({"properties": {"nullable": NUMBER, "items": NUMBER}}, {"nullable": 1}, {"items": "a"}),
        ({"$id": "#/properties/x", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"type": "ARRAY", "items": {"type": "INTEGER"}, "maxItems": "1"}, [1], [1, 2]),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.5}, 10**400, 0.7),
        ({"multipleOf": 7}, 7 * 10**400, 10**400),
        ({"format": "date"}, "2032-02-29", "2031-02-29"),
        ({"format": "email", "type": "string"}, "only dates are checked", 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_schemas_are_read_as_their_generators_mean_them(schema, valid, invalid, draft):
    top = {"$schema": draft} if draft else {}
    assert error_of(schema, valid, **top) is None
    assert error_of(schema, invalid, **top).startswith("x")


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"anyOf": [{"type": "null"}, {"type": "string"}]}, 1, "x must be a string or null"),
        ({"anyOf": [{"type": "string", "enum": ["a", "b"]}, {"type": "null"}]}, "c", 'x must be one of ["a", "b"]'),
        ({"allOf": [NUMBER, {"minimum": 3}]}, 1, "x: 1 is less than the minimum of 3"),
        ({"oneOf": [NUMBER, {"minimum": 0}]}, 1, "x fits several of its oneOf alternatives, and must fit exactly one"),
        (
            {"oneOf": [{"properties": {"kind": {"const": kind}}, "required": [kind]} for kind in ("hay", "oats")]},
            {"kind": "oats"},
            "x.oats is required",
        ),
        ({"properties": {"圈 a/b": {"anyOf": [NUMBER]}}}, {"圈 a/b": "a"}, "x.圈 a/b must be a number"),
        (
            {"pattern": r"^([A-Za-z]+ ?)+\1$"},
            SENTENCE,
            r"x cannot be checked, because the pattern ^([A-Za-z]+ ?)+\1$ backtracks too much",
        ),
    ],
)
def test_the_message_names_the_part_that_is_wrong(schema, value, message):
    assert error_of(schema, value) == message


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_the_invalid_leaf_of_a_deep_recursive_union_is_named(union):
    operands = {"type": "array", "items": {"$ref": "#/$defs/Filter"}}
    branches = [{"properties": {"args": operands, "op": {"const": op}}} for op in ("and", "or", "not")]
    value = {"op": "xor"}
    for _ in range(40):
        value = {"args": [value], "op": "not"}
    message = error_of({"$ref": "#/$defs/Filter"}, value, **{"$defs": {"Filter": {union: branches}}})
    assert message == "x" + ".args.0" * 40 + '.op must be one of ["and", "or", "not"]'


def test_messages_stay_short_and_begin_with_the_nearest_names():
    names = [f"pen{number}" for number in range(3000)]
    message = error_of({"enum": names}, "pen2077x")
    assert message.startswith('x must be one of ["pen2077", ') and message.endswith(" and 2960 more]")
    tools = [ToolSpec.of({"function": {"name": name}}) for name in names]
    assert len(no_such_tool(tools, "n" * 100_000)) < 1000
    assert len(argument_error(tool_with({"maxLength": 3}), ToolCall.of("f", {"x": "n" * 100_000}))) < 1100


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"pattern": "["}, "invalid at parameters.properties.x.pattern"),
        ({"type": "text"}, "'text' is not one of the types"),
        ({"$ref": "#/$defs/Pen"}, "refers to #/$defs/Pen, which is no schema inside it"),
    ],
)
def test_a_schema_that_no_draft_allows_is_invalid(schema, words):
    assert words in schema_error(tool_with(schema))


def test_a_reference_is_never_fetched_from_a_server_or_a_file(tmp_path):
    requested = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested.append(self.path)
            self.send_error(404)

    (tmp_path / "pen.json").write_text('{"type": "integer"}')
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/pen.json"
        messages = {ref: error_of({"$ref": ref}, 1) for ref in (url, (tmp_path / "pen.json").as_uri(), "pen.json")}
        relative = error_of({"$ref": "pen.json"}, 1, **{"$id": url.replace("pen", "farm")})
        with_metaschema = error_of({"minimum": 2}, 1, **{"$schema": url})
        server.shutdown()
    assert messages == {ref: f"the schema of f refers to {ref}, which is not inside it" for ref in messages}
    assert "not inside it" in relative and "minimum" in with_metaschema
    assert requested == []
