"""Loads the `@tool` functions of a Python file or module. Loading runs the user's code."""

import importlib
import importlib.util
import os
import runpy
import sys
import threading
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.tools.decorator import Tool

_SCHEMA_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
_loading = threading.RLock()  # loading changes `sys.path` and `sys.modules`, which all threads share


def imports_python(name: str | os.PathLike[str]) -> bool:
    """Whether `name`, as given to `--tools`, is Python code to run and not a file of schemas. This imports nothing.

    That is so for a `.py` file, and for a dotted name such as `shop.tools` that is not the name of a file.
    """
    path = Path(name).expanduser()
    if path.suffix == ".py":
        return True
    looks_like_module = all(part.isidentifier() for part in str(path).split("."))
    return looks_like_module and not path.is_file() and path.suffix.lower() not in _SCHEMA_SUFFIXES


def load_functions(name: str, *, anew: bool = False) -> list[Tool[..., Any]]:
    """Runs the `.py` file or imports the module that `name` gives, and returns the `@tool` functions in it."""
    namespace = load_namespace(name, "tools", anew=anew)
    return list({id(value): value for value in namespace.values() if isinstance(value, Tool)}.values())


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
