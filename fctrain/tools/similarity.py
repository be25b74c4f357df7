"""How alike two tools are, judged by their words, in English and Chinese."""

import random
import re
from collections.abc import Sequence
from functools import lru_cache

from fctrain.chat.conversation import ToolSpec

SAME_JOB = 0.5  # the share of their words from which two tools may do one job
TRIES = 20  # for each distractor

_READING = "check fetch find get list look lookup obtain query read retrieve return search show"
GRAMMAR = """
    a about all an and any api are as at based be by can current data detail do for from function given how i in info
    information is it its latest me my of on one or please provide specific specified such that the this to tool up use
    what when which with you your
"""
_FILLER = frozenset(f"{_READING} {GRAMMAR}".split())
_CHINESE_FILLER = re.compile(
    "查询|查看|查找|获取|搜索|读取|返回|检索|指定|给定|特定|当前|实时|根据|一个|某个|用于|信息|数据|工具|函数"
    "|[的和与或请我你在了是]"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[\u4e00-\u9fff]+")
_FIRST_SENTENCE = re.compile(r".*?(?:[.!?](?:\s|$)|[。！？；\n]|$)")


def split_words(text: str) -> list[str]:
    """The words of prose, snake_case or camelCase. A run of Chinese characters is one."""
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(maxsize=16384)
def content_words(text: str) -> frozenset[str]:
    """The words that say what a text is about. Chinese has no spaces, so its pairs of characters stand for words."""
    found: set[str] = set()
    for word in split_words(_CHINESE_FILLER.sub(" ", text)):
        if not word.isascii():
            found |= {word[start : start + 2] for start in range(max(1, len(word) - 1))}
        elif word not in _FILLER and word.removesuffix("s") not in _FILLER and len(word) > 1:
            found.add(word.removesuffix("s"))
    return frozenset(found)


# Subjects that users ask about in the same words, though the tools' descriptions have none in common.
NEIGHBOURS = [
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


def with_neighbours(words: frozenset[str]) -> frozenset[str]:
    return words.union(*(group for group in NEIGHBOURS if group & words))


@lru_cache(maxsize=16384)
def purpose(tool: ToolSpec) -> str:
    """The description's first sentence. Later ones may well name other tools' jobs, to rule them out."""
    return match[0] if (match := _FIRST_SENTENCE.match(tool.description.strip())) else ""


def shared_share(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / len(first | second) if first and second else 0.0


def subject(tool: ToolSpec) -> frozenset[str]:
    return content_words(f"{tool.name} {purpose(tool)}")


def may_do_the_same(first: ToolSpec, second: ToolSpec) -> bool:
    names = shared_share(content_words(first.name), content_words(second.name))
    purposes = shared_share(content_words(purpose(first)), content_words(purpose(second)))
    return max(names, purposes) >= SAME_JOB or any(g & subject(first) and g & subject(second) for g in NEIGHBOURS)


def is_unrelated(tool: ToolSpec, offered: Sequence[ToolSpec], requests: Sequence[str]) -> bool:
    """Whether the tool would be wrong to call: it is unlike those offered, and has no word of the requests."""
    asked = with_neighbours(content_words(" ".join(requests)))
    return not subject(tool) & asked and not any(tool.name == t.name or may_do_the_same(tool, t) for t in offered)


def distractors(
    offered: Sequence[ToolSpec], requests: Sequence[str], pool: Sequence[ToolSpec], count: int, rng: random.Random
) -> list[ToolSpec]:
    """Up to `count` tools that are unrelated to those offered, to the requests and to each other."""
    chosen: list[ToolSpec] = []
    for tool in rng.sample(pool, min(len(pool), TRIES * count)):
        if len(chosen) == count:
            break
        if is_unrelated(tool, (*offered, *chosen), requests):
            chosen.append(tool)
    return chosen
