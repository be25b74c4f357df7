"""Reading a finished run's training data again, without importing any Python file that the run names."""

from fctrain.chat.conversation import ToolSpec
from fctrain.console import log
from fctrain.data.sources.tools import load_tools
from fctrain.errors import FctrainError
from fctrain.runs.run import Run
from fctrain.runs.tools import read_tools
from fctrain.tools.sources.python import imports_python
from fctrain.training.corpus import Corpus, load_corpus


def reload_corpus(run: Run, named_tools: tuple[ToolSpec, ...] = ()) -> Corpus:
    """The run's data, read from where the run found it and split in the same way.

    `named_tools` are those that the user gave. They stand in for a Python source of which the run kept no copy.
    """
    stored = read_tools(run.folder)

    def load_without_importing(name: str) -> tuple[ToolSpec, ...]:
        if name in stored:
            return stored[name]
        if not imports_python(name):
            return load_tools(name)
        if not named_tools:
            raise FctrainError(f"its tools come from Python code, {name}. If you trust that, add --tools {name}.")
        return named_tools

    try:
        corpus = load_corpus(run.record.config, load_without_importing)
    except (FctrainError, OSError) as error:
        raise FctrainError(f"The data of {run.path} cannot be read again: {error}") from error
    if not corpus.fingerprints().items() <= run.record.fingerprints.items():
        log.warning("The data has changed since %s was trained, so other rows may be held out.", run.path)
    return corpus
