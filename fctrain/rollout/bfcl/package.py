"""Loads what the multi-turn categories need from an installed `bfcl-eval`.

Only its back-end classes and three modules of constants are imported. Most of its other modules need its pinned
dependencies, and create folders when they are imported.
"""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from fctrain.chat.conversation import ToolSpec
from fctrain.data.formats.definitions import read_tools
from fctrain.data.sources import read_source
from fctrain.errors import FctrainError

INSTALL_COMMAND = "pip install --no-deps bfcl-eval==2026.3.23 mpmath"

# The package's other classes, for web search and memory, use the network and write files.
_CLASS_NAMES = (
    "GorillaFileSystem",
    "MathAPI",
    "MessageAPI",
    "TicketAPI",
    "TradingBot",
    "TravelAPI",
    "TwitterAPI",
    "VehicleControlAPI",
)


@dataclass(frozen=True)
class BfclPackage:
    """The parts of `bfcl-eval` that its multi-turn questions refer to."""

    classes: Mapping[str, type]  # by name
    tools: Mapping[str, tuple[ToolSpec, ...]]  # by the name of their class
    question_files: Mapping[str, Path]  # by category
    new_tools_message: str  # what the user says in the turn in which held-out tools are added
    digest: str  # of the classes, their tools, and the code here that runs and judges them

    def methods(self, class_names: Sequence[str]) -> dict[str, str]:
        """Returns the name of each public method of these classes, with the name of its class."""
        return {
            method: class_name
            for class_name in class_names
            for method, _ in inspect.getmembers(self.classes[class_name], inspect.isfunction)
            if not method.startswith("_")
        }


def load_package() -> BfclPackage:
    try:
        from bfcl_eval.constants import category_mapping, default_prompts, executable_backend_config

        modules = executable_backend_config.CLASS_FILE_PATH_MAPPING
        classes = {name: getattr(import_module(modules[name]), name) for name in _CLASS_NAMES}
    except ImportError as error:
        raise FctrainError(
            f"The bfcl environment needs the package bfcl-eval ({error}). Its pinned dependencies clash with "
            f"fctrain's, so install it without them: {INSTALL_COMMAND}"
        ) from error

    data = Path(inspect.getfile(category_mapping)).parents[1] / "data"
    tool_files = executable_backend_config.MULTI_TURN_FUNC_DOC_FILE_MAPPING
    tool_paths = {name: data / "multi_turn_func_doc" / tool_files[name] for name in classes}
    code_folders = [Path(__file__).parent, Path(inspect.getfile(classes["MathAPI"])).parent]
    code_paths = [path for folder in code_folders for path in sorted(folder.glob("*.py"))]
    return BfclPackage(
        classes=classes,
        tools={name: _read_tool_file(path) for name, path in tool_paths.items()},
        question_files={
            category: data / f"{category_mapping.VERSION_PREFIX}_{category}.json"
            for category in category_mapping.MULTI_TURN_CATEGORY
        },
        new_tools_message=default_prompts.DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC,
        digest=hashlib.sha256(b"".join(path.read_bytes() for path in [*code_paths, *tool_paths.values()])).hexdigest(),
    )


def _read_tool_file(path: Path) -> tuple[ToolSpec, ...]:
    """Reads a class's tool definitions. Their type names, such as `dict` and `float`, become JSON Schema's."""
    return read_tools([row.value for row in read_source(str(path))], str(path))
