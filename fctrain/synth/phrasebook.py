"""A phrasebook: example phrasings, the calls that they mean, and values to fill both with."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from fctrain.chat.conversation import ToolSpec
from fctrain.data.language import Language, language_of
from fctrain.errors import FctrainError
from fctrain.files import read_yaml
from fctrain.tools.schema import find_tool, no_such_tool


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Texts = Annotated[list[str], BeforeValidator(_as_list)]
Step = Annotated[list[dict[str, dict[str, Any] | None]], BeforeValidator(_as_list), Field(min_length=1)]
Trouble = Literal["timeout", "bad_argument", "switch", "give_up"]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Request(_Part):
    say: Annotated[Texts, Field(min_length=1)]
    steps: list[Step] = []  # rounds of parallel calls, each {tool: arguments}. `call: STEP` is short for one
    reply: Texts = []
    after: str | None = None  # the request that this one follows, and whose slots and result it can use
    compute: dict[str, str] = {}  # slots for the reply, worked out from the results
    fallback: str | None = None  # the request whose calls and reply stand in when this one's tool is down
    thought: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_step(cls, value: Any) -> Any:
        if not isinstance(value, dict) or "call" not in value or "steps" in value:
            return value
        return {key: found for key, found in value.items() if key != "call"} | {"steps": [value["call"]]}

    def tools(self) -> list[str]:
        return [name for step in self.steps for call in step for name in call]


class Plot(_Part):
    requests: Annotated[list[str], Field(min_length=1)]
    weight: PositiveInt = 1
    together: bool = False  # asked in one message, and answered by parallel calls
    trouble: Trouble | None = None  # what goes wrong with the last request's first call


class Numbers(_Part):
    low: int
    high: int


class Phrasebook(_Part):
    requests: Annotated[dict[str, Request], Field(min_length=1)]
    values: dict[str, Numbers | list[Any]] = {}
    results: dict[str, Any] = {}  # what each tool returns, when it is not run
    plots: list[Plot] = []  # by default they follow from the requests
    answered: Annotated[float, Field(ge=0, le=1)] = 1.0  # the share that go on from their last call to a reply

    @property
    def language(self) -> Language:
        return language_of(" ".join(text for request in self.requests.values() for text in request.say))


def load_phrasebook(path: Path, tools: tuple[ToolSpec, ...]) -> Phrasebook:
    try:
        book = Phrasebook.model_validate(read_yaml(path))
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "the file"
        hint = ". Put text that begins with { in quotes" if fault["type"] == "string_type" else ""
        raise FctrainError(f"{path}: {where}: {fault['msg']}{hint}.") from error
    for name in [*book.results, *(tool for request in book.requests.values() for tool in request.tools())]:
        if not find_tool(tools, name):
            raise FctrainError(f"{path}: {no_such_tool(tools, name)}.")
    named = [other for request in book.requests.values() for other in (request.after, request.fallback) if other]
    for name in [*named, *(name for plot in book.plots for name in plot.requests)]:
        if name not in book.requests:
            raise FctrainError(f"{path}: there is no request named {name}.")
    for name, request in book.requests.items():
        if not request.steps and not request.reply:
            raise FctrainError(f"{path}: the request {name} needs a call or a reply.")
    return book


def starter(tools: tuple[ToolSpec, ...]) -> str:
    """A phrasebook to fill in. Its lists of phrasings are empty, so it makes no rows as it stands."""
    values: dict[str, Any] = {}
    requests: dict[str, Any] = {}
    for tool in tools:
        properties = tool.parameters.get("properties", {})
        required = {name: properties.get(name) for name in tool.parameters.get("required", [])}
        for name, schema in required.items():
            values.setdefault(
                name, list(schema.get("enum") or schema.get("examples") or []) if isinstance(schema, dict) else []
            )
        requests[tool.name] = {"say": [], "call": {tool.name: {name: f"{{{name}}}" for name in required}}, "reply": []}
    requests["out_of_scope"] = {"say": [], "reply": []}
    book = {"values": values, "results": {tool.name: {} for tool in tools}, "requests": requests}
    return (
        "# Under `say`, list how users ask, with {slots} from `values`. Under `results`, show what each tool returns;\n"
        "# a `reply` can quote it as {result[key]}. A request without a `call` is one that the model should decline.\n"
    ) + yaml.safe_dump(book, allow_unicode=True, sort_keys=False)
