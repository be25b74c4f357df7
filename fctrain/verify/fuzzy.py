"""Fuzzy text matching for the `lenient` rules, in English and Chinese.

Two texts match if most of their words are shared, in order. Facts that a tool acts on, such as names, numbers, dates
and negations, must be identical, and so must every word of an address. A text may gain or lose a word, but may rarely
swap one for another, because rules cannot tell a synonym from an opposite. When in doubt the match fails: someone will
read a false failure in the report, but a false pass goes unnoticed.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache

# Each Chinese character counts as one word.
MIN_SIMILARITY = 0.8  # the fraction of their words that two texts must share
PROSE_LENGTH = 20  # in an English text of at least this many words, some may be swapped for others
NAME_LENGTH = 3  # Chinese text of at most this many characters is treated as a name, which must match exactly
MAX_CHARS = 20_000  # longer texts must be equal, apart from case and character width
MAX_CHANGED_SPAN = 500  # the most words from the first difference between two texts to the last

_HAN = r"\u3400-\u9fff"
_HAS_HAN = re.compile(f"[{_HAN}]")
_CHINESE_FILLER = re.compile("一下|一个|一些|一起|[的了吧呢啊]|^请")
_FILLERS = {"a", "an", "the", "please"}
# Chinese marks no names, so a word may be swapped only for one of these synonyms.
_SYNONYMS = {"资料": "材料", "并且": "并", "以及": "和", "您": "你", "可否": "能否", "尽早": "尽快", "协助": "帮忙"}
_SYNONYM = re.compile("|".join(_SYNONYMS))
_WORD = re.compile(rf"[{_HAN}]|[^\W\d_{_HAN}]+|\d+")
# Words that take a capital at the start of a sentence without being names.
_OPENERS = re.compile("hi|hello|hey|dear|thank|best|kind|also|and|but|so|just|i|we|you|it|this|that|here|there|my|our")
_SURNAMES = frozenset(
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余杜叶程魏苏吕丁卢姚沈钟姜崔谭陆范汪廖"
    "贾韦夏傅邹孟熊秦邱江尹薛闫雷侯龙黎贺陶顾毛郝龚邵钱严孔"
)
_PLACE_WORDS = frozenset("省市县区州镇乡村路街巷弄号栋幢座楼层室东南西北")
_PLACE_SUFFIXES = ("省", "市", "县", "区", "city")  # These may be left out, as in 北京 for 北京市.
_ADDRESS = re.compile(
    r"""
    \d[ ,]+(?:[\w.'-]+\ ){1,4}(?:street|st|avenue|ave|road|rd|boulevard|blvd|lane|ln|drive|dr|court|plaza|square)\b
    | \b(?:suite|apt|apartment)\W{1,3}\d | [路街道巷弄]\s?[\d一二三四五六七八九十百]+\s?号 | \d\s?(?:号楼|栋|幢|单元)
    """,
    re.VERBOSE,
)
# Mail and web addresses, numbers, operators, dates, times, counts, compass points and negations.
_FACT = re.compile(
    r"""
    (?<![a-z0-9._+-])[a-z0-9._+-]++@[a-z0-9.-]*[a-z0-9] | https?://[!-~]+ | (?<![a-z0-9])-?\d+(?:[.:/-]\d+)* | \d+
    | [-+*/^=<>%$€£¥\#](?![a-z]) | \((?=\s*[-\d]) | (?<=[\d\s])\)
    | (?<![a-z])(?:
        (?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)day | tomorrow | tonight | morning | afternoon | evening
        | january | february | march | april | may | june | july | august | september | october | november | december
        | next | last | am | pm | before | after | (?:second|minute|hour|day|week|month|year)(?=s?(?![a-z]))
        | zero | one | two | three | four | five | six | seven | eight | nine | ten | eleven | twelve
        | (?:thir|four|fif|six|seven|eigh|nine)teen | (?:twen|thir|for|fif|six|seven|eigh|nine)ty
        | hundred | thousand | [mb]illion | dozen | half | twice | first | third | (?:four|fif|six|seven|eigh|nin|ten)th
        | (?:north|south)(?:east|west)? | east | west
        | no | not | never | without | cannot | [a-z]+n['’]t | on(?=$|\s+the) | off
    )(?=s?(?![a-z]))
    | [上下本这]{0,3}个?(?:周|星期|礼拜)[一二三四五六日天末]? | 大?[今明后昨前去][天日晚年早] | [上下本这]个?月
    | [上中下]午 | [早晚]上 | 凌晨 | [零〇一二两三四五六七八九十百千万亿半壹贰叁肆伍柒捌玖拾佰仟]+
    | [不没别勿未无] | 关闭 | 取消
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class _Word:
    """A word of a text. Two words are equal if their stems are."""

    stem: str  # in lower case, and without a plural ending
    spelling: str = field(compare=False)  # in lower case
    is_name: bool = field(compare=False)  # it may be part of the name of a person, a place or a thing


@dataclass(frozen=True, slots=True)
class _Text:
    folded: str
    facts: list[str]
    words: list[_Word]
    is_address: bool
    marks_names: bool  # it has capital letters, so a word without one is not a name


def says_the_same(expected: str, actual: str, *, is_address: bool = False) -> bool:
    """Whether two free-text arguments differ only slightly in wording, like "book a table" and "Please book a table".

    Their names, numbers, dates and negations must be identical, and at least 80% of their words must be shared, in
    order. If `is_address`, or if the expected text looks like a street address, all their words must be shared.
    """
    if max(len(expected), len(actual)) > MAX_CHARS:
        return _fold(expected) == _fold(actual)
    first, second = _analyse(expected), _analyse(actual)
    if first.folded == second.folded:
        return True
    shorter_length = min(len(first.words), len(second.words))
    if first.facts != second.facts or shorter_length == 0:
        return False
    edits = _edits(first.words, second.words)
    if edits is None:
        return False
    removed, added = ([word for edit in edits for word in edit[side]] for side in (0, 1))
    similarity = 1 - (len(removed) + len(added)) / (len(first.words) + len(second.words))
    if similarity < MIN_SIMILARITY:
        return False
    changed = [word for edit in edits if not _only_adds_place_suffix(*edit) for side in edit for word in side]
    is_chinese_name = shorter_length <= NAME_LENGTH and _HAS_HAN.search(first.folded + second.folded)
    if is_chinese_name or is_address or first.is_address:
        return not changed
    if any(word.is_name for word in changed):
        return False
    if not (removed and added):
        return True
    if any(_HAS_HAN.match(word.stem) for word in removed + added):
        return False
    swaps_a_word = Counter(removed) - Counter(added) and Counter(added) - Counter(removed)
    return not swaps_a_word or (shorter_length >= PROSE_LENGTH and first.marks_names and second.marks_names)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


@lru_cache(maxsize=1024)
def _analyse(text: str) -> _Text:
    """Finds a text's facts and words. It is cached, because each of many parallel calls is compared with the others."""
    text = unicodedata.normalize("NFKC", text).strip()
    folded = text.casefold()
    # In 一下, 一个, 一些 and 一起, the character 一 is not the number one.
    facts = _FACT.findall(re.sub("一[下个些起]", " ", folded))
    plain = _CHINESE_FILLER.sub(" ", _SYNONYM.sub(lambda found: _SYNONYMS[found[0]], re.sub(r"['’][sS]\b", "", text)))
    words = _words(plain) or [_Word(word, word, is_name=True) for word in _WORD.findall(folded)]
    return _Text(folded, facts, words, bool(_ADDRESS.search(folded)), marks_names=text != text.lower())


def _words(text: str) -> list[_Word]:
    """Splits a text into words, without fillers such as "the", and marks those that may be part of a name."""
    words: list[_Word] = []
    for match in _WORD.finditer(text):
        written, spelling = match[0], match[0].casefold()
        before, after = text[max(0, match.start() - 3) : match.start()], text[match.end() : match.end() + 2]
        opens_sentence = match.start() == 0 or bool(re.search(r"[.!?\n]\s*$", before))
        if spelling in _FILLERS:
            # The A of "Block A", "A座" or "12a" is a label, and An is a name.
            is_article = re.fullmatch(r" \w", after) and not before[-1:].isdigit()
            if len(spelling) > 2 or (is_article and (written.islower() or opens_sentence)):
                continue
        stem = spelling.removesuffix("s") if len(spelling) > 3 else spelling
        if _HAS_HAN.match(written):
            # A given name has one or two characters, which follow the surname.
            is_name = written in _PLACE_WORDS or not _SURNAMES.isdisjoint(before[-2:] + written)
        elif written != written.lower():
            is_name = not _OPENERS.fullmatch(stem)
        else:
            is_name = len(spelling) == 1 and spelling != "i"
        words.append(_Word(stem, spelling, is_name))
    return words


def _edits(first: Sequence[_Word], second: Sequence[_Word]) -> list[tuple[Sequence[_Word], Sequence[_Word]]] | None:
    """Returns the (removed, added) runs of words that turn one text into the other, or None if they are far apart.

    A plural ending is an edit only in a name, as in Adams for Adam.
    """

    def shared_length(one: Sequence[_Word], other: Sequence[_Word]) -> int:
        pairs = enumerate(zip(one, other, strict=False))
        return next((index for index, (a, b) in pairs if a.spelling != b.spelling), min(len(one), len(other)))

    start = shared_length(first, second)
    first, second = first[start:], second[start:]
    end = shared_length(first[::-1], second[::-1])
    first, second = first[: len(first) - end], second[: len(second) - end]
    if max(len(first), len(second)) > MAX_CHANGED_SPAN:  # The alignment takes cubic time at worst.
        return None
    matcher = SequenceMatcher(None, [word.stem for word in first], [word.stem for word in second], autojunk=False)
    edits: list[tuple[Sequence[_Word], Sequence[_Word]]] = []
    for kind, first_start, first_stop, second_start, second_stop in matcher.get_opcodes():
        removed, added = first[first_start:first_stop], second[second_start:second_stop]
        if kind != "equal":
            edits.append((removed, added))
        else:
            pairs = zip(removed, added, strict=True)
            edits += [([a], [b]) for a, b in pairs if a.spelling != b.spelling and a.is_name and b.is_name]
    return edits


def _only_adds_place_suffix(removed: Sequence[_Word], added: Sequence[_Word]) -> bool:
    """Whether an edit only adds or drops a word such as 市 (city). So 北京 is 北京市, but 朝阳市 is not 朝阳区."""
    return len(removed) + len(added) == 1 and [*removed, *added][0].stem in _PLACE_SUFFIXES
