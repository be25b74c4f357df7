"""Estimates how similar two tools are from the words of their names and descriptions, in English and Chinese.

The linter uses this to find tools that a model may confuse. Augmentation uses it to pick distractors: tools that are
added to a row's list and would be wrong to call.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from fctrain.chat.conversation import CACHED_TOOLS, ToolSpec

SAME_JOB_OVERLAP = 0.5  # two tools whose words overlap this much may do the same job
CANDIDATES_PER_DISTRACTOR = 20

_READ_VERBS = "check fetch find get list look lookup obtain query read retrieve return search show"
STOP_WORDS = """
    a about all an and any api are as at based be by can current data detail do for from function given how i in info
    information is it its latest me my of on one or please provide specific specified such that the this to tool up use
    what when which with you your
"""
_FILLER = frozenset(f"{_READ_VERBS} {STOP_WORDS}".split())
_CHINESE_FILLER = re.compile(
    "查询|查看|查找|获取|搜索|读取|返回|检索|指定|给定|特定|当前|实时|根据|一个|某个|用于|信息|数据|工具|函数"
    "|[的和与或请我你在了是]"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[\u4e00-\u9fff]+")
_FIRST_SENTENCE = re.compile(r".*?(?:[.!?](?:\s|$)|[。！？；\n]|$)")


def split_words(text: str) -> list[str]:
    """Splits prose, snake_case or camelCase into lower-case words. A run of Chinese characters counts as one word."""
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(maxsize=16384)
def content_words(text: str) -> frozenset[str]:
    """Returns the words that say what a text is about, without stop words and plural endings.

    Chinese has no spaces, so each pair of adjacent characters is treated as a word.
    """
    return frozenset().union(*map(_content_of_piece, text.split()))


@lru_cache(maxsize=65536)
def _content_of_piece(piece: str) -> tuple[str, ...]:
    """Returns the content words in a piece of text without spaces. Pieces repeat far more often than whole texts do."""
    if not piece.isascii():
        piece = _CHINESE_FILLER.sub(" ", piece)
    return tuple(content for word in _WORD.findall(piece) for content in _content_of(word))


def _content_of(word: str) -> tuple[str, ...]:
    """Returns a word in lower case without a plural "s", nothing for a stop word, or Chinese as character pairs."""
    if not word.isascii():
        return tuple(word[start : start + 2] for start in range(max(1, len(word) - 1)))
    word = word.lower()
    stem = word.removesuffix("s")
    return (stem,) if word not in _FILLER and stem not in _FILLER and len(word) > 1 else ()


# Each set holds topics that users ask about in similar words, even when two tools' descriptions share no word.
RELATED_TOPICS = [
    content_words(words)
    for words in (
        "weather forecast temperature rain snow sunny humidity air aqi pollution smog "
        "天气 气温 下雨 预报 空气 污染 雾霾",
        "shipment shipping parcel package delivery order 物流 快递 包裹 运单 配送 订单",
        "mail email inbox message sms 邮件 消息 短信",
        "calendar event meeting reminder appointment alarm 日历 日程 会议 提醒 闹钟",
        "news article headline web 新闻 资讯 网页",
    )
]


def _topics_in(words: frozenset[str]) -> frozenset[int]:
    """Returns the index of each of `RELATED_TOPICS` that has one of these words."""
    return frozenset(index for index, topic in enumerate(RELATED_TOPICS) if not topic.isdisjoint(words))


@dataclass(frozen=True, slots=True)
class _ToolWords:
    """The content words by which a tool is compared with others."""

    name: frozenset[str]
    purpose: frozenset[str]
    subject: frozenset[str]  # both of those
    topics: frozenset[int]  # indices into RELATED_TOPICS

    def overlaps(self, other: "_ToolWords") -> bool:
        """Whether the two tools share a topic, or half of the words in their names or in their first sentences."""
        if not self.topics.isdisjoint(other.topics):
            return True
        if self.subject.isdisjoint(other.subject):
            return False
        return max(jaccard(self.name, other.name), jaccard(self.purpose, other.purpose)) >= SAME_JOB_OVERLAP


@lru_cache(maxsize=CACHED_TOOLS)
def _words_of(tool: ToolSpec) -> _ToolWords:
    in_name, in_purpose = content_words(tool.name), content_words(purpose(tool))
    return _ToolWords(in_name, in_purpose, in_name | in_purpose, _topics_in(in_name | in_purpose))


@lru_cache(maxsize=CACHED_TOOLS)
def purpose(tool: ToolSpec) -> str:
    """Returns the first sentence of the tool's description.

    Later sentences are ignored, because they often name what the tool does not do, as in "Not for mail."
    """
    match = _FIRST_SENTENCE.match(tool.description.strip())
    return match[0] if match else ""


def subject(tool: ToolSpec) -> frozenset[str]:
    """Returns the words that say what a tool is about: those of its name and first sentence, without stop words."""
    return _words_of(tool).subject


def jaccard(first: frozenset[str], second: frozenset[str]) -> float:
    """Returns the fraction of all words in the two sets that are in both."""
    return len(first & second) / len(first | second) if first and second else 0.0


def may_do_the_same(first: ToolSpec, second: ToolSpec) -> bool:
    """Whether one tool might serve the other's requests, judged by the words of their names and descriptions.

    Augmentation uses it so as not to teach a refusal, or add a distractor, where a call would be right. It is true if
    the two sets of words have a Jaccard overlap of a half, or touch the same one of `RELATED_TOPICS`.
    """
    return _words_of(first).overlaps(_words_of(second))


def is_unrelated(tool: ToolSpec, offered: Sequence[ToolSpec], requests: Sequence[str]) -> bool:
    """Whether `tool` can be added to a row as a distractor, that is, a tool that would surely be wrong to call.

    It must be unlike every tool that the row has `offered`, and share no word or topic with the user's `requests`.
    """
    words, request_words = _words_of(tool), content_words(" ".join(requests))
    if not words.subject.isdisjoint(request_words) or (words.topics and words.topics & _topics_in(request_words)):
        return False
    return not any(tool.name == other.name or words.overlaps(_words_of(other)) for other in offered)


def distractors(
    offered: Sequence[ToolSpec], requests: Sequence[str], pool: Sequence[ToolSpec], count: int, rng: random.Random
) -> list[ToolSpec]:
    """Draws up to `count` tools from `pool` to add to a row's tool list, so that the model learns to pass them over.

    Each is unrelated to the tools already `offered`, to the user's `requests`, and to the others that are drawn.
    """
    chosen: list[ToolSpec] = []
    for tool in rng.sample(pool, min(len(pool), CANDIDATES_PER_DISTRACTOR * count)):
        if len(chosen) == count:
            break
        if is_unrelated(tool, (*offered, *chosen), requests):
            chosen.append(tool)
    return chosen
