import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import yaml

from fctrain import FctrainError, load_toolbox
from fctrain.chat.conversation import ToolCall
from fctrain.data.sources.tools import load_tools, runs_code
from fctrain.tools.schema import argument_error
from fctrain.tools.sources import http_api
from tests.servers import completion, serving

FARM = """
openapi: 3.0.3
servers: [{url: "http://production.invalid"}]
paths:
  /pens/{pen}/animals:
    parameters:
      - $ref: "#/components/parameters/Pen"
    get:
      operationId: animals.list
      tags: [animals]
      summary: List a pen's animals
      description: |
        Oldest
        first.
      parameters:
        - {name: pen, in: query, schema: {type: boolean}}
        - {name: key, in: query, schema: {type: string}}
        - {name: Authorization, in: header, schema: {type: string}}
        - {name: X-Farm, in: header, required: true, schema: {type: string}}
      responses: {200: {description: The animals.}}
    post:
      operationId: add_animal
      tags: [animals]
      requestBody:
        required: true
        content:
          application/xml: {}
          application/json: {schema: {$ref: "#/components/schemas/Animal"}}
  /status/{code}:
    delete: {summary: Answer with a status., deprecated: true}
  /photos:
    put:
      requestBody: {content: {image/png: {schema: {type: string, format: binary}}}}
components:
  securitySchemes:
    key: {type: apiKey, in: query, name: key}
  parameters:
    Pen: {name: pen, in: path, description: The pen., schema: {type: string, example: north}}
  schemas:
    Named:
      properties: {id: {type: integer, readOnly: true}, name: {type: string}}
    Animal:
      allOf:
        - $ref: "#/components/schemas/Named"
        - required: [id, name]
          properties:
            kg: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true}
            example: {type: string, enum: [yes, no], nullable: true, x-internal: 1}
            mother: {allOf: [{$ref: "#/components/schemas/Family"}], description: Its mother.}
    Family:
      type: object
      properties: {mother: {$ref: "#/components/schemas/Family"}}
"""


class Echo(BaseHTTPRequestHandler):
    """Answers with the request that it got, or as a path such as /status/404 asks."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = {"line": f"{self.command} {self.path}", "headers": dict(self.headers), "body": body}
        self.server.seen.append(request)
        code = self.path.partition("/status/")[2].partition("?")[0]
        status, kind = (200, "image/png") if code == "png" else (int(code or 200), "application/json")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(b"" if status == 204 else json.dumps(request).encode())

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as made:
        made.seen, made.url = [], f"http://127.0.0.1:{made.server_port}/v2/"
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def farm(tmp_path):
    (tmp_path / "farm.yaml").write_text(FARM)
    return tmp_path / "farm.yaml"


def document(operation, path="/x", **schemas):
    return {
        "openapi": "3.1.0",
        "paths": {path: {"post": {"operationId": "x", **operation}}},
        "components": {"schemas": schemas},
    }


def body(schema, media_type="application/json", required=True):
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema}}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def send(tmp_path, server, api, **arguments):
    (tmp_path / "api.json").write_text(json.dumps(api))
    with load_toolbox(f"{tmp_path / 'api.json'}@{server.url}") as toolbox:
        return json.loads(toolbox.run("x", arguments))


def test_each_operation_is_a_tool_with_its_parameters_and_fields(farm, fctrain):
    listing, adding, status = load_tools(farm)
    pen = {"type": "string", "description": "The pen."}
    assert listing.definition["function"] == {
        "name": "animals_list",
        "description": "List a pen's animals. Oldest first.",
        "parameters": {
            "type": "object",
            "properties": {"pen": pen, "pen_query": {"type": "boolean"}, "X-Farm": {"type": "string"}},
            "required": ["pen", "X-Farm"],
        },
    }
    assert adding.parameters == {
        "type": "object",
        "properties": {
            "pen": pen,
            "name": {"type": "string"},
            "kg": {"type": ["number", "null"], "exclusiveMinimum": 0},
            "example": {"type": ["string", "null"], "enum": ["yes", "no", None]},
            "mother": {"$ref": "#/$defs/Family", "description": "Its mother."},
        },
        "required": ["pen", "name"],
        "$defs": {"Family": {"type": "object", "properties": {"mother": {"$ref": "#/$defs/Family"}}}},
    }
    assert (status.name, status.description) == ("delete_status_code", "Deprecated. Answer with a status.")
    assert status.parameters["required"] == ["code"]
    assert "put_photos: it uploads a file (image/png)" in fctrain("tools", "lint", farm)[2]
    assert load_tools(yaml.safe_load(FARM.replace("[yes, no]", "['yes', 'no']"))) == load_tools(farm)
    assert not runs_code(str(farm))


@pytest.mark.parametrize(
    ("names", "picked"),
    [
        ("animals", ["animals_list", "add_animal"]),
        ("animals,-add_*,delete_status_code", ["animals_list", "delete_status_code"]),
        ("-animals", ["delete_status_code"]),
    ],
)
def test_operations_are_picked_by_tag_or_name(farm, names, picked):
    assert [tool.name for tool in load_tools(f"{farm}:{names}")] == picked


def test_chat_runs_an_operation_at_the_given_url(farm, server, fctrain):
    replies = iter(
        [completion(None, ("add_animal", '{"pen": "北/1?", "name": "咩", "kg": null}')), completion("Added.")]
    )
    with serving(lambda _: next(replies)) as (url, _):
        code, out, _ = fctrain(
            "chat", "--model", f"openai:m@{url}", "--tools", f"{farm}:animals@{server.url}", "--ask", "Add."
        )
    [request] = server.seen
    assert (code, out.strip(), request["line"]) == (0, "Added.", "POST /v2/pens/%E5%8C%97%2F1%3F/animals")
    assert json.loads(request["body"]) == {"name": "咩", "kg": None}
    assert request["headers"]["Content-Type"] == "application/json"


def test_a_configuration_supplies_keys_that_no_result_or_log_shows(farm, server, monkeypatch, caplog):
    headers = {"Authorization": "Bearer ${FARM_TOKEN}", "x-farm": "hill"}
    entry = {"openapi": farm.name, "baseUrl": server.url, "headers": headers, "query": {"key": "k/e y!"}}
    (path := farm.with_name("apis.json")).write_text(json.dumps({"apis": {"farm": entry}}))
    assert load_tools(path)[0].parameters["required"] == ["pen"]  # the schemas need no variable
    monkeypatch.setenv("FARM_TOKEN", "t0ken\n")
    with load_toolbox(f"{path}:farm") as toolbox, caplog.at_level(logging.INFO):
        shown = toolbox.run("animals_list", {"pen": "a", "pen_query": True})
        shown += toolbox.run("delete_status_code", {"code": "401"})
    assert server.seen[0]["line"] == "GET /v2/pens/a/animals?key=k%2Fe%20y%21&pen=true"
    assert (server.seen[0]["headers"]["Authorization"], server.seen[0]["headers"]["x-farm"]) == ("Bearer t0ken", "hill")
    assert shown.count("key=[hidden]") == 2 == caplog.text.count("key=[hidden]") and "t0ken" not in shown


def test_each_kind_of_response_reaches_the_model_as_json(farm, server, monkeypatch):
    toolbox = load_toolbox(f"{farm}:delete*@{server.url}")

    def result(code):
        return json.loads(toolbox.run("delete_status_code", {"code": code}))

    assert result("204") == {"status": 204}
    assert result("png").keys() == {"status", "content_type", "bytes"}
    errors = [result(code)["error"] for code in ("404", "503", "307", "..", "")]
    assert [(error["type"], error["retryable"]) for error in errors] == [
        ("http_error", False),
        ("http_error", True),
        ("tool_error", False),
        ("tool_error", True),
        ("tool_error", True),
    ]
    assert errors[0]["message"].startswith('HTTP 404 Not Found: {"line": "DELETE') and len(server.seen) == 5
    monkeypatch.setattr(http_api, "MAX_RESPONSE_BYTES", 10)
    assert "larger than" in result("200")["error"]["message"]
    server.shutdown()
    server.server_close()
    assert result("200")["error"]["retryable"]


LIST, OBJECT = ["a", "b"], {"R": 1, "G": 2}


@pytest.mark.parametrize(
    ("location", "style", "explode", "value", "sent"),
    [
        ("query", None, None, LIST, "/x?v=a&v=b"),
        ("query", None, None, OBJECT, "/x?R=1&G=2"),
        ("query", None, None, None, "/x"),
        ("query", "form", False, OBJECT, "/x?v=R,1,G,2"),
        ("query", "spaceDelimited", False, LIST, "/x?v=a b"),
        ("query", "pipeDelimited", False, LIST, "/x?v=a|b"),
        ("query", "deepObject", True, OBJECT, "/x?v[R]=1&v[G]=2"),
        ("path", None, None, LIST, "/a,b"),
        ("path", "simple", True, OBJECT, "/R=1,G=2"),
        ("path", "label", True, LIST, "/.a.b"),
        ("path", "matrix", False, OBJECT, "/;v=R,1,G,2"),
        ("path", "matrix", True, LIST, "/;v=a;v=b"),
        ("path", "matrix", True, OBJECT, "/;R=1;G=2"),
    ],
)
def test_a_parameter_is_written_in_its_style(tmp_path, server, location, style, explode, value, sent):
    parameter = {"name": "v", "in": location} | ({"style": style, "explode": explode} if style else {})
    api = document({"parameters": [parameter]}, "/{v}" if location == "path" else "/x")
    assert unquote(send(tmp_path, server, api, v=value)["line"]) == f"POST /v2{sent}"


def test_headers_cookies_and_json_parameters_are_sent(tmp_path, server):
    parameters = [{"name": "h", "in": "header"}, {"name": "c", "in": "cookie"}]
    parameters.append({"name": "q", "in": "query", "content": {"application/json": {"schema": {"type": "object"}}}})
    request = send(tmp_path, server, document({"parameters": parameters}), h=LIST, c="a; admin=1", q=OBJECT)
    assert (request["headers"]["h"], request["headers"]["Cookie"]) == ("a,b", "c=a%3B%20admin%3D1")
    assert unquote(request["line"]) == 'POST /v2/x?q={"R": 1, "G": 2}'
    assert "error" in send(tmp_path, server, document({"parameters": parameters}), h="a\r\nb: c")
    assert len(server.seen) == 1


FIELDS = {"type": "object", "properties": {"a": {"type": "array"}}}
WITH_FILE = {"properties": {"a": {"type": "string"}, "photo": {"type": "string", "format": "binary"}}}


@pytest.mark.parametrize(
    ("operation", "arguments", "sent"),
    [
        (body(FIELDS), {}, "{}"),
        (body(FIELDS, "application/x-www-form-urlencoded"), {"a": ["x y", True]}, "a=x+y&a=true"),
        (body(WITH_FILE, "multipart/form-data"), {"a": "咩"}, 'name="a"\r\n\r\n咩\r\n'),
        (body({"type": "array"}), {"body": [1]}, "[1]"),
        (body(FIELDS, "application/xml"), {"body": "<a/>"}, "<a/>"),
        (body(FIELDS | {"additionalProperties": True}), {"body": {"b": 1}}, '{"b": 1}'),
        (body(FIELDS | {"required": ["a"]}, required=False), {"body": {"a": []}}, '{"a": []}'),
        (body(FIELDS) | {"parameters": [{"name": "a", "in": "query"}]}, {"a": 1, "body": {"a": [2]}}, '{"a": [2]}'),
    ],
    ids=range(8),
)
def test_a_body_is_sent_in_its_media_type(tmp_path, server, operation, arguments, sent):
    assert sent in send(tmp_path, server, document(operation), **arguments)["body"]


def test_references_lead_through_other_files(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/pen.yaml").write_text("properties: {size: {$ref: 'units.json#/a~1b/0'}, 200: {type: string}}")
    (tmp_path / "parts/units.json").write_text('{"a/b": [{"$ref": "#/size"}], "size": {"type": "integer"}}')
    (tmp_path / "api.json").write_text(json.dumps(document(body({"$ref": "parts/pen.yaml"}))))
    [tool] = load_tools(tmp_path / "api.json")
    assert tool.parameters["properties"] == {"size": {"type": "integer"}, "200": {"type": "string"}}


def test_schemas_that_double_at_each_level_stay_small():
    schemas = {f"S{n}": {"properties": {"a": ref(f"S{n + 1}"), "b": ref(f"S{n + 1}")}} for n in range(60)}
    [tool] = load_tools(document(body(ref("S0")), **schemas, S60={"type": "integer"}))
    assert len(tool.definition_json) < 8000
    value = "not a number"
    for _ in range(60):
        value = {"b": value}
    assert "must be an integer" in argument_error(tool, ToolCall.of("x", value))


@pytest.mark.parametrize(
    ("api", "cause"),
    [
        (document(body(ref("Gone"))), "x: it refers to #/components/schemas/Gone, which does not exist"),
        (document(body(ref("A")), A=ref("A")), "refers to itself"),
        (document(body({"$ref": "https://schemas.invalid/a.json"})), "a URL, which is not fetched"),
        (document(body({"$ref": "gone.yaml"})), "a file that cannot be read"),
        (document({"parameters": [{"name": "a", "in": "body"}]}), "is not in the path, query, header or cookie"),
        (document(body(WITH_FILE | {"required": ["photo"]}, "multipart/form-data")), "it uploads a file"),
        ({"swagger": "2.0", "paths": {}}, "Convert it to OpenAPI 3"),
        ({"openapi": "3.1.0"}, "has no operations"),
    ],
    ids=range(8),
)
def test_what_cannot_be_a_tool_is_named(tmp_path, fctrain, api, cause):
    (tmp_path / "api.json").write_text(json.dumps(api))
    code, _, err = fctrain("tools", "lint", tmp_path / "api.json")
    assert code == 2 and cause in err


@pytest.mark.parametrize("suffix", ["", "@127.0.0.1:1", "@http://ann:hunter2@127.0.0.1", "@http://127.0.0.1?k=hunter2"])
def test_running_needs_a_plain_base_url(farm, suffix):
    with pytest.raises(FctrainError, match="base URL") as raised:
        load_toolbox(f"{farm}{suffix}")
    assert "hunter2" not in str(raised.value)
