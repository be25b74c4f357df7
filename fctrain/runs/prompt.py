"""trained_prompt.json: the system prompt and tool list that a model saw in training.

The agent reads this file, so that it can prompt the model in the way that it was trained.
"""

from dataclasses import dataclass
from pathlib import Path

from fctrain.chat.conversation import ToolSpec
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_versioned, write_json
from fctrain.runs.folder import RECORD, enclosing_folders

PROMPT_FILE = "trained_prompt.json"
FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class TrainedPrompt:
    system: str | None = None  # empty if the rows had no system prompt; None if they did not mostly share one
    tools: tuple[ToolSpec, ...] = ()  # empty unless every step showed this same list


def write_prompt(prompt: TrainedPrompt, folder: Path) -> None:
    tools = [tool.definition for tool in prompt.tools] or None
    write_json(folder / PROMPT_FILE, {"format_version": FORMAT_VERSION, "system": prompt.system, "tools": tools})


def read_prompt(folder: Path) -> TrainedPrompt | None:
    """Returns the system prompt and tool list that the model in `folder` was trained with.

    `folder` is a run, one of its adapters, or an export. Returns None for any other folder. A run that lacks
    trained_prompt.json gives an empty `TrainedPrompt`, with a warning.
    """
    for candidate in enclosing_folders(folder):
        if (candidate / PROMPT_FILE).exists():
            return _parse(candidate / PROMPT_FILE)
        if (candidate / RECORD).exists():
            log.warning(
                "%s has no %s, so the default system prompt is used. Run its training command again to write the "
                "file; nothing is retrained.",
                candidate,
                PROMPT_FILE,
            )
            return TrainedPrompt()
    return None


def _parse(path: Path) -> TrainedPrompt:
    match read_versioned(path, FORMAT_VERSION):
        case {"system": str() | None as system, "tools": list() | None as tools} if all(map(_is_tool, tools or ())):
            return TrainedPrompt(system, tuple(map(ToolSpec.of, tools or ())))
    raise FctrainError(f"{path} must hold system, a text or null, and tools, a list of definitions or null.")


def _is_tool(definition: object) -> bool:
    match definition:
        case {"function": {"name": str()}}:
            return True
    return False
