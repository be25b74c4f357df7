"""Splits a model's reasoning off the text of its turn.

This comes before any search for calls, because a model may draft a call while it thinks.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

THINK_TAGS = ("<think>", "</think>")
UNFINISHED_REASONING = "the reasoning never ends, so no answer follows it"
_LONGEST_PREFILL = 80  # characters


class SplitText(NamedTuple):
    reasoning: str
    answer: str  # all that follows the reasoning: the reply's words, and its calls
    finished: bool = True  # false if the reasoning was opened and never closed, which leaves no answer


def split_reasoning(text: str, tags: tuple[str, str] = THINK_TAGS) -> SplitText:
    """Splits text into its reasoning and its answer. Text without reasoning is returned as the answer, unchanged.

    The reasoning is a `<think>` block that opens the text. It may also be the text before a lone `</think>`, because
    many chat templates write the opening tag in the prompt. A block that follows other text is part of the answer.
    """
    opening, closing = tags
    before, closed, after = text.partition(closing)
    opened = before.lstrip().startswith(opening)
    if not opened and (not closed or opening in before):
        return SplitText("", text)
    return SplitText(before.lstrip().removeprefix(opening).strip(), after.lstrip(), bool(closed))


@dataclass(frozen=True, slots=True)
class ReasoningFormat:
    """How a family of models writes its reasoning, in a block at the start of its turn."""

    tags: tuple[str, str]
    block: str  # a format string for the block, used if the chat template does not write one itself
    empty_block: str  # the block of a turn that skips reasoning
    lone_closing: bool = False  # whether the closing tag ends a block even without an opening tag before it
    always: bool = False  # whether the model reasons in every turn, with no option to turn that off

    def split(self, text: str) -> SplitText:
        if self.lone_closing or text.lstrip().startswith(self.tags[0]):
            return split_reasoning(text, self.tags)
        return SplitText("", text)

    def prefill(self, prompt: str) -> str:
        """Returns the part of the block that a generation prompt ends with: its opening, an empty block, or ""."""
        opening, closing = map(re.escape, self.tags)
        pattern = rf"{opening}\s*({closing}\s*)?\Z" + (rf"|{closing}\s*\Z" if self.lone_closing else "")
        found = re.search(pattern, prompt[-_LONGEST_PREFILL:])
        return found[0] if found else ""

    def left_open(self, prompt: str) -> str:
        """Returns the opening tag, with the whitespace after it, if the prompt ends inside the block, or else ""."""
        prefill = self.prefill(prompt)
        return "" if self.tags[1] in prefill else prefill


THINK = ReasoningFormat(THINK_TAGS, "<think>\n{}\n</think>\n", "<think>\n\n</think>\n", lone_closing=True)
