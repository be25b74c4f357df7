"""Splits a model's reasoning off the text of its turn.

This comes before any search for calls, because a model may draft a call while it thinks.
"""

from typing import NamedTuple

THINK_TAGS = ("<think>", "</think>")
UNFINISHED_REASONING = "the reasoning never ends, so no answer follows it"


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
