"""Reads the conversations whose prompts `fctrain review` samples replies to.

The run may be someone else's, so no Python file or MCP server that its settings name is run.
"""

import random
from collections.abc import Sequence
from typing import Any

from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.console import log
from fctrain.data.rows import Problem, ReadOptions, Row, read_rows
from fctrain.data.sources.tools import load_tools, runs_code
from fctrain.errors import FctrainError
from fctrain.models.local.dialects import choose_dialect
from fctrain.runs.run import Run
from fctrain.runs.tools import read_loaded_tools
from fctrain.training.corpus import Corpus, load_corpus
from fctrain.training.earlier_data import RunData, as_first_read

PROBLEMS_SHOWN = 5
_DISTRACTORS_FINGERPRINT = "data (distractor rows)"


def training_rows(run: Run, seed: int, named_tools: tuple[ToolSpec, ...]) -> list[Row[Conversation]]:
    """Returns the conversations that a run trained on, shuffled, as a source of prompts to sample replies to.

    The rows that were kept back from SFT for mining come first, because the model's replies to them vary more.
    `named_tools` are from --tools, and are needed only for an older run that saved no copy of its Python tools.
    """
    corpus = _reload_corpus(run, named_tools)
    return [*_shuffled(corpus.mining, seed), *_shuffled(corpus.train, seed)]


def rows_from_files(run: Run, sources: Sequence[str], reading: ReadOptions, seed: int) -> list[Row[Conversation]]:
    """Returns the conversations of `--data` in a random order, and warns of the rows that cannot be used."""
    # The run may have named its model by a path from another folder. Its own folder has the tokenizer and template.
    config = run.record.config
    model = config.model.model_copy(update={"name": str(run.folder.final)})
    dialect = choose_dialect(model, reasoning=config.data.reasoning)
    rows: list[Any] = []
    problems = []
    for source in sources:
        for row in read_rows(source, reading, dialect):
            if isinstance(row, Problem):
                problems.append(row)
            elif isinstance(row.item, Conversation):
                rows.append(row)
            else:
                problems.append(row.problem("wrong_kind", "the row is a preference pair, not a conversation"))
    if problems:
        shown = "".join(f"\n  {problem}" for problem in problems[:PROBLEMS_SHOWN])
        log.warning("%d row(s) are left out, such as:%s", len(problems), shown)
    return _shuffled(rows, seed)


def _shuffled(rows: Sequence[Row[Conversation]], seed: int) -> list[Row[Conversation]]:
    return random.Random(f"{seed} review").sample(rows, len(rows))


def _reload_corpus(run: Run, named_tools: tuple[ToolSpec, ...]) -> Corpus:
    """Reads a finished run's data files again, and returns the same train and held-out splits that the run made.

    Tools that came from Python are taken from the run's loaded_tools.json. For an older run that has no such copy,
    `named_tools`, which the user gave with --tools, take their place.
    """
    if run.record.config.environment.name:
        advice = "Write its tasks as conversations with `fctrain data synth --env`, and name them with --data"
        raise FctrainError(f"{run.path} trained in an environment, whose code a review does not run. {advice}.")
    stored = read_loaded_tools(run.folder)

    def load_without_running(name: str) -> tuple[ToolSpec, ...]:
        if name in stored:
            return stored[name]
        if not runs_code(name):
            return load_tools(name)
        if not named_tools:
            raise FctrainError(f"its tools come from running code, in {name}. If you trust that, add --tools {name}.")
        return named_tools

    # Distractor tools affect only the training steps, and not the rows or the splits, so a review does not load them.
    config = run.record.config
    augment = config.augment.model_copy(update={"distractors": 0, "distractor_tools": None})

    def load() -> RunData:
        return RunData(load_corpus(config.model_copy(update={"augment": augment}), load_without_running))

    def is_recorded(corpus: Corpus) -> bool:
        fingerprints = corpus.fingerprints()
        del fingerprints[_DISTRACTORS_FINGERPRINT]
        return fingerprints.items() <= run.record.fingerprints.items()

    try:
        corpus = (as_first_read(load, is_recorded, run.record) or load()).corpus
    except (FctrainError, OSError) as error:
        raise FctrainError(
            f"The data of {run.path} cannot be read again: {error}\n"
            "Run this command where the run was trained, or name conversations with --data."
        ) from error
    if not is_recorded(corpus):
        log.warning("The data has changed since %s was trained, so other rows may be held out.", run.path)
    return corpus
