"""Reads a stored run's data as the release that began the run read it, so that it gives the same rows again."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.data.formats.earlier import earlier_reading
from fctrain.data.sources import read_source
from fctrain.data.sources.data_sets import hub_location
from fctrain.demo.conversations import DEMO_SOURCES
from fctrain.errors import FctrainError
from fctrain.rollout.environment import Environment
from fctrain.runs.folder import RunFolder
from fctrain.runs.last_adapter import how_to_go_on
from fctrain.runs.record import RunRecord
from fctrain.runs.tools import read_loaded_tools
from fctrain.training.corpus import Corpus, load_corpus
from fctrain.training.given_data import GivenData

_SOURCES = ("train", "validation", "test", "preferences")


class RunData(NamedTuple):
    corpus: Corpus
    earlier_descriptions: bool = False  # whether its Python tools are described as earlier releases described them


def continued_data(
    config: Config, given: GivenData, environment: Environment | None, earlier: RunRecord, folder: RunFolder
) -> RunData | None:
    """Returns the data with which to continue a run. If the user has changed it, that is left for the caller to refuse.

    Returns None if the run is finished, and no reading of its unchanged files gives the rows that it trained on.
    """

    def is_recorded(corpus: Corpus) -> bool:
        return corpus.fingerprints().items() <= earlier.fingerprints.items()

    def load() -> RunData:
        corpus = load_corpus(config, given.load_tools, given.rows, environment)
        if (corpus.tasks or corpus.tools_by_source) and not is_recorded(corpus):
            old = replace(given, earlier_descriptions=True)
            as_started = load_corpus(config, old.load_tools, old.rows, old.load_environment(config))
            if is_recorded(as_started):
                log.warning(
                    "This run keeps the tool descriptions that it began with. A new run reads more of each docstring."
                )
                return RunData(as_started, earlier_descriptions=True)
        return RunData(corpus)

    if data := as_first_read(load, is_recorded, earlier):
        return data
    if not earlier.earlier_readers or not _are_sources_untouched(config, given, earlier, folder):
        return load()
    cause = (
        f"An earlier release began {folder.path}, and read or checked its data differently from this one. "
        "`fctrain data check` shows how it is read now"
    )
    if not folder.metrics.exists():
        raise FctrainError(f"{cause}. The run cannot continue on other rows. {how_to_go_on(folder, earlier.config)}")
    log.warning("%s. The run is finished, so nothing is trained.", cause)
    return None


def as_first_read(
    load: Callable[[], RunData], is_recorded: Callable[[Corpus], bool], record: RunRecord
) -> RunData | None:
    """Calls `load` with today's readers and then with the earlier ones, and returns the data that the run recorded.

    Returns None if neither gives it, or if the run began with today's readers, so that there is no choice to make.
    """
    if not record.earlier_readers:
        return None
    for is_earlier in (False, True):
        with earlier_reading(is_earlier), suppress(FctrainError):
            if is_recorded((data := load()).corpus):
                if is_earlier:
                    log.warning("This run reads its rows as the release that began it did. A new run reads them anew.")
                return data
    return None


def _are_sources_untouched(config: Config, given: GivenData, earlier: RunRecord, folder: RunFolder) -> bool:
    """Whether the run names the same data as before, and none of it has been written to since run.json was."""
    names = list(_source_names(config))
    if config.environment.name or names != list(_source_names(earlier.config)):
        return False
    recorded_at = folder.record.stat().st_mtime
    for name in names:
        path = Path(name).expanduser()
        if not path.exists():
            return False
        if name in given.rows and [row.value for row in read_source(name)] != list(given.rows[name].rows):
            return False
        if any(file.stat().st_mtime > recorded_at for file in (path.rglob("*") if path.is_dir() else [path])):
            return False
    # Tools may come from code, whose changes no file's time shows.
    as_described = replace(given, earlier_descriptions=True)
    with earlier_reading():
        return all(as_described.load_tools(name) == tools for name, tools in read_loaded_tools(folder).items())


def _source_names(config: Config) -> Iterator[str]:
    """Yields the paths of the run's local files of rows, benchmark questions and tools."""
    sources = [source for key in _SOURCES for source in getattr(config.data, key)]
    for source in sources:
        if source.path not in DEMO_SOURCES and not hub_location(source.path):
            yield source.path
    others = [*config.data.exclude, config.data.tools, *(source.tools for source in sources)]
    yield from (name for name in others if name and Path(name).expanduser().exists())
