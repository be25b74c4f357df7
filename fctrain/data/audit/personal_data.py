"""Finds mail addresses, phone numbers, card numbers, Chinese ID numbers and API keys in text.

Each is recognised by its form, so names and street addresses are not found. The audit reads every message, and running
the patterns over all of them would double its time. So a much faster look at the bytes first finds where to try them.
"""

import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

PHONE_DIGITS = 10  # a phone number is identified by this many last digits, which leaves out its country code
MIN_KEY_LENGTH = 16


class Kind(StrEnum):
    """The kinds of personal data. The audit's JSON uses these values."""

    EMAIL = "email"
    PHONE = "phone"
    CARD = "card"
    CHINESE_ID = "chinese_id"
    API_KEY = "api_key"


_NOUNS = {
    Kind.EMAIL: "mail address(es)",
    Kind.PHONE: "phone number(s)",
    Kind.CARD: "card number(s)",
    Kind.CHINESE_ID: "Chinese ID number(s)",
    Kind.API_KEY: "API key(s)",
}


def describe_counts(counts: Mapping[Kind, int]) -> str:
    """Returns a text such as "2 phone number(s), 1 API key(s)"."""
    return ", ".join(f"{counts[kind]} {_NOUNS[kind]}" for kind in Kind if counts.get(kind))


@dataclass(frozen=True, slots=True)
class Found:
    """One piece of personal data, at `text[start:stop]`."""

    kind: Kind
    start: int
    stop: int
    value: str  # the same for every spelling, such as a number with and without its spaces


def _table(classes: Mapping[str, str]) -> bytes:
    """Returns a table for `bytes.translate` that turns each class of characters into its mark, and others to spaces."""
    marks = {ord(character): ord(mark) for mark, characters in classes.items() for character in characters}
    return bytes(marks.get(byte, ord(" ")) for byte in range(256))


_DIGITS_AND_SEPARATORS = _table({"0": string.digits, "-": " ().-"})
_KEY_CHARACTERS_AS_X = _table({"x": string.ascii_letters + string.digits + "_-"})
_DIGIT_RUN = re.compile(rb"0(?:-{0,3}+0){%d,}+" % (PHONE_DIGITS - 1))
_FULL_WIDTH = re.compile("[０-９＠＋－]")
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)")

_LOCAL_PART = re.compile(r"[A-Za-z0-9._%+-]+(?:'[A-Za-z][A-Za-z0-9._+-]*)?\Z")
_DOMAIN = re.compile(r"(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!(?:png|jpe?g|svg|webp|gif)\b)[A-Za-z]{2,24}")
# The groups are named after the kinds. Part of a longer number, or of an id such as SF13812345678, does not count.
_NUMBER = re.compile(
    r"""
    (?<![0-9])(?<![0-9]\.)(?:(?<![A-Z\#])|(?<=TEL)|(?<=VX|WX|ID))(?:
        (?P<chinese_id>[1-8]\d{5}\ ?(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\ ?\d{3}[\dXx])
      | (?P<card>(?:4\d|5[1-5]|2[2-7]|3[04-8]|6[0245])\d\d(?:
            \d{10,15} | ([ -])\d{4}\3\d{4}\3\d{4}(?:\3\d{3}(?!\d))? | ([ -])\d{6}\4\d{4,5}
        ))
      | (?P<phone>
            (?:(?:\+|00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}     # a Chinese mobile number
          | \+[1-9]\d{9,14} | \+[1-9]\d{0,2}(?:[ .-]{1,2}\(?\d{1,10}\)?|\(\d{1,4}\)\d{0,8}){1,6}
          | (?:1[ .-])?(?:\(\d{3}\)\ ?|\d{3}[ .-])\d{3}[.-]\d{4}   # a North American number
          | (?:\(0\d{2,3}\)\ ?|0\d{2,3}-)\d{3,4}[ -]?\d{4}         # a Chinese landline
        )
    )(?![0-9A-Za-z]|\.\d)
    """,
    re.VERBOSE | re.ASCII,
)
# Digits in any other grouping are a phone number only after a word that says so.
_BEFORE_A_PHONE = re.compile(r"(?:phone|mobile|\btel\b|call me|电话|手机|联系方式)[^\d\n,，;]{0,16}$", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d\b")
# Each alternative has one group, which is the secret part.
_KEY = re.compile(
    r"""
    (?:sk-(?:proj-|ant-)?|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|gsk_|AIza)([\w-]{16,})
    | (?:AKIA|ASIA|AKID|LTAI)([A-Za-z0-9]{12,})   # AWS, Tencent Cloud and Alibaba Cloud
    | (eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,})      # a JSON Web Token
    | ([0-9a-f]{32}\.[A-Za-z0-9]{16})(?![\w-])    # Zhipu
    """,
    re.VERBOSE | re.ASCII,
)
# Any other long value with a digit is a key after a word that says so.
_KEY_LABEL = re.compile(
    r"""(?:bearer|api[ _-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|(?:access|auth|api|refresh)[_-]?token|密钥)"""
    r"""(?: is)?["'\0 :=：是]{1,8}(?=[\w./+-]*$)""",
    re.IGNORECASE | re.ASCII,
)
_LABELLED_KEY = re.compile(r"(?=[\w./+-]{0,200}\d)[\w./+-]{15,}[\w/+]=*", re.ASCII)
_LABEL_CHARS = 50  # how far before a long word a label may start
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----[\s\0]*+([A-Za-z0-9+/=\s\0]{40,}[A-Za-z0-9=])")


def plain(text: str) -> str:
    r"""Returns a text of the same length, with ASCII for full-width digits, and NULs for JSON escapes such as `\n`."""
    if not text.isascii():
        text = _FULL_WIDTH.sub(lambda found: chr(ord(found[0]) - 0xFEE0), text)
    return _JSON_ESCAPE.sub(lambda found: "\0" * len(found[0]), text) if "\\" in text else text


def find_personal_data(text: str) -> list[Found]:
    """Returns the personal data in a text, in order and without overlaps. The text may be JSON."""
    text = plain(text)
    raw = text.encode("ascii", "replace")  # one byte for each character
    found = [*_keys(text, raw), *_emails(text), *_numbers(text, raw)]
    return without_overlaps(found) if found else found


def without_overlaps(candidates: list[Found]) -> list[Found]:
    """Sorts what was found by its place. Of two that overlap, the one that starts first, or else the longer, stays."""
    kept: list[Found] = []
    for found in sorted(candidates, key=lambda found: (found.start, -found.stop)):
        if not kept or found.start >= kept[-1].stop:
            kept.append(found)
    return kept


def passes_luhn(digits: str) -> bool:
    """Whether a card number's check digit is right."""
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _keys(text: str, raw: bytes) -> Iterator[Found]:
    """Yields the secret part of each key. Only long words are tried, and not plain ones such as `gift_card_1042`."""
    if "-----" in text:
        yield from (Found(Kind.API_KEY, *match.span(1), match[1]) for match in _PRIVATE_KEY.finditer(text))
    marks, stop = raw.translate(_KEY_CHARACTERS_AS_X) + b" ", 0
    while (start := marks.find(b"x" * MIN_KEY_LENGTH, stop)) >= 0:
        stop = marks.index(b" ", start)
        word = raw[start:stop]
        letters = word.rstrip(b"0123456789") if b"_" in word[8:] else word
        if word.islower() and letters.translate(None, b"_-").isalpha():
            continue
        if known := _KEY.match(text, start):
            start, stop = known.span(known.lastindex or 0)
        elif (label := _KEY_LABEL.search(text, max(0, start - _LABEL_CHARS), start)) and (
            labelled := _LABELLED_KEY.match(text, label.end())
        ):
            start, stop = labelled.span()
        else:
            continue
        yield Found(Kind.API_KEY, start, stop, text[start:stop])


def _emails(text: str) -> Iterator[Found]:
    for sign in ("@", "%40") if "%" in text else ("@",):  # %40 is how a URL spells it
        index = text.find(sign)
        while index >= 0:
            domain = _DOMAIN.match(text, index + len(sign))
            if domain and (local := _LOCAL_PART.search(text, max(0, index - 64), index)):
                yield Found(Kind.EMAIL, local.start(), domain.end(), f"{local[0]}@{domain[0]}".lower())
            index = text.find(sign, index + 1)


def _numbers(text: str, raw: bytes) -> Iterator[Found]:
    for run in _DIGIT_RUN.finditer(raw.translate(_DIGITS_AND_SEPARATORS)):
        first, last = run.span()
        matches = _NUMBER.finditer(text, max(0, first - 1), last + 2)
        spans = [(Kind(str(match.lastgroup)), match.span()) for match in matches]
        if not spans and not _DATE.match(text, first) and _BEFORE_A_PHONE.search(text, max(0, first - 30), first):
            spans = [(Kind.PHONE, (first, last))]
        for kind, (start, stop) in spans:
            digits = re.sub("[^0-9X]", "", text[start:stop].upper())
            if kind == Kind.PHONE and PHONE_DIGITS <= len(digits) <= 15:
                yield Found(kind, start, stop, digits[-PHONE_DIGITS:])
            elif kind == Kind.CHINESE_ID or (kind == Kind.CARD and passes_luhn(digits)):
                yield Found(kind, start, stop, digits)
