"""Turns an object's methods into tools."""

import inspect
from types import MethodType
from typing import Any

from pydantic import PydanticUserError

from fctrain.tools.decorator import Tool, bound_to, tool


def has_methods(value: object) -> bool:
    """Whether the value is a class or an object of the user's own, and not a function or a built-in value."""
    cls = value if isinstance(value, type) else type(value)
    return cls.__module__ not in ("builtins", "functools")


def marks_tools(cls: type) -> bool:
    """Whether any method of the class has `@tool`."""
    return any(isinstance(_function_of(member), Tool) for member in _members(cls).values())


def method_tools(owner: Any) -> list[Tool[..., Any]]:
    """Returns a tool for each method that has `@tool`, or for each public method if none has, in their written order.

    Given a class in place of an object, it returns tools that are good only for their schemas. No property is read.
    Raises TypeError if there is no such method, or if one cannot be a tool.
    """
    cls = owner if isinstance(owner, type) else type(owner)
    only_marked = marks_tools(cls)
    tools = []
    for name, member in _members(cls).items():
        function = _function_of(member)
        receiver = cls if isinstance(member, classmethod) else owner
        if isinstance(function, Tool):
            tools.append(bound_to(function, receiver))
        elif not only_marked and inspect.isfunction(inspect.unwrap(function)) and not name.startswith("_"):
            try:
                tools.append(tool(function if isinstance(member, staticmethod) else MethodType(function, receiver)))
            except (TypeError, NameError, PydanticUserError) as error:
                advice = "Put @tool on the methods that are tools, and the others are left out"
                raise TypeError(f"{cls.__name__}.{name} cannot be a tool: {error}. {advice}") from error
    if not tools:
        raise TypeError(f"{cls.__name__} has no public methods to use as tools")
    return tools


def _members(cls: type) -> dict[str, Any]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if callable(_function_of(member))}


def _function_of(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member
