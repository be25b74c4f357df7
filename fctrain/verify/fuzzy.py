"""Fuzzy text matching for the `lenient` rules, in English and Chinese.

Two texts match if most of their words are shared, in order. Facts that a tool acts on, such as numbers, dates and
negations, must be identical. A short text may gain or lose a word, but may not swap one for another, because rules
cannot tell a synonym from an opposite. When in doubt the match fails: someone will read a false failure in the report,
but a false pass goes unnoticed.
"""

import re
import unicodedata
from difflib import SequenceMatcher

# Each Chinese character counts as one word.
MIN_SIMILARITY = 0.8  # the fraction of their words that two texts must share
PROSE_LENGTH = 20  # in a text of at least this many words, some may be swapped for others
NAME_LENGTH = 3  # Chinese text of at most this many characters is treated as a name, which must match exactly

_HAN = r"\u3400-\u9fff"
_FILLER = re.compile(r"\b(?:a|an|the|please)\b|['’]s\b|一下|一个|一些|一起|[的了吧呢啊]|^请")
_PLACE_SUFFIX = re.compile(rf"(?<=[{_HAN}]{{2}})[市省县区]$")
_WORD = re.compile(rf"[{_HAN}]|[^\W\d_{_HAN}]+|\d+")
# Addresses, numbers, operators, dates, times, counts and negations.
_FACT = re.compile(
    r"""
    [a-z0-9][a-z0-9._+-]*@[a-z0-9.-]*[a-z0-9] | https?://[!-~]+ | (?<![a-z0-9])-?\d+(?:[.:/-]\d+)* | \d+
    | [-+*/^=<>%$€£¥\#](?![a-z]) | \((?=\s*[-\d]) | (?<=[\d\s])\)
    | (?<![a-z])(?:
        (?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)day | tomorrow | tonight | morning | afternoon | evening
        | january | february | march | april | may | june | july | august | september | october | november | december
        | next | last | am | pm | before | after | (?:second|minute|hour|day|week|month|year)(?=s?(?![a-z]))
        | zero | one | two | three | four | five | six | seven | eight | nine | ten | eleven | twelve
        | no | not | never | without | cannot | [a-z]+n['’]t | on(?=$|\s+the) | off
    )(?=s?(?![a-z]))
    | [上下本这]*个?(?:周|星期|礼拜)[一二三四五六日天末]? | 大?[今明后昨前去][天日晚年早] | [上下本这]个?月
    | [上中下]午 | [早晚]上 | 凌晨 | [零〇一二两三四五六七八九十百千万亿半]+ | [不没别勿未无] | 关闭 | 取消
    """,
    re.VERBOSE,
)


def says_the_same(expected: str, actual: str) -> bool:
    """Whether two free-text arguments differ only slightly in wording, like "book a table" and "Please book a table".

    Their numbers, dates and negations must be identical, and at least 80% of their words must be shared, in order.
    """
    first, second = (unicodedata.normalize("NFKC", text).casefold().strip() for text in (expected, actual))
    if first == second:
        return True
    if _facts(first) != _facts(second):
        return False
    first_words, second_words = _words(first), _words(second)
    shorter_length = min(len(first_words), len(second_words))
    if shorter_length == 0:
        return False
    if shorter_length <= NAME_LENGTH and re.search(f"[{_HAN}]", first + second):
        return _is_same_name("".join(first_words), "".join(second_words))
    swaps_a_word = set(first_words) - set(second_words) and set(second_words) - set(first_words)
    if shorter_length < PROSE_LENGTH and swaps_a_word:
        return False
    return SequenceMatcher(None, first_words, second_words, autojunk=False).ratio() >= MIN_SIMILARITY


def _facts(text: str) -> list[str]:
    # In 一下, 一个, 一些 and 一起, the character 一 is not the number one.
    return _FACT.findall(re.sub("一[下个些起]", " ", text))


def _words(text: str) -> list[str]:
    """Splits a text into words, without plural endings or fillers such as "the", unless it has nothing but fillers."""
    words = _WORD.findall(_FILLER.sub(" ", text)) or _WORD.findall(text)
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]


def _is_same_name(first: str, second: str) -> bool:
    """Whether two Chinese names are equal, or one only adds a suffix such as 市 (city) or 区 (district) to the other.

    So 北京 matches 北京市, but 朝阳市 does not match 朝阳区.
    """
    return first in (second, _PLACE_SUFFIX.sub("", second)) or second == _PLACE_SUFFIX.sub("", first)
