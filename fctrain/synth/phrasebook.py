"""The phrasebook format, and its reader. docs/synthesis.md describes the format for users.

A phrasebook holds templates: the ways in which users phrase a request, the calls that answer it, and lists of values
that fill the `{slots}` in both. Users' files depend on the keys, so they must not be renamed.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolSpec
from fctrain.data.language import Language, language_of
from fctrain.errors import FctrainError
from fctrain.files import read_yaml
from fctrain.tools.schema import find_tool, no_such_tool


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


# Where the format takes a list, it also takes a single item.
Texts = Annotated[list[str], BeforeValidator(_as_list)]
# The calls of one assistant turn, each written as {tool name: arguments}.
CallRound = Annotated[list[dict[str, dict[str, Any] | None]], BeforeValidator(_as_list), Field(min_length=1)]
# What goes wrong in a recovery conversation. With `switch` and `give_up` the tool is down.
InjectedFailure = Literal["timeout", "bad_argument", "switch", "give_up"]

STARTER_COMMENT = (
    "# Under `say`, list how users ask, with {slots} from `values`. Under `results`, show what each tool returns;\n"
    "# a `reply` can quote it as {result[key]}. A request without a `call` is one that the model should decline.\n"
)


class _PhrasebookModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class RequestTemplate(_PhrasebookModel):
    """One thing that a user may ask for: its phrasings, the calls that answer it, and the assistant's reply."""

    say: Annotated[Texts, Field(min_length=1)]
    steps: list[CallRound] = []
    reply: Texts = []
    after: str | None = None  # the request that this one follows, and whose slots and result it can use
    extends: str | None = None  # the request whose phrasings begin this one's message, which makes the two near twins
    compute: dict[str, str] = {}  # extra slots for the reply, each an arithmetic formula over the results
    fallback: str | None = None  # the request whose calls and reply are used when this one's tool is down
    thought: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_call(cls, value: Any) -> Any:
        """Reads `call: X` as shorthand for `steps: [X]`."""
        if not isinstance(value, dict) or "call" not in value or "steps" in value:
            return value
        return {key: found for key, found in value.items() if key != "call"} | {"steps": [value["call"]]}

    def tool_names(self) -> list[str]:
        """Returns the name of the tool in each call that answers this request, in order."""
        return [name for calls in self.steps for call in calls for name in call]


class Scenario(_PhrasebookModel):
    """The outline of one conversation: which requests the user makes, and whether a call fails."""

    requests: Annotated[list[str], Field(min_length=1)]
    weight: PositiveInt = 1
    together: bool = False  # the requests are made in one message, and answered by parallel calls
    trouble: InjectedFailure | None = None  # what goes wrong with the last request's first call
    earlier: tuple["Scenario", ...] = ()  # unrelated scenarios that come before this one in the same conversation


class NumberRange(_PhrasebookModel):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int


class Phrasebook(_PhrasebookModel):
    """A whole phrasebook file."""

    requests: Annotated[dict[str, RequestTemplate], Field(min_length=1)]
    values: dict[str, NumberRange | list[Any]] = {}
    results: dict[str, Any] = {}  # a template of what each tool returns, used when the tools are not run
    scenarios: list[Scenario] = Field(default=[], alias="plots")  # if empty, they are derived from the requests
    answered: Annotated[float, Field(ge=0, le=1)] = 1.0  # the fraction of conversations that end in a reply, not a call
    unrelated: Annotated[float, Field(ge=0, le=1)] = 0.0  # the fraction that join two or three unrelated scenarios

    @property
    def language(self) -> Language:
        return language_of(" ".join(text for request in self.requests.values() for text in request.say))


def load_phrasebook(source: str | os.PathLike[str] | Mapping[str, Any], tools: tuple[ToolSpec, ...]) -> Phrasebook:
    """Reads a phrasebook from a YAML file or a dict, and checks that every tool and request that it names exists."""
    if isinstance(source, Mapping):
        origin, content = "phrasebook", _as_json(source)
    else:
        origin, content = os.fspath(source), read_yaml(Path(source).expanduser())
    try:
        book = Phrasebook.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        # YAML reads an unquoted `{city} weather` as a mapping.
        needs_quotes = first["type"] == "string_type" and not isinstance(source, Mapping)
        hint = ". Put text that begins with { in quotes" if needs_quotes else ""
        raise FctrainError(f"{origin}: {where}: {first['msg']}{hint}.") from error
    _check_references(book, tools, origin)
    return book


def _as_json(book: Mapping[str, Any]) -> Any:
    """Copies a phrasebook that was built in Python. Its values go into rows, so it may hold only what JSON can."""
    try:
        return strict_json.loads(strict_json.dumps(dict(book)))
    except (TypeError, ValueError) as error:
        raise FctrainError(f"phrasebook: it may hold only JSON values: {error}.") from error


def _check_references(book: Phrasebook, tools: tuple[ToolSpec, ...], origin: str) -> None:
    called = [name for request in book.requests.values() for name in request.tool_names()]
    for name in [*book.results, *called]:
        if not find_tool(tools, name):
            raise FctrainError(f"{origin}: {no_such_tool(tools, name)}.")
    links = [(request.after, request.fallback, request.extends) for request in book.requests.values()]
    referenced = [name for names in links for name in names if name]
    referenced += [name for scenario in book.scenarios for name in scenario.requests]
    if any(scenario.earlier for scenario in book.scenarios):
        raise FctrainError(f"{origin}: a plot has no key `earlier`. Set `unrelated` to join plots.")
    for name in referenced:
        if name not in book.requests:
            raise FctrainError(f"{origin}: there is no request named {name}.")
    for name, request in book.requests.items():
        if not request.steps and not request.reply:
            raise FctrainError(f"{origin}: the request {name} needs a call or a reply.")
        if request.extends and book.requests[request.extends].extends:
            raise FctrainError(f"{origin}: the request {name} extends {request.extends}, which itself extends one.")


def blank_phrasebook(tools: tuple[ToolSpec, ...]) -> dict[str, Any]:
    """Returns a phrasebook for the user to fill in, with an empty request for each tool and one for declining."""
    values: dict[str, Any] = {}
    requests: dict[str, Any] = {}
    for tool in tools:
        required = tool.parameters.get("required", [])
        for name in required:
            schema = tool.parameters.get("properties", {}).get(name)
            known_values = (schema.get("enum") or schema.get("examples")) if isinstance(schema, dict) else None
            values.setdefault(name, list(known_values or []))
        requests[tool.name] = {"say": [], "call": {tool.name: {name: f"{{{name}}}" for name in required}}, "reply": []}
    requests["out_of_scope"] = {"say": [], "reply": []}
    return {"values": values, "results": {tool.name: {} for tool in tools}, "requests": requests}


def starter_yaml(book: dict[str, Any]) -> str:
    """Formats a blank phrasebook as YAML, under a comment that says how to fill it in."""
    return STARTER_COMMENT + yaml.safe_dump(book, allow_unicode=True, sort_keys=False)
