"""Loads a run's data, and divides it into the train, mining, validation and test splits without leaks between them."""

import gc
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fctrain.augment.before_training import augment_held_out, distractor_candidates, split_requests
from fctrain.chat.conversation import Conversation, Preference, ToolSpec
from fctrain.chat.wire import row_json
from fctrain.config.settings import Config
from fctrain.console import log, tracked
from fctrain.data.decontamination import overlap_of, questions_in
from fctrain.data.rows import Problem, Row
from fctrain.data.sources import MemoryRows
from fctrain.data.sources.tools import load_tools
from fctrain.data.splits import Splitter, hold_out_tools, repeat_by_weight, split_off_related
from fctrain.demo.conversations import DEMO_SOURCES
from fctrain.errors import FctrainError
from fctrain.rollout.environment import Environment
from fctrain.synth.slots import Split
from fctrain.training.dialect import dialect_of
from fctrain.training.sources import SourceReader, ToolLoader, demo_rows
from fctrain.training.tasks import TaskSplits, load_task_splits

PROBLEMS_SHOWN = 10
_NEVER = 2**31 - 1  # as a threshold of the garbage collector


@dataclass
class Corpus:
    """All of a run's data: the rows of each split, and a problem for each row that was dropped."""

    train: list[Row[Conversation]] = field(default_factory=list)
    mining: list[Row[Conversation]] = field(default_factory=list)  # Training rows that are kept from SFT, for DPO.
    validation: list[Row[Conversation]] = field(default_factory=list)
    test: list[Row[Conversation]] = field(default_factory=list)
    preferences: list[Row[Preference]] = field(default_factory=list)
    dropped: list[Problem] = field(default_factory=list)
    held_out_tools: set[str] = field(default_factory=set)
    distractors: list[ToolSpec] = field(default_factory=list)  # The tools that augmentation may add to a tool list.
    # The tools of each file or module that the settings name, under the name that the settings give it.
    tools_by_source: dict[str, tuple[ToolSpec, ...]] = field(default_factory=dict)
    tasks: TaskSplits | None = None  # With an environment, the held-out and mining rows are these tasks' solutions.

    def parts(self) -> dict[str, list[Row[Any]]]:
        """The rows of each split, by its name."""
        return {name: getattr(self, name) for name in ("train", "mining", "validation", "test", "preferences")}

    def fingerprints(self) -> dict[str, str]:
        """Returns a SHA-256 of each split's rows, by which a resumed run checks that its data has not changed.

        Moving or reformatting a file does not change them.
        """
        digests = {name: hashlib.sha256() for name in self.parts()}
        for name, rows in self.parts().items():
            for row in tracked(f"Hashing the {name} rows", rows):
                digests[name].update(row_json(row.item).encode())
        digests["distractor"] = hashlib.sha256("".join(tool.definition_json for tool in self.distractors).encode())
        if self.tasks:
            tasks = [solved.checked.task for split in self.tasks.by_split.values() for solved in split]
            digests["task"] = hashlib.sha256(repr([(task.setup_json, task.turns) for task in tasks]).encode())
        return {f"data ({name} rows)": digest.hexdigest() for name, digest in digests.items()}


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """Keeps the garbage collector from walking all the rows again and again while they are being loaded.

    Young objects are still collected, so the reference cycles that a bad row's exception leaves do not pile up.
    """
    young, middle, old = gc.get_threshold()
    if old == _NEVER:  # Another thread is loading too, and will restore the setting.
        yield
        return
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


@_without_full_collections()
def load_corpus(
    config: Config,
    load_tools: ToolLoader = load_tools,
    in_memory: Mapping[str, MemoryRows] | None = None,
    environment: Environment | None = None,
) -> Corpus:
    """Reads, checks, splits and weights a run's rows. The same settings and files always give the same corpus.

    `load_tools` turns the name of a tools file or module into its tools. To read a run's data without importing its
    Python, pass a function that looks the name up in a stored `Corpus.tools_by_source`. `in_memory` has the rows to
    use in place of the files at some paths. `environment` is the one that the config names, already loaded.
    """
    data = config.data
    if not data.train and not data.preferences and not environment:
        raise FctrainError("There is no data. Set data.train=FILE, or try recipe=quickstart.")
    reader = SourceReader(config, load_tools, in_memory or {})
    corpus = Corpus(
        train=reader.read(data.train, Conversation, "train"),
        validation=reader.read(data.validation, Conversation, "validation"),
        test=reader.read(data.test, Conversation, "test"),
        preferences=reader.read(data.preferences, Preference, "train"),
        dropped=reader.problems,
    )
    if environment:
        corpus.tasks = load_task_splits(environment, config, in_memory or {})
        corpus.dropped += corpus.tasks.faulty
    if corpus.dropped and data.on_error == "stop":
        lines = [str(problem) for problem in corpus.dropped[:PROBLEMS_SHOWN]]
        if len(corpus.dropped) > PROBLEMS_SHOWN:
            lines.append(f"… and {len(corpus.dropped) - PROBLEMS_SHOWN} more.")
        raise FctrainError("\n".join([*lines, "Fix these rows, or set data.on_error=drop."]))
    if (
        data.group_key
        and not environment
        and not any(row.group is not None for rows in corpus.parts().values() for row in rows)
    ):
        raise FctrainError(f"No row has a value under data.group_key={data.group_key}.")
    _drop_benchmark_questions(corpus, data.exclude)
    if not corpus.tasks:
        _make_splits(corpus, config)
    _augment(corpus, config)
    if corpus.tasks:
        _add_tasks(corpus, corpus.tasks)
    corpus.train, corpus.preferences = repeat_by_weight(corpus.train), repeat_by_weight(corpus.preferences)
    candidates = distractor_candidates(config.augment, [row.item for row in corpus.train], reader.tools)
    corpus.distractors = [tool for tool in candidates if tool.name not in corpus.held_out_tools]
    corpus.tools_by_source = reader.tools_by_source
    return corpus


def _drop_benchmark_questions(corpus: Corpus, sources: tuple[str, ...]) -> None:
    """Drops the rows that contain a question from the benchmark files in `data.exclude`. Test rows are kept."""
    questions = questions_in(sources)
    for name in ("train", "validation", "preferences"):
        checked = [(row, overlap_of(row, questions)) for row in corpus.parts()[name]]
        corpus.dropped += [problem for _, problem in checked if problem]
        setattr(corpus, name, [row for row, problem in checked if not problem])


def _make_splits(corpus: Corpus, config: Config) -> None:
    """Moves rows from the training split to the mining split, and to validation and test unless files supply those.

    A training row or pair that duplicates a held-out row, or is in its group, is dropped.
    """
    data, total = config.data, len(corpus.train)

    def without_related(rows: list[Row[Any]], held_out: list[Row[Conversation]]) -> list[Row[Any]]:
        unrelated, related = split_off_related(rows, held_out)
        message = "a held-out row is a duplicate of this one, or is in its group"
        corpus.dropped += [row.problem("overlap", message) for row in related]
        return unrelated

    corpus.validation = without_related(corpus.validation, corpus.test)
    train = Splitter(without_related(corpus.train, corpus.validation + corpus.test))

    def take_from_train(split: Split, size: float) -> list[Row[Conversation]]:
        nonlocal train
        count = size if isinstance(size, int) else round(size * total)
        if len(data.train) == 1 and data.train[0].path in DEMO_SOURCES and data.hold_out == "rows":
            return demo_rows(data.train[0].path, count, split, config)
        if count >= len(train.rows) > 0 and isinstance(size, int):
            raise FctrainError(f"data.{split}_size={size} leaves none of the {total} rows to train on.")
        if data.hold_out == "rows":
            return train.hold_out(count, f"{config.seed} {split}")
        kept, taken, names = hold_out_tools(train.rows, count, f"{config.seed} {split}")
        train = Splitter(kept)  # Their tool lists have changed, and so has which of them are duplicates.
        corpus.held_out_tools |= names
        return taken

    if not data.test:
        corpus.test = take_from_train("test", data.test_size)
    if not data.validation:
        corpus.validation = take_from_train("validation", data.validation_size)
    pairs = without_related(corpus.preferences, corpus.validation + corpus.test)
    corpus.preferences = []
    for row in pairs:
        if unseen := corpus.held_out_tools & {tool.name for tool in row.item.prompt.tools}:
            corpus.dropped.append(row.problem("overlap", f"the pair offers {min(unseen)}, a tool that is held out"))
        else:
            corpus.preferences.append(row)

    # Each row gives at least one prompt, so the DPO rounds cannot use more rows than they use prompts.
    mining = config.dpo.mining
    count = min(round(mining.share * len(train.rows)), config.dpo.rounds * mining.max_prompts)
    corpus.mining = train.hold_out(count, f"{config.seed} mining")
    corpus.train = train.rows


def _add_tasks(corpus: Corpus, tasks: TaskSplits) -> None:
    """Adds the tasks' solutions to each split, and drops the rows and pairs that ask what a held-out task asks."""
    held_out = [task.row for split in ("validation", "test") for task in tasks.by_split[split]]
    corpus.train, related_rows = split_off_related(corpus.train, held_out)
    corpus.preferences, related_pairs = split_off_related(corpus.preferences, held_out)
    related: list[Row[Any]] = [*related_rows, *related_pairs]
    corpus.dropped += [row.problem("overlap", "a held-out task has the same requests") for row in related]
    corpus.dropped += tasks.left_out
    for name, solved in tasks.by_split.items():
        corpus.parts()[name].extend(task.row for task in solved)


def _augment(corpus: Corpus, config: Config) -> None:
    """Applies augment.split_requests to the training rows, and augment.held_out to the other splits."""
    if config.augment.split_requests:
        corpus.train, problems = split_requests(corpus.train)
        corpus.dropped += problems
    if not config.augment.held_out:
        return
    parallel_calls = dialect_of(config).parallel_calls
    for name in ("mining", "validation", "test"):
        rows = corpus.parts()[name]
        if config.augment.held_out == "split":
            rows, problems = split_requests(rows)
            corpus.dropped += problems
        setattr(corpus, name, augment_held_out(rows, name, seed=config.seed, parallel_calls=parallel_calls))


def describe(corpus: Corpus, *, listed: bool = True) -> None:
    """Logs the size of each split and the counts of dropped rows. With `listed`, it points to dropped.jsonl."""
    log.info("Rows: %s.", ", ".join(f"{len(rows)} {name}" for name, rows in corpus.parts().items() if rows) or "none")
    if corpus.held_out_tools:
        log.info("Tools that training does not see: %d.", len(corpus.held_out_tools))
    if corpus.dropped:
        counts = Counter(problem.code for problem in corpus.dropped).most_common()
        where = ", and listed in dropped.jsonl" if listed else ""
        log.warning("Left out%s: %s.", where, ", ".join(f"{count} {code}" for code, count in counts))
