"""`@tool`: a schema from a function's type hints and docstring."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from fctrain.chat.conversation import ToolSpec

P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class Tool(Generic[P, R]):
    """A function with a schema. Calling it calls the function."""

    _function: Callable[P, R]
    _spec: ToolSpec
    _arguments: type[BaseModel]

    @property
    def schema(self) -> dict[str, Any]:
        """The tool's definition, as OpenAI's `tools` list takes it."""
        return self._spec.definition

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)


def tool(function: Callable[P, R]) -> Tool[P, R]:
    """Make a sync or async function a tool. Every parameter needs a type hint."""
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    arguments = _arguments_model(function)
    parameters = _inline_definitions(arguments.model_json_schema(schema_generator=_WithoutTitles))
    for documented in docstring.params:
        if documented.description and documented.arg_name in parameters["properties"]:
            parameters["properties"][documented.arg_name].setdefault("description", _one_line(documented.description))
    definition = {
        "name": function.__name__,
        "description": _one_line(docstring.description or ""),
        "parameters": {"type": "object", **parameters},
    }
    made = Tool(function, ToolSpec.of({"type": "function", "function": definition}), arguments)
    update_wrapper(made, function, updated=())
    return made


def _arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{function.__name__}: a model passes arguments by name, which {parameter} does not allow")
        if name not in hints:
            raise TypeError(f"{function.__name__}: the parameter {name} needs a type hint")
        default = ... if parameter.default is parameter.empty else parameter.default
        # Under its own name a parameter such as `json` or `copy` would clash with pydantic's attributes.
        fields[f"argument_{name}"] = (hints[name], default if isinstance(default, type(Field())) else Field(default))
    config = ConfigDict(alias_generator=lambda field: field.removeprefix("argument_"))
    return create_model(function.__name__, __config__=config, **fields)


class _WithoutTitles(GenerateJsonSchema):
    """Titles repeat the names, and the model would read them in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def _inline_definitions(schema: dict[str, Any]) -> dict[str, Any]:
    """Put nested models and enums where they are used. Only a recursive one stays behind a `$ref`."""
    definitions = schema.pop("$defs", {})
    for definition in (schema, *definitions.values()):
        definition.pop("title", None)
    recursive = set()

    def inline(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" not in node:
            return {key: inline(value, inside) for key, value in node.items()}
        name = node["$ref"].removeprefix("#/$defs/")
        if name in inside:
            recursive.add(name)
            return node
        return inline(definitions[name], (*inside, name)) | {key: node[key] for key in node if key != "$ref"}

    inlined = inline(schema, ())
    return inlined | {"$defs": definitions} if recursive else inlined


def _one_line(text: str) -> str:
    return " ".join(text.split())
