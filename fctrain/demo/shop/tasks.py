"""Generates the shop's tasks. A task depends only on the split and on `rng`.

Each split has its own phrases, values and combinations of requests, so a model cannot pass a held-out task by recall.
"""

import random
from typing import Any

from fctrain.demo.shop.dialogue import Dialogue
from fctrain.demo.shop.wording import SPLITS, load_wording, split_of
from fctrain.errors import FctrainError

# How often each is drawn. An intent's position decides which splits its combinations belong to.
LANGUAGES = {"en": 3, "zh": 1}
REQUEST_COUNTS = {1: 40, 2: 36, 3: 17, 4: 7}
INTENTS = {
    "status": 13,
    "cancel": 13,
    "cancel_if": 9,
    "price": 7,
    "return": 12,
    "address": 12,
    "tracking": 6,
    "stock": 6,
    "total": 4,
    "arrival": 6,
    "off_topic": 6,
    "thanks": 10,
}
_POSITIONS = {intent: position for position, intent in enumerate(INTENTS)}


def generate_task(split: str, rng: random.Random) -> dict[str, Any]:
    """Returns one task, without an id. `language`, `requests` and `intents` are there to break scores down by."""
    if split not in SPLITS:
        raise FctrainError(f"The shop has no split named {split!r}. Choose one of {', '.join(SPLITS)}.")
    [language] = rng.choices(list(LANGUAGES), list(LANGUAGES.values()))
    intents = _draw_intents(split, rng)
    dialogue = Dialogue(load_wording(language, split), rng)
    for intent in intents:
        dialogue.add_request(intent)
    return {
        "setup": dialogue.setup(),
        "goal": dialogue.goal(),
        "language": language,
        "requests": len(intents),
        "intents": "+".join(intents),
        "turns": dialogue.turns,
    }


def _draw_intents(split: str, rng: random.Random) -> list[str]:
    """Draws a task's requests. Every split has each intent alone, but a combination belongs to only one split.

    The sum of the intents' positions names that split. It ignores their order, and spreads each intent over all three.
    """
    [count] = rng.choices(list(REQUEST_COUNTS), list(REQUEST_COUNTS.values()))
    while True:
        intents = rng.choices(list(INTENTS), list(INTENTS.values()), k=count)
        if intents[0] == "thanks" or "thanks" in intents[:-1]:
            continue
        if count == 1 or split_of(sum(_POSITIONS[intent] for intent in intents)) == split:
            return intents
