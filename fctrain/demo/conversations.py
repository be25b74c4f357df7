"""The data source named `demo`: conversations with the demo tools, generated from `conversations.yaml`."""

import random
from itertools import islice
from pathlib import Path

from fctrain.chat.conversation import Conversation
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.synth.generator import PhrasebookGenerator
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.phrasebook import load_phrasebook
from fctrain.synth.slots import Split
from fctrain.tools.toolbox import specs_of

DEMO_PHRASEBOOK = Path(__file__).with_suffix(".yaml")


def demo_conversations(count: int, split: Split, seed: int, *, parallel: bool = True) -> list[Conversation]:
    """Generates `count` conversations with the demo tools for one split. `parallel=False` leaves out parallel calls.

    A run checks a hash of its data before it resumes, so the rows for a given seed must never change.
    """
    tools = specs_of(DEMO_TOOLBOX)
    book = load_phrasebook(DEMO_PHRASEBOOK, tools)
    generator = PhrasebookGenerator(book, tools, random.Random(f"{seed} {split}"), split=split, toolbox=DEMO_TOOLBOX)
    kinds = [kind for kind in ConversationKind if parallel or kind != ConversationKind.PARALLEL]
    return [generator.generate(scenario) for scenario in islice(generator.scenarios(kinds), count)]
