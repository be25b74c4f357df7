"""Reads the files and data sets that a run's `data.*` settings name, and collects the rows that are unusable."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fctrain.chat.conversation import Conversation, Preference, ToolSpec, prompt_of
from fctrain.config.settings import Config, Source
from fctrain.console import counted, log
from fctrain.data.rows import Problem, ReadOptions, Row, read_rows
from fctrain.data.sources import MemoryRows
from fctrain.data.sources.data_sets import at_revision
from fctrain.demo.conversations import DEMO_SOURCES, demo_conversations
from fctrain.errors import FctrainError
from fctrain.synth.slots import Split
from fctrain.training.dialect import dialect_of

DEMO_ROWS = 500  # How many demo conversations are generated if the source does not say.

Item = TypeVar("Item", Conversation, Preference)
ToolLoader = Callable[[str], Sequence[ToolSpec]]


class SourceReader:
    """Reads one run's sources. Unusable rows collect in `problems`, and loaded tools in `tools_by_source`."""

    def __init__(self, config: Config, load_tools: ToolLoader, in_memory: Mapping[str, MemoryRows]) -> None:
        self.config = config
        self.problems: list[Problem] = []
        self.tools_by_source: dict[str, tuple[ToolSpec, ...]] = {}
        self._load_tools = load_tools
        self._in_memory = in_memory

    def tools(self, name: str) -> tuple[ToolSpec, ...]:
        """The tools of a file or module, which is loaded only once."""
        if name not in self.tools_by_source:
            self.tools_by_source[name] = tuple(self._load_tools(name))
        return self.tools_by_source[name]

    def read(self, sources: Sequence[Source], item_type: type[Item], split: Split) -> list[Row[Item]]:
        """Returns the usable rows of the sources, after applying each one's `where`, `with_tools` and `rows` settings.

        `item_type` is the kind of row that is expected. A row of the other kind is recorded in `problems`.
        """
        rows: list[Row[Item]] = []
        for source in sources:
            if split != "train" and source.weight != 1:
                raise FctrainError(f"{source.path} is in data.{split}, where a weight means nothing. Use `rows`.")
            usable = self._usable_rows(source, item_type, split)
            if source.with_tools:
                total = len(usable)
                usable = [row for row in usable if prompt_of(row.item).tools]
                log.info("%s: %d of %d rows offer tools; the others are skipped.", source.path, len(usable), total)
            if source.rows and source.rows < len(usable):
                usable = random.Random(f"{self.config.seed} sample").sample(usable, source.rows)
            rows += usable
        return rows

    def _usable_rows(self, source: Source, item_type: type[Item], split: Split) -> list[Row[Item]]:
        usable = []
        for row in counted(f"Reading {source.path}", self._all_rows(source, split)):
            if isinstance(row, Problem):
                self.problems.append(row)
            elif isinstance(row.item, item_type):
                usable.append(row if source.weight == row.weight else replace(row, weight=source.weight))
            elif item_type is Conversation:
                message = "the row is a preference pair, which belongs in data.preferences"
                self.problems.append(row.problem("wrong_kind", message))
            else:
                message = "the row is not a preference pair, so it does not belong in data.preferences"
                self.problems.append(row.problem("wrong_kind", message))
        return usable

    def _all_rows(self, source: Source, split: Split) -> Iterable[Row[Any] | Problem]:
        if source.path in DEMO_SOURCES:
            return demo_rows(source.path, source.rows or DEMO_ROWS, split, self.config)
        data = self.config.data
        tools_source = source.tools or data.tools
        options = ReadOptions(
            split=source.split,
            tools=self.tools(tools_source) if tools_source else (),
            fields=source.fields,
            where=source.where,
            group_key=data.group_key,
            reasoning_as_text=data.reasoning == "text",
            repair=data.repair,
            ignore_keys=frozenset(data.ignore_keys),
            join=data.join,
        )
        rows = self._in_memory.get(source.path) or at_revision(source.path, source.revision)
        return read_rows(rows, options, dialect_of(self.config))


def demo_rows(source: str, count: int, split: Split, config: Config) -> list[Row[Conversation]]:
    """Generates conversations with the demo tools. Each split has phrasings and values of its own."""
    parallel = dialect_of(config).parallel_calls
    made = demo_conversations(count, split, config.seed, parallel=parallel, source=source)
    return [Row(f"demo-{split}", number, conversation) for number, conversation in enumerate(made, 1)]
