"""Detects whether a text is Chinese or English, and holds the stock phrases that augmentation writes in each."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Language = Literal["en", "zh"]

_HAN = re.compile(r"[\u4e00-\u9fff]+")
_WORD = re.compile(r"[A-Za-z]+")


@dataclass(frozen=True)
class Sentences:
    """The stock phrases of one language, from which refusals and augmented requests are built."""

    refusals: tuple[str, ...]
    joiners: tuple[str, ...]  # between two requests in one message
    space: str  # between two sentences
    comma: str  # between the items of a list
    conjunction: str  # before its last item
    respectively: str
    follow_ups: tuple[str, ...]  # requests for the same thing again, with another value
    apologies: tuple[str, ...]  # replies after a tool's permanent failure
    thought: str  # the reasoning before a call to {tools}


SENTENCES: dict[Language, Sentences] = {
    "en": Sentences(
        refusals=(
            "Sorry, none of my tools can do that.",
            "I don't have a tool for that, so I can't help with it.",
            "That is outside what my tools can do.",
        ),
        joiners=(" ", " Also: ", " And one more thing: "),
        space=" ",
        comma=", ",
        conjunction=" and ",
        respectively=" respectively",
        follow_ups=("Do the same for {}.", "Also for {}.", "What about {}?", "Then try it with {}."),
        apologies=(
            "Sorry, the service is unavailable, so I could not do that. Please try again later.",
            "That did not work: the service is unavailable at the moment.",
        ),
        thought="This needs {tools}.",
    ),
    "zh": Sentences(
        refusals=(
            "抱歉，我现有的工具做不到这件事。",
            "我没有合适的工具，帮不了这个忙。",
            "这超出了我的工具能处理的范围。",
        ),
        joiners=("", "另外，", "还有，"),
        space="",
        comma="、",
        conjunction="和",
        respectively="（一一对应）",
        follow_ups=("{}也一样。", "再换成{}。", "那{}呢？"),
        apologies=("抱歉，服务暂时不可用，这件事没有办成，请稍后再试。", "操作没有成功：服务目前不可用。"),
        thought="这需要调用 {tools}。",
    ),
}


def language_of(text: str) -> Language:
    """Guesses whether a text is "zh" or "en", by comparing its numbers of Chinese characters and of English words.

    A few names in the other language do not change the result.
    """
    return "en" if text.isascii() else _language_by_count(text)


@lru_cache(maxsize=4096)
def _language_by_count(text: str) -> Language:
    characters, words = sum(map(len, _HAN.findall(text))), len(_WORD.findall(text))
    threshold = words / 2 if characters >= 4 else words
    return "zh" if characters > threshold else "en"


def joined(first: str, joiner: str, second: str) -> str:
    """Joins two user requests into one message, with a `joiner` such as " Also: " between them.

    The first gets a full stop if it has no closing punctuation.
    """
    first = first.rstrip()
    if not first.endswith(tuple(".?!。？！")):
        first += "。" if language_of(first) == "zh" else "."
    return first + joiner + second
