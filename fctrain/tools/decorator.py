"""The `@tool` decorator, which builds a JSON Schema from a function's type hints and docstring."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import update_wrapper
from types import MethodType, UnionType
from typing import Annotated, Any, Generic, ParamSpec, Protocol, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from fctrain.chat.conversation import ToolSpec
from fctrain.tools.docstrings import one_line, read_docstring

P = ParamSpec("P")
R = TypeVar("R")

_PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")


class Connection(Protocol):
    """What tools that run elsewhere share: an MCP server, or an HTTP API."""

    @property
    def version(self) -> str:
        """Text that changes with the server's configuration, and holds no secret."""

    def close(self) -> None: ...


@dataclass
class Tool(Generic[P, R]):
    """A function that `@tool` has given a schema. It can still be called like the plain function."""

    _function: Callable[P, R]
    _spec: ToolSpec
    _arguments: type[BaseModel] | None = None  # converts arguments to the hinted types; None leaves them as JSON values
    _needs_self: bool = False  # a method that is not yet bound to an object
    _groups: tuple[str, ...] = field(default=(), compare=False)  # other names that pick it: its server, or its tags
    _connection: Connection | None = None

    @property
    def schema(self) -> dict[str, Any]:
        """The tool's definition, in the format of an entry in OpenAI's `tools` list."""
        return self._spec.definition

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        return self if instance is None else bound_to(self, instance)


def tool(function: Callable[P, R], *, schema: Mapping[str, Any] | None = None) -> Tool[P, R]:
    """Turns a sync or async function, or a method, into a tool that a model can call.

    The tool takes its name from the function, its description from the docstring, and its parameters from the type
    hints. Raises TypeError if a parameter has no type hint or cannot be passed by name.

    If `schema` is given, the tool has that definition instead, and the function gets the arguments by name, as JSON
    values. It may be in OpenAI's, Anthropic's or MCP's format, or be only the JSON Schema of the parameters.
    """
    if schema is None:
        arguments = _arguments_model(function)
        spec = _spec_from_hints(function, arguments)
    else:
        arguments, spec = None, _spec_from_schema(function, schema)
    decorated = Tool(function, spec, arguments, _takes_self(function))
    update_wrapper(decorated, function, updated=())
    return decorated


def bound_to(method: Tool[..., R], instance: object) -> Tool[..., R]:
    """Returns the tool with its `self` filled in. A tool that takes none is returned as it is."""
    if not method._needs_self:
        return method
    bound = replace(method, _function=MethodType(method._function, instance), _needs_self=False)
    update_wrapper(bound, bound._function, updated=())
    return bound


def function_spec(name: str, description: str, parameters: Mapping[str, Any]) -> ToolSpec:
    function = {"name": name, "description": description, "parameters": parameters}
    return ToolSpec.of({"type": "function", "function": function})


def parameters_schema(arguments: type[BaseModel]) -> dict[str, Any]:
    """Returns the JSON Schema of a tool's arguments, before the docstring's descriptions are added."""
    return {"type": "object", **_inline_definitions(arguments.model_json_schema(schema_generator=_WithoutTitles))}


def _takes_self(function: Callable[..., Any]) -> bool:
    """Whether the function is written in a class's body, and takes the object or the class first."""
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith("<locals>") or not inspect.isfunction(function):
        return False
    return next(iter(inspect.signature(function).parameters), None) in ("self", "cls")


def _spec_from_hints(function: Callable[..., Any], arguments: type[BaseModel]) -> ToolSpec:
    descriptions = read_docstring(inspect.getdoc(function) or "")
    hints = get_type_hints(function, include_extras=True)
    parameters = parameters_schema(arguments)
    for name, parameter in parameters["properties"].items():
        documented = parameter.get("description", descriptions.parameters.get(name))
        if texts := dict.fromkeys(filter(None, [documented, *_annotated_texts(hints.get(name))])):
            parameter["description"] = " ".join(texts)
    return function_spec(function.__name__, descriptions.tool, parameters)


def _annotated_texts(hint: Any) -> Iterator[str]:
    """Yields the plain text in a hint such as `Annotated[str, "A city"]`, also if that is one member of a union."""
    if get_origin(hint) is Annotated:
        yield from (one_line(item) for item in hint.__metadata__ if isinstance(item, str))
    elif get_origin(hint) in (Union, UnionType):
        for member in get_args(hint):
            yield from _annotated_texts(member)


def _spec_from_schema(function: Callable[..., Any], schema: Mapping[str, Any]) -> ToolSpec:
    if not callable(function) or not isinstance(schema, Mapping):
        raise TypeError("tool(function, schema=...) takes a callable and a dict")
    if "name" not in schema and (schema.get("type") == "object" or "properties" in schema):
        description = read_docstring(inspect.getdoc(function) or "").tool
        schema = {"name": getattr(function, "__name__", None), "description": description, "parameters": schema}
    definition = schema.get("function", schema)
    name = definition.get("name") if isinstance(definition, Mapping) else None
    if not isinstance(name, str) or name in ("", "<lambda>"):
        raise TypeError("the schema of a tool needs a name")
    if "function" in schema:
        return ToolSpec.of(schema)
    renamed = {"parameters" if key in _PARAMETER_KEYS else key: value for key, value in schema.items() if key != "type"}
    return ToolSpec.of({"type": "function", "function": renamed})


def _arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """Builds the pydantic model that gives the function its schema and converts its arguments to the hinted types."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    parameters = list(inspect.signature(function).parameters.items())
    for name, parameter in parameters[1:] if _takes_self(function) else parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{function.__name__}: a model passes arguments by name, which {parameter} does not allow")
        if name not in hints:
            raise TypeError(f"{function.__name__}: the parameter {name} needs a type hint")
        default = ... if parameter.default is parameter.empty else parameter.default
        # The prefix keeps a parameter named `json` or `copy` from clashing with pydantic's own attributes.
        fields[f"argument_{name}"] = (hints[name], default if isinstance(default, type(Field())) else Field(default))
    config = ConfigDict(alias_generator=lambda name: name.removeprefix("argument_"))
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
