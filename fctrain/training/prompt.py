"""The system prompt and tool list that a run was trained with. They are kept with it, for the agent."""

from collections import Counter
from pathlib import Path

from fctrain.agent.prompt import TrainedPrompt
from fctrain.chat.conversation import ToolSpec
from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_versioned, write_json
from fctrain.runs.record import RECORD, holders_of, read_record
from fctrain.training.corpus import Corpus, load_corpus

PROMPT_FILE = "trained_prompt.json"
FORMAT_VERSION = 1


def prompt_of(corpus: Corpus, config: Config) -> TrainedPrompt:
    rows = [row.item for row in corpus.train + corpus.mining] + [row.item.prompt for row in corpus.preferences]
    rows = [row for row in rows if row.tools] or rows  # plain chat may be mixed in, to keep the model's manners
    systems = Counter("\n\n".join(message.content for message in row.preamble) for row in rows)
    usual = next((text for text, count in systems.most_common(1) if 2 * count >= len(rows)), None)
    is_fixed = len({frozenset(row.tools) for row in rows}) == 1 and not config.augment.changes_tool_lists
    return TrainedPrompt(usual, Counter(row.tools for row in rows).most_common(1)[0][0] if is_fixed else ())


def write_prompt(prompt: TrainedPrompt, folder: Path) -> None:
    tools = [tool.definition for tool in prompt.tools] or None
    write_json(folder / PROMPT_FILE, {"format_version": FORMAT_VERSION, "system": prompt.system, "tools": tools})


def read_prompt(folder: Path) -> TrainedPrompt | None:
    """Of a run, of one of its adapters, or of a model that was taken from one. None for any other folder."""
    for place in holders_of(folder):
        if (place / PROMPT_FILE).exists():
            return _stored(place / PROMPT_FILE)
        if (place / RECORD).exists():
            return _from_the_data(place)
    return None


def _stored(path: Path) -> TrainedPrompt:
    match read_versioned(path, FORMAT_VERSION):
        case {"system": str() | None as system, "tools": list() | None as tools} if all(map(_is_tool, tools or ())):
            return TrainedPrompt(system, tuple(map(ToolSpec.of, tools or ())))
    raise FctrainError(f"{path} must hold system, a text or null, and tools, a list of definitions or null.")


def _is_tool(definition: object) -> bool:
    match definition:
        case {"function": {"name": str()}}:
            return True
    return False


def _from_the_data(run: Path) -> TrainedPrompt:
    """The first release did not keep the prompt."""
    record = read_record(run)
    try:
        corpus = load_corpus(record.config)
        if corpus.fingerprints().items() <= record.fingerprints.items():
            return prompt_of(corpus, record.config)
        cause = "its data has changed."
    except (FctrainError, OSError) as error:
        cause = str(error)
    log.warning("The prompt that %s was trained with is unknown, so the default is used: %s", run, cause)
    return TrainedPrompt()
