"""Loads the `@tool` functions of a Python file or module. Loading runs the user's code."""

import importlib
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


def load_functions(name: str) -> list[Tool[..., Any]]:
    """Runs the `.py` file or imports the module that `name` gives, and returns the `@tool` functions in it."""
    path = Path(name).expanduser()
    folder = str(path.parent.resolve())
    with _loading:
        # As under `python FILE` or `python -m MODULE`, the user's code can import the modules beside it.
        sys.path.insert(0, folder)
        try:
            namespace = runpy.run_path(str(path)) if path.suffix == ".py" else vars(importlib.import_module(name))
        except Exception as error:
            raise FctrainError(f"Cannot load tools from {name}: {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(folder)
    return list({id(value): value for value in namespace.values() if isinstance(value, Tool)}.values())
