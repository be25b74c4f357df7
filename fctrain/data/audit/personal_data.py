"""Finds mail addresses, phone numbers, card numbers, Chinese ID numbers and API keys in text.

Each is recognised by its form, so names and street addresses are not found. The audit reads every message, and running
the patterns over all of them would double its time. So a much faster look at the bytes first rules out most texts.
"""

import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from fctrain.chat.conversation import Assistant, Conversation, Message, Preference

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


def _table(marked: str, mark: bytes) -> bytes:
    return bytes(mark[0] if chr(byte) in marked else ord(" ") for byte in range(256))


_DIGITS_AS_ZEROS = _table(string.digits, b"0")
_KEY_CHARACTERS_AS_X = _table(string.ascii_letters + string.digits + "_-", b"x")
_FULL_WIDTH = re.compile("[０-９＠＋－]")
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)")

_LOCAL_PART = re.compile(r"[A-Za-z0-9._%+-]+(?:'[A-Za-z][A-Za-z0-9._+-]*)?$")
_DOMAIN = re.compile(r"(?:@|%40)(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!(?:png|jpe?g|svg|webp|gif)\b)[A-Za-z]{2,24}")
_DIGIT_RUN = re.compile(r"[0-9][0-9 ().-]{8,}[0-9]")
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
_KEY = re.compile(
    r"""
    (?<![\w-])(?:
        (?:sk-(?:proj-|ant-)?|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|gsk_|AIza)
        (?P<prefixed>(?=[\w-]{0,200}[\dA-Z])[\w-]{16,})
      | (?:AKIA|ASIA|AKID|LTAI)(?P<cloud>[A-Za-z0-9]{12,})
      | (?P<jwt>eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,})
      | (?P<zhipu>[0-9a-f]{32}\.[A-Za-z0-9]{16})(?![\w-])
    )
    | (?i:bearer\ |(?:api[\ _-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|(?:access|auth|api|refresh)[_-]?token|密钥)
        (?:\ is)?["'\0\ ]{0,3}[:=：是\ ]["'\0\ ]{0,3})
      (?!sk-|gh._|eyJ)(?P<labelled>(?=[\w./+-]{0,200}\d)[\w./+-]{15,}[\w/+]=*)
    | -----BEGIN\ [A-Z\ ]{0,20}PRIVATE\ KEY-----[\s\0]*(?P<pem>[A-Za-z0-9+/=\s\0]{40,}[A-Za-z0-9=])
    """,
    re.VERBOSE | re.ASCII,
)
_KEY_CONTEXT_CHARS = 60


def messages_of(item: Conversation | Preference) -> tuple[Message, ...]:
    """Returns all of a row's messages. For a preference pair, those are its prompt and both of its sides."""
    return item.prompt.messages + item.chosen + item.rejected if isinstance(item, Preference) else item.messages


def text_of(item: Conversation | Preference) -> str:
    """Joins all the text of a row's messages, with their reasoning and their calls' arguments."""
    texts = []
    for message in messages_of(item):
        texts.append(message.content)
        if isinstance(message, Assistant):
            texts.append(message.reasoning)
            texts += [call.arguments_json for call in message.calls]
    return "\n\n".join(texts)


def plain(text: str) -> str:
    r"""Returns a text of the same length, with ASCII for full-width digits, and NULs for JSON escapes such as `\n`."""
    if not text.isascii():
        text = _FULL_WIDTH.sub(lambda found: chr(ord(found[0]) - 0xFEE0), text)
    return _JSON_ESCAPE.sub(lambda found: "\0" * len(found[0]), text) if "\\" in text else text


def find_personal_data(text: str) -> list[Found]:
    """Returns the personal data in a text, in order and without overlaps. The text may be JSON."""
    if not text.isascii() and _FULL_WIDTH.search(text):
        text = plain(text)
    raw = text.encode("ascii", "replace")  # one byte for each character
    has_digits = b"0" * PHONE_DIGITS in raw.translate(_DIGITS_AS_ZEROS, b" ().-")
    has_at_sign = b"@" in raw or b"%40" in raw
    key_spans = _possible_keys(raw)
    if not (has_digits or has_at_sign or key_spans):
        return []
    text = plain(text)
    candidates = [
        *_keys(text, key_spans),
        *(_emails(text) if has_at_sign else ()),
        *(_numbers(text) if has_digits else ()),
    ]
    return without_overlaps(candidates)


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


def _possible_keys(raw: bytes) -> list[tuple[int, int]]:
    """Returns the span of each long word that may be a key, because it is not just lower-case words and a number."""
    marks, spans = raw.translate(_KEY_CHARACTERS_AS_X), []
    start = marks.find(b"x" * MIN_KEY_LENGTH)
    while start >= 0:
        stop = marks.find(b" ", start) % (len(marks) + 1)  # the end of the text if there is no space
        word = raw[start:stop]
        if not (word.islower() and b"_" in word[8:] and word.rstrip(b"0123456789").replace(b"_", b"").isalpha()):
            spans.append((start, stop))
        start = marks.find(b"x" * MIN_KEY_LENGTH, stop)
    return spans


def _keys(text: str, spans: list[tuple[int, int]]) -> Iterator[Found]:
    """Yields the secret part of each key that starts in or just before one of the spans."""
    done = 0
    for start, stop in spans:
        while done < stop and (near := _KEY.search(text, max(done, start - _KEY_CONTEXT_CHARS), stop + 200)):
            match = _KEY.match(text, near.start()) or near  # The key may go on past the part that was searched.
            group = str(match.lastgroup)
            yield Found(Kind.API_KEY, *match.span(group), match[group])
            done = match.end()


def _emails(text: str) -> Iterator[Found]:
    for domain in _DOMAIN.finditer(text):
        if local := _LOCAL_PART.search(text, max(0, domain.start() - 64), domain.start()):
            value = f"{local[0]}@{domain[0].removeprefix('@').removeprefix('%40')}".lower()
            yield Found(Kind.EMAIL, local.start(), domain.end(), value)


def _numbers(text: str) -> Iterator[Found]:
    for run in _DIGIT_RUN.finditer(text):
        matches = _NUMBER.finditer(text, max(0, run.start() - 1), run.end() + 2)
        spans = [(Kind(str(match.lastgroup)), match.span()) for match in matches]
        label_start = max(0, run.start() - 30)
        if not spans and not _DATE.match(run[0]) and _BEFORE_A_PHONE.search(text, label_start, run.start()):
            spans = [(Kind.PHONE, run.span())]
        for kind, (start, stop) in spans:
            digits = re.sub("[^0-9X]", "", text[start:stop].upper())
            if kind == Kind.PHONE and PHONE_DIGITS <= len(digits) <= 15:
                yield Found(kind, start, stop, digits[-PHONE_DIGITS:])
            elif kind == Kind.CHINESE_ID or (kind == Kind.CARD and passes_luhn(digits)):
                yield Found(kind, start, stop, digits)
