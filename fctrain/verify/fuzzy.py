"""Whether two texts say the same, in English or Chinese, as far as rules can tell.

Most of their words must be shared, in order. The words that a tool acts on, such as numbers, dates and negations, must
be the same, however few they are. A short text may gain or lose a word, but not swap one for another: rules cannot tell
a synonym from an opposite. So they lean towards failing: a false alarm is seen, and a false pass is not.
"""

import re
import unicodedata
from difflib import SequenceMatcher

SHARED = 0.8  # of the words, or of Chinese characters
PROSE_LENGTH = 20  # from this many on, some may be swapped for others
NAME_LENGTH = 3  # Chinese text this short is a name, in which each character counts

_HAN = r"\u3400-\u9fff"
_FILLER = re.compile(r"\b(?:a|an|the|please)\b|['’]s\b|一下|一个|一些|一起|[的了吧呢啊]|^请")
_PLACE = re.compile(rf"(?<=[{_HAN}]{{2}})[市省县区]$")
_WORD = re.compile(rf"[{_HAN}]|[^\W\d_{_HAN}]+|\d+")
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
    first, second = (unicodedata.normalize("NFKC", text).casefold().strip() for text in (expected, actual))
    if first == second:
        return True
    if _facts(first) != _facts(second) or not (words := _words(first)) or not (others := _words(second)):
        return False
    if min(words, others, key=len)[NAME_LENGTH:] == [] and re.search(f"[{_HAN}]", first + second):
        return _is_same_name("".join(words), "".join(others))
    if min(len(words), len(others)) < PROSE_LENGTH and set(words) - set(others) and set(others) - set(words):
        return False
    return SequenceMatcher(None, words, others, autojunk=False).ratio() >= SHARED


def _facts(text: str) -> list[str]:
    return _FACT.findall(re.sub("一[下个些起]", " ", text))


def _words(text: str) -> list[str]:
    words = _WORD.findall(_FILLER.sub(" ", text)) or _WORD.findall(text)
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]


def _is_same_name(first: str, second: str) -> bool:
    """北京 is 北京市, but 朝阳市 is not 朝阳区."""
    return first in (second, _PLACE.sub("", second)) or second == _PLACE.sub("", first)
