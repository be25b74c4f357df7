"""The `@tool` decorator, which builds a JSON Schema from a function's type hints and docstring."""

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
    """A function that `@tool` has given a schema. It can still be called like the plain function."""

    _function: Callable[P, R]
    _spec: ToolSpec
    _arguments: type[BaseModel]

    @property
    def schema(self) -> dict[str, Any]:
        """The tool's definition, in the format of an entry in OpenAI's `tools` list."""
        return self._spec.definition

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)


def tool(function: Callable[P, R]) -> Tool[P, R]:
    """Turns a sync or async function into a tool that a model can call.

    The tool takes its name from the function, its description from the docstring, and its parameters from the type
    hints. Raises TypeError if a parameter has no type hint or cannot be passed by name.
    """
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
    decorated = Tool(function, ToolSpec.of({"type": "function", "function": definition}), arguments)
    update_wrapper(decorated, function, updated=())
    return decorated


def _arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """Builds the pydantic model that gives the function its schema and converts its arguments to the hinted types."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{function.__name__}: a model passes arguments by name, which {parameter} does not allow")
        if name not in hints:
            raise TypeError(f"{function.__name__}: the parameter {name} needs a type hint")
        default = ... if parameter.default is parameter.empty else parameter.default
        # The prefix keeps a parameter named `json` or `copy` from clashing with pydantic's own attributes.
        fields[f"argument_{name}"] = (hints[name], default if isinstance(default, type(Field())) else Field(default))
    config = ConfigDict(alias_generator=lambda field: field.removeprefix("argument_"))
    return create_model(function.__name__, __config__=config, **fields)


class _WithoutTitles(GenerateJsonSchema):
    """Generates a schema that has no `title` keys and keeps the parameters in their declared order.

    A title only repeats the parameter's name, and would cost tokens in every prompt.
    """

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def _inline_definitions(schema: dict[str, Any]) -> dict[str, Any]:
    """Replaces each `$ref` to a nested model or enum with its definition. A recursive model keeps its `$ref`."""
    definitions = schema.pop("$defs", {})
    for definition in (schema, *definitions.values()):
        definition.pop("title", None)
    recursive = set()

    def inline(node: Any, enclosing: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, enclosing) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" not in node:
            return {key: inline(value, enclosing) for key, value in node.items()}
        name = node["$ref"].removeprefix("#/$defs/")
        if name in enclosing:
            recursive.add(name)
            return node
        return inline(definitions[name], (*enclosing, name)) | {key: node[key] for key in node if key != "$ref"}

    inlined = inline(schema, ())
    return inlined | {"$defs": definitions} if recursive else inlined


def _one_line(text: str) -> str:
    return " ".join(text.split())
