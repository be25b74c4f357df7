"""A run's data: read, checked, and divided so that what is held out has no relative in training."""

import hashlib
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fctrain.chat import strict_json
from fctrain.chat.conversation import Conversation, Preference
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.wire import row_dict
from fctrain.config import Config, Source
from fctrain.console import log
from fctrain.data.rows import Problem, Row, read_rows
from fctrain.data.splits import apart_from, hold_out
from fctrain.data.toolfiles import load_tools
from fctrain.errors import FctrainError
from fctrain.synth.demo import demo_conversations
from fctrain.synth.phrasebook import Split

DEMO = "demo"
DEMO_ROWS = 500
PROBLEMS_SHOWN = 10

Item = TypeVar("Item", Conversation, Preference)


@dataclass
class Corpus:
    train: list[Row[Conversation]] = field(default_factory=list)
    mining: list[Row[Conversation]] = field(default_factory=list)  # training rows that SFT does not see
    validation: list[Row[Conversation]] = field(default_factory=list)
    test: list[Row[Conversation]] = field(default_factory=list)
    preferences: list[Row[Preference]] = field(default_factory=list)
    dropped: list[Problem] = field(default_factory=list)

    def parts(self) -> dict[str, list[Row[Any]]]:
        return {name: getattr(self, name) for name in ("train", "mining", "validation", "test", "preferences")}

    def fingerprints(self) -> dict[str, str]:
        """A hash of each part's content. Moving or reformatting a file does not change it."""
        digests = {name: hashlib.sha256() for name in self.parts()}
        for name, rows in self.parts().items():
            for row in rows:
                digests[name].update(strict_json.dumps(row_dict(row.item)).encode())
        return {f"data ({name} rows)": digest.hexdigest() for name, digest in digests.items()}


def load_corpus(config: Config) -> Corpus:
    data, corpus = config.data, Corpus()
    if not data.train and not data.preferences:
        raise FctrainError("There is no data. Set data.train=FILE, or try recipe=quickstart.")
    corpus.train = _read(data.train, Conversation, "train", config, corpus.dropped)
    corpus.validation = _read(data.validation, Conversation, "validation", config, corpus.dropped)
    corpus.test = _read(data.test, Conversation, "test", config, corpus.dropped)
    corpus.preferences = _read(data.preferences, Preference, "train", config, corpus.dropped)
    if corpus.dropped and data.on_error == "stop":
        shown, more = corpus.dropped[:PROBLEMS_SHOWN], len(corpus.dropped) - PROBLEMS_SHOWN
        lines = [*map(str, shown), *([f"… and {more} more."] if more > 0 else [])]
        raise FctrainError("\n".join([*lines, "Fix these rows, or set data.on_error=drop."]))
    if data.group_key and not any(row.group is not None for rows in corpus.parts().values() for row in rows):
        raise FctrainError(f"No row has a value under data.group_key={data.group_key}.")
    _divide(corpus, config)
    return corpus


def _read(
    sources: tuple[Source, ...], kind: type[Item], split: Split, config: Config, dropped: list[Problem]
) -> list[Row[Item]]:
    tools = load_tools(config.data.tools) if sources and config.data.tools else ()
    dialect = DIALECTS[config.model.dialect]
    rows: list[Row[Item]] = []
    for source in sources:
        found: Any = (
            _demo_rows(source.rows or DEMO_ROWS, split, config.seed)
            if source.path == DEMO
            else read_rows(
                source.path, split=source.split, tools=tools, group_key=config.data.group_key, dialect=dialect
            )
        )
        usable = []
        for row in found:
            if isinstance(row, Problem):
                dropped.append(row)
            elif isinstance(row.item, kind):
                usable.append(row)
            else:
                advice = "is a preference pair, which belongs in" if kind is Conversation else "is no pair, so not for"
                dropped.append(row.problem("wrong_kind", f"the row {advice} data.preferences"))
        if source.rows and source.rows < len(usable):
            usable = random.Random(f"{config.seed} sample").sample(usable, source.rows)
        rows += usable
    return rows


def _demo_rows(count: int, split: Split, seed: int) -> list[Row[Conversation]]:
    made = demo_conversations(count, split, seed)
    return [Row(f"{DEMO}-{split}", number, conversation) for number, conversation in enumerate(made, 1)]


def _divide(corpus: Corpus, config: Config) -> None:
    data, total = config.data, len(corpus.train)

    def without_relatives(rows: list[Row[Any]], others: list[Row[Conversation]]) -> list[Row[Any]]:
        apart, related = apart_from(rows, others)
        message = "a held-out row is a duplicate of this one, or is in its group"
        corpus.dropped += [row.problem("overlap", message) for row in related]
        return apart

    def held_out(split: Split, size: float) -> list[Row[Conversation]]:
        count = size if isinstance(size, int) else round(size * total)
        if [source.path for source in data.train] == [DEMO]:
            return _demo_rows(count, split, config.seed)
        if count >= len(corpus.train) > 0 and isinstance(size, int):
            raise FctrainError(f"data.{split}_size={size} leaves none of the {total} rows to train on.")
        corpus.train, held = hold_out(corpus.train, count, f"{config.seed} {split}")
        return held

    corpus.validation = without_relatives(corpus.validation, corpus.test)
    corpus.train = without_relatives(corpus.train, corpus.validation + corpus.test)
    if not data.test:
        corpus.test = held_out("test", data.test_size)
    if not data.validation:
        corpus.validation = held_out("validation", data.validation_size)
    corpus.preferences = without_relatives(corpus.preferences, corpus.validation + corpus.test)

    # A row has at least one prompt, so the rounds cannot use more rows than this.
    mining = config.dpo.mining
    count = min(round(mining.share * len(corpus.train)), config.dpo.rounds * mining.max_prompts)
    corpus.train, corpus.mining = hold_out(corpus.train, count, f"{config.seed} mining")


def describe(corpus: Corpus) -> None:
    log.info("Rows: %s.", ", ".join(f"{len(rows)} {name}" for name, rows in corpus.parts().items() if rows) or "none")
    if corpus.dropped:
        counts = Counter(problem.code for problem in corpus.dropped).most_common()
        log.warning("Left out, and listed in dropped.jsonl: %s.", ", ".join(f"{n} {code}" for code, n in counts))
