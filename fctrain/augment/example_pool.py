"""An index of the training rows' requests and argument values, from which augmentation builds extra requests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from fctrain.augment.examples import CallExample, examples_in
from fctrain.augment.rewrites import KnownValues, known_values
from fctrain.chat.conversation import Conversation
from fctrain.console import tracked
from fctrain.tools.similarity import content_words


@dataclass(frozen=True)
class ExamplePool:
    """The distinct pairs of a request and its tool call in a set of rows, which augmentation draws on for new rows.

    It also indexes them by the words of their requests, and collects the argument values that they use.
    """

    examples: list[CallExample]
    by_word: dict[str, list[CallExample]]  # The examples whose request has that word.
    values: KnownValues

    @classmethod
    def from_rows(cls, rows: Sequence[Conversation]) -> Self:
        examples = list(
            dict.fromkeys(example for row in tracked("Finding call examples", rows) for example in examples_in(row))
        )
        by_word = defaultdict(list)
        for example in tracked("Indexing their words", examples):
            for word in content_words(example.request):
                by_word[word].append(example)
        return cls(examples, dict(by_word), known_values(tracked("Collecting their values", examples)))
