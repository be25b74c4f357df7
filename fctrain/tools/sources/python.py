"""Loads the tools of a Python file or module. Loading runs the user's code."""

import importlib
import importlib.util
import inspect
import runpy
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.tools.decorator import Tool
from fctrain.tools.methods import has_methods, marks_tools, method_tools
from fctrain.tools.picking import included
from fctrain.tools.toolbox import Toolbox, pick_tools, tools_of

_loading = threading.RLock()  # loading changes `sys.path` and `sys.modules`, which all threads share


def tools_in_namespace(namespace: Mapping[str, Any], patterns: Sequence[str], *, to_run: bool) -> list[Tool[..., Any]]:
    """Returns the tools among a module's global names that `patterns` pick.

    A pattern may also be the name of a `Toolbox`, a list, a class or an object. A class is instantiated only `to_run`
    its tools. Raises TypeError if what is named cannot be a tool.
    """
    holders = [name for name in included(patterns) if _holds_tools(namespace.get(name))]
    tools = [
        replace(made, _groups=(*made._groups, name))
        for name in holders
        for made in tools_of_holder(namespace[name], to_run=to_run)
    ]
    if not holders or len(holders) < len(included(patterns)):
        taken = {made._spec.name for made in tools}
        tools += [made for made in _marked_tools(namespace, to_run) if made._spec.name not in taken]
    return pick_tools(tools, patterns) if tools else []


def tools_of_holder(holder: Any, *, to_run: bool) -> list[Tool[..., Any]]:
    """Returns the tools of a class, a list, or any item that a `Toolbox` takes."""
    if isinstance(holder, list | tuple):
        return tools_of(Toolbox(holder))
    if not isinstance(holder, type):
        return tools_of(holder)
    if not to_run:
        return method_tools(holder)
    try:
        instance = holder()
    except Exception as error:
        raise FctrainError(
            f"{holder.__name__}() raised {type(error).__name__}: {error}. To run its tools, make an object of it "
            "yourself, in the same file."
        ) from error
    return method_tools(instance)


def _holds_tools(value: object) -> bool:
    return isinstance(value, list | tuple) or (has_methods(value) and not isinstance(value, Tool))


def _marked_tools(namespace: Mapping[str, Any], to_run: bool) -> list[Tool[..., Any]]:
    """Returns the `@tool` functions, the tools of each `Toolbox`, and the `@tool` methods of objects and classes."""
    values = list(namespace.values())
    tools = [value for value in values if isinstance(value, Tool) and not value._needs_self]
    tools += [made for value in values if isinstance(value, Toolbox) for made in tools_of(value)]
    # An object with a method among those tools has had its tools chosen already.
    owners = [made._function.__self__ for made in tools if inspect.ismethod(made._function)]
    for value in values:
        if marks_tools(type(value)) and not any(value is owner for owner in owners):
            owners.append(value)
            tools += method_tools(value)
    classes = [value for value in values if isinstance(value, type) and marks_tools(value)]
    for cls in dict.fromkeys(classes):
        has_subclass = any(cls in other.__mro__[1:] for other in classes)
        if not has_subclass and not any(cls in type(owner).__mro__ or owner is cls for owner in owners):
            tools += tools_of_holder(cls, to_run=to_run)
    return [made for index, made in enumerate(tools) if made not in tools[:index]]


def load_namespace(name: str, purpose: str, *, anew: bool = False) -> dict[str, Any]:
    """Runs a `.py` file or imports a module, and returns its global names. `purpose` is for the error message.

    A file is always run again. With `anew`, a module is too, so that its global variables start afresh.
    """
    path = Path(name).expanduser()
    folder = str(path.parent.resolve())
    with _loading:
        # As under `python FILE` or `python -m MODULE`, the user's code can import the modules beside it.
        sys.path.insert(0, folder)
        try:
            if path.suffix == ".py":
                return runpy.run_path(str(path))
            module = importlib.import_module(name)
            if anew and (spec := module.__spec__) and spec.loader:
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
            return vars(module)
        except Exception as error:
            raise FctrainError(f"Cannot load {purpose} from {name}: {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(folder)
