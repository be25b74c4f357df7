"""The data sources named `demo` and `demo:2`: conversations with the demo tools, generated from phrasebooks."""

import random
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Conversation
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.files import read_yaml
from fctrain.synth.generator import PhrasebookGenerator
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.phrasebook import Phrasebook, load_phrasebook
from fctrain.synth.slots import Split, entries_for_split
from fctrain.tools.toolbox import specs_of

DEMO_PHRASEBOOK = Path(__file__).with_suffix(".yaml")
# `demo:2` adds unrelated requests within a conversation, near twins, and more requests to decline.
DEMO_SOURCES = ("demo", "demo:2")


def demo_conversations(
    count: int, split: Split, seed: int, *, parallel: bool = True, source: str = "demo"
) -> list[Conversation]:
    """Generates `count` conversations with the demo tools for one split. `parallel=False` leaves out parallel calls.

    A run checks a hash of its data before it resumes, so the rows for a given seed must never change.
    """
    generator = demo_generator(source, split, seed)
    kinds = [kind for kind in ConversationKind if parallel or kind != ConversationKind.PARALLEL]
    return [generator.generate(scenario) for scenario in islice(generator.scenarios(kinds), count)]


def demo_generator(source: str, split: Split, seed: int) -> PhrasebookGenerator:
    rng, tools = random.Random(f"{seed} {split}"), specs_of(DEMO_TOOLBOX)
    if (source, split) == ("demo:2", "train"):  # That phrasebook is split already.
        return PhrasebookGenerator(_training_phrasebook(), tools, rng, toolbox=DEMO_TOOLBOX)
    return PhrasebookGenerator(_phrasebook(source), tools, rng, split=split, toolbox=DEMO_TOOLBOX)


@cache
def _phrasebook(source: str) -> Phrasebook:
    return load_phrasebook(DEMO_PHRASEBOOK if source == "demo" else _second_book(), specs_of(DEMO_TOOLBOX))


def _second_book() -> dict[str, Any]:
    return _extended(read_yaml(DEMO_PHRASEBOOK), "conversations_2")


@cache
def _training_phrasebook() -> Phrasebook:
    """Returns the training entries of `demo:2`'s lists, followed by the entries that only training has."""
    book = _second_book()
    for name, request in book["requests"].items():
        request["say"] = entries_for_split(request["say"], "train", name)
    for name, values in book["values"].items():
        listed = range(values["low"], values["high"] + 1) if isinstance(values, dict) else values
        book["values"][name] = entries_for_split(listed, "train", name)
    return load_phrasebook(_extended(book, "conversations_2_training"), specs_of(DEMO_TOOLBOX))


def _extended(book: dict[str, Any], file_stem: str) -> dict[str, Any]:
    """Returns the phrasebook with a file's phrasings and values added at the end of its lists, and with its plots."""
    changes = read_yaml(DEMO_PHRASEBOOK.with_stem(file_stem))
    requests, values = dict(book["requests"]), dict(book["values"])
    for name, request in changes["requests"].items():
        is_new = name not in requests
        requests[name] = request if is_new else requests[name] | {"say": requests[name]["say"] + request["say"]}
    for name, added in changes["values"].items():
        values[name] = values.get(name, []) + added
    return book | changes | {"requests": requests, "values": values}
