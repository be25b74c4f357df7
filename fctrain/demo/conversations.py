"""The data sources named `demo` and `demo:2`: conversations with the demo tools, generated from phrasebooks."""

import random
from functools import cache
from itertools import islice
from pathlib import Path

from fctrain.chat.conversation import Conversation
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.files import read_yaml
from fctrain.synth.generator import PhrasebookGenerator
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.phrasebook import Phrasebook, load_phrasebook
from fctrain.synth.slots import Split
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
    rng = random.Random(f"{seed} {split}")
    return PhrasebookGenerator(_phrasebook(source), specs_of(DEMO_TOOLBOX), rng, split=split, toolbox=DEMO_TOOLBOX)


@cache
def _phrasebook(source: str) -> Phrasebook:
    if source == "demo":
        return load_phrasebook(DEMO_PHRASEBOOK, specs_of(DEMO_TOOLBOX))
    first, changes = read_yaml(DEMO_PHRASEBOOK), read_yaml(DEMO_PHRASEBOOK.with_stem("conversations_2"))
    requests = first["requests"]
    for name, request in changes["requests"].items():
        is_new = name not in requests
        requests[name] = request if is_new else requests[name] | {"say": requests[name]["say"] + request["say"]}
    book = changes | {"requests": requests, "values": first["values"] | changes["values"]}
    return load_phrasebook(book, specs_of(DEMO_TOOLBOX))
