"""Conversations with the demo toolbox: the data source named `demo`."""

from itertools import islice
from pathlib import Path

from fctrain.chat.conversation import Conversation
from fctrain.files import read_yaml
from fctrain.synth.phrasebook import Phrasebook, Split, conversations
from fctrain.tools.demo import DEMO_TOOLBOX

DEMO_PHRASEBOOK = Path(__file__).with_suffix(".yaml")


def demo_conversations(count: int, split: Split, seed: int) -> list[Conversation]:
    book = Phrasebook.model_validate(read_yaml(DEMO_PHRASEBOOK))
    return list(islice(conversations(book, DEMO_TOOLBOX, split, seed), count))
