"""Conversations with the demo toolbox: the data source named `demo`."""

import random
from itertools import islice
from pathlib import Path

from fctrain.chat.conversation import Conversation
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.offline import Author
from fctrain.synth.phrasebook import load_phrasebook
from fctrain.synth.slots import Split
from fctrain.tools.toolbox import specs_of

DEMO_PHRASEBOOK = Path(__file__).with_suffix(".yaml")


def demo_conversations(count: int, split: Split, seed: int, *, parallel: bool = True) -> list[Conversation]:
    tools = specs_of(DEMO_TOOLBOX)
    author = Author(
        load_phrasebook(DEMO_PHRASEBOOK, tools), tools, random.Random(f"{seed} {split}"), split, DEMO_TOOLBOX
    )
    plots = author.plots([kind for kind in ConversationKind if parallel or kind != ConversationKind.PARALLEL])
    return [author.write(plot) for plot in islice(plots, count)]
