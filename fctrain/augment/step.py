"""The entry point for augmenting the rows of one SFT step."""

import random
from collections.abc import Sequence

from fctrain.augment.example_pool import ExamplePool
from fctrain.augment.extra_requests import with_extra_requests
from fctrain.augment.tool_lists import vary_tool_lists
from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.config.settings import AugmentConfig


class StepAugmenter:
    """Augments the rows of each optimizer step of an SFT stage, by adding requests and varying the tool lists.

    Extra requests take their words and values from `stage_rows`, which are all the rows that the stage trains on.
    Tools that are added to a tool list come from `distractors`.
    """

    def __init__(
        self, settings: AugmentConfig, stage_rows: Sequence[Conversation], distractors: Sequence[ToolSpec]
    ) -> None:
        self.settings = settings
        self.distractors = distractors
        self.pool = ExamplePool.from_rows(stage_rows) if settings.adds_requests else None

    def augment(self, rows: Sequence[Conversation], rng: random.Random) -> list[Conversation]:
        """Returns the augmented form of each of one step's rows, in the same order, followed by any newly made rows."""
        if self.pool is not None:
            rows = with_extra_requests(rows, self.settings, self.pool, rng)
        return vary_tool_lists(rows, self.settings, self.distractors, rng)
