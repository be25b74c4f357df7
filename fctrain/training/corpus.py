"""A run's data: read, checked, and divided so that what is held out has no relative in training."""

import hashlib
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from fctrain.augment.extra_requests import held_out_drills, split_requests
from fctrain.chat import strict_json
from fctrain.chat.conversation import Conversation, Preference, ToolSpec, prompt_of
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.wire import row_dict
from fctrain.config.settings import Config, Source
from fctrain.console import log
from fctrain.data.decontamination import overlap_of, questions_in
from fctrain.data.rows import Problem, ReadOptions, Row, read_rows
from fctrain.data.sources.tools import load_tools
from fctrain.data.splits import hold_out, hold_out_tools, repeat_by_weight, split_off_related
from fctrain.demo.conversations import demo_conversations
from fctrain.errors import FctrainError
from fctrain.synth.slots import Split
from fctrain.tools.schema import schema_error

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
    held_out_tools: set[str] = field(default_factory=set)
    distractors: list[ToolSpec] = field(default_factory=list)

    def parts(self) -> dict[str, list[Row[Any]]]:
        return {name: getattr(self, name) for name in ("train", "mining", "validation", "test", "preferences")}

    def fingerprints(self) -> dict[str, str]:
        """A hash of each part's content. Moving or reformatting a file does not change it."""
        digests = {name: hashlib.sha256() for name in self.parts()}
        for name, rows in self.parts().items():
            for row in rows:
                digests[name].update(strict_json.dumps(row_dict(row.item)).encode())
        digests["distractor"] = hashlib.sha256("".join(tool.definition_json for tool in self.distractors).encode())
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
    _leave_out_benchmarks(corpus, data.exclude)
    _divide(corpus, config)
    _add_drills(corpus, config)
    corpus.train, corpus.preferences = repeat_by_weight(corpus.train), repeat_by_weight(corpus.preferences)
    if config.augment.distractors or config.augment.remove_tools:
        corpus.distractors = _distractors(corpus, config)
    return corpus


def _leave_out_benchmarks(corpus: Corpus, sources: tuple[str, ...]) -> None:
    questions = questions_in(sources)
    for name in ("train", "validation", "preferences"):
        found = [(row, overlap_of(row, questions)) for row in corpus.parts()[name]]
        corpus.dropped += [problem for _, problem in found if problem]
        setattr(corpus, name, [row for row, problem in found if not problem])


def _add_drills(corpus: Corpus, config: Config) -> None:
    drills, parallel = config.augment, DIALECTS[config.model.dialect].parallel_calls

    def split(rows: list[Row[Conversation]], wanted: bool) -> list[Row[Conversation]]:
        rows, unclear = split_requests(rows) if wanted else (rows, [])
        corpus.dropped += unclear
        return rows

    corpus.train = split(corpus.train, drills.split_requests)
    if drills.held_out:
        corpus.mining, corpus.validation, corpus.test = (
            held_out_drills(split(corpus.parts()[name], drills.held_out == "split"), name, config.seed, parallel)
            for name in ("mining", "validation", "test")
        )


def _distractors(corpus: Corpus, config: Config) -> list[ToolSpec]:
    named = config.augment.distractor_tools
    tools = load_tools(named) if named else dict.fromkeys(tool for row in corpus.train for tool in row.item.tools)
    if named and (fault := next(filter(None, map(schema_error, tools)), None)):
        raise FctrainError(f"{named}: {fault}.")
    if config.augment.distractors and not named and len({row.item.tools for row in corpus.train}) == 1:
        log.warning("All rows have the same tools, so augment.distractors needs augment.distractor_tools.")
    return [tool for tool in tools if tool.name not in corpus.held_out_tools]


def _read(
    sources: tuple[Source, ...], kind: type[Item], split: Split, config: Config, dropped: list[Problem]
) -> list[Row[Item]]:
    data, dialect = config.data, DIALECTS[config.model.dialect]
    rows: list[Row[Item]] = []
    for source in sources:
        if split != "train" and source.weight != 1:
            raise FctrainError(f"{source.path} is in data.{split}, where a weight means nothing. Use `rows`.")
        found: Any
        if source.path == DEMO:
            found = _demo_rows(source.rows or DEMO_ROWS, split, config)
        else:
            tools = load_tools(named) if (named := source.tools or data.tools) else ()
            reading = ReadOptions(
                source.split, tools, source.fields, source.where, data.group_key, data.reasoning == "text", data.repair
            )
            found = read_rows(source.path, reading, dialect)
        usable = []
        for row in found:
            if isinstance(row, Problem):
                dropped.append(row)
            elif isinstance(row.item, kind):
                usable.append(replace(row, weight=source.weight))
            else:
                advice = "is a preference pair, which belongs in" if kind is Conversation else "is no pair, so not for"
                dropped.append(row.problem("wrong_kind", f"the row {advice} data.preferences"))
        if source.with_tools:
            total, usable = len(usable), [row for row in usable if prompt_of(row.item).tools]
            log.info("%s: %d of %d rows offer tools; the others are passed over.", source.path, len(usable), total)
        if source.rows and source.rows < len(usable):
            usable = random.Random(f"{config.seed} sample").sample(usable, source.rows)
        rows += usable
    return rows


def _demo_rows(count: int, split: Split, config: Config) -> list[Row[Conversation]]:
    made = demo_conversations(count, split, config.seed, parallel=DIALECTS[config.model.dialect].parallel_calls)
    return [Row(f"{DEMO}-{split}", number, conversation) for number, conversation in enumerate(made, 1)]


def _divide(corpus: Corpus, config: Config) -> None:
    data, total = config.data, len(corpus.train)

    def without_relatives(rows: list[Row[Any]], others: list[Row[Conversation]]) -> list[Row[Any]]:
        apart, related = split_off_related(rows, others)
        message = "a held-out row is a duplicate of this one, or is in its group"
        corpus.dropped += [row.problem("overlap", message) for row in related]
        return apart

    def held_out(split: Split, size: float) -> list[Row[Conversation]]:
        count = size if isinstance(size, int) else round(size * total)
        if [source.path for source in data.train] == [DEMO] and data.hold_out == "rows":
            return _demo_rows(count, split, config)
        if count >= len(corpus.train) > 0 and isinstance(size, int):
            raise FctrainError(f"data.{split}_size={size} leaves none of the {total} rows to train on.")
        if data.hold_out == "rows":
            corpus.train, held = hold_out(corpus.train, count, f"{config.seed} {split}")
            return held
        corpus.train, held, names = hold_out_tools(corpus.train, count, f"{config.seed} {split}")
        corpus.held_out_tools |= names
        return held

    corpus.validation = without_relatives(corpus.validation, corpus.test)
    corpus.train = without_relatives(corpus.train, corpus.validation + corpus.test)
    if not data.test:
        corpus.test = held_out("test", data.test_size)
    if not data.validation:
        corpus.validation = held_out("validation", data.validation_size)
    corpus.preferences = without_relatives(corpus.preferences, corpus.validation + corpus.test)
    pairs, corpus.preferences = corpus.preferences, []
    for row in pairs:
        if unseen := corpus.held_out_tools & {tool.name for tool in row.item.prompt.tools}:
            corpus.dropped.append(row.problem("overlap", f"the pair offers {min(unseen)}, a tool that is held out"))
        else:
            corpus.preferences.append(row)

    # A row has at least one prompt, so the rounds cannot use more rows than this.
    mining = config.dpo.mining
    count = min(round(mining.share * len(corpus.train)), config.dpo.rounds * mining.max_prompts)
    corpus.train, corpus.mining = hold_out(corpus.train, count, f"{config.seed} mining")


def describe(corpus: Corpus, *, listed: bool = True) -> None:
    log.info("Rows: %s.", ", ".join(f"{len(rows)} {name}" for name, rows in corpus.parts().items() if rows) or "none")
    if corpus.held_out_tools:
        log.info("Tools that training does not see: %d.", len(corpus.held_out_tools))
    if thinking := sum(any(turn.reasoning for _, turn in row.item.trained_turns()) for row in corpus.train):
        log.warning("%d rows have reasoning text, which is not trained. data.reasoning=text trains it.", thinking)
    if corpus.dropped:
        counts = Counter(problem.code for problem in corpus.dropped).most_common()
        where = ", and listed in dropped.jsonl" if listed else ""
        log.warning("Left out%s: %s.", where, ", ".join(f"{n} {code}" for code, n in counts))
