"""Replaces the personal data in rows with stand-ins, for `fctrain data convert --redact`.

A value has the same stand-in wherever it occurs, so a call still copies it from the request, and a reply from the
result. A stand-in keeps the value's form, so the call still fits its schema. It is made from the order in which the
values were met, and not from a hash, which trying every phone number would reverse.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache, partial
from typing import Any, TypeVar

from fctrain.chat.conversation import CACHED_TOOLS, Assistant, Conversation, Message, Preference, ToolSpec
from fctrain.data.audit.checks import text_of
from fctrain.data.audit.personal_data import (
    PHONE_DIGITS,
    Found,
    Kind,
    find_personal_data,
    passes_luhn,
    plain,
    without_overlaps,
)

Item = TypeVar("Item", bound=Conversation | Preference)

# What marks a stand-in, so that the audit does not count it.
_DOMAIN = "redacted.example"
_PHONE_PREFIX = "9440"  # China's 194 and North America's 944 are not in use
_CARD_INFIX = "990099"  # after the two digits that tell the card's network
_ID_REGION = "11990"  # and one more digit; Beijing has no such district
_KEY_PREFIX = "REDACTED"

_NUMBER_KINDS = (Kind.PHONE, Kind.CARD, Kind.CHINESE_ID)
_LAST_FOUR = re.compile(
    r"(?:尾号|后四位|ending(?: in| with)?|ends (?:in|with)|last[ _]?(?:four|4)(?: digits)?|\*\*)\D{0,6}(\d{4})(?!\d)",
    re.IGNORECASE,
)


def is_stand_in(found: Found) -> bool:
    """Whether a value is one that `Redactor` has written."""
    match found.kind:
        case Kind.EMAIL:
            return found.value.endswith(f"@{_DOMAIN}")
        case Kind.PHONE:
            return found.value.startswith(_PHONE_PREFIX)
        case Kind.CARD:
            return found.value.startswith(_CARD_INFIX, 2)
        case Kind.CHINESE_ID:
            return found.value.startswith(_ID_REGION)
    return found.value.startswith(_KEY_PREFIX)


class Redactor:
    """Redacts the rows of one data set. It remembers each value, so that its stand-in is the same in every row."""

    def __init__(self) -> None:
        self.counts: Counter[Kind] = Counter()  # the distinct values that were replaced
        self._stand_ins: dict[tuple[Kind, str], str] = {}

    def redacted(self, item: Item) -> Item:
        """Returns the row with stand-ins in its messages, calls and results.

        In the tools' definitions, only keys and the values that the messages also hold are replaced, as in an `enum`.
        """
        known = {(found.kind, found.value) for found in find_personal_data(text_of(item))}
        prompt = item.prompt if isinstance(item, Preference) else item
        redact = partial(self._redacted_text, known=known)

        def redact_tool(tool: ToolSpec) -> ToolSpec:
            found = [f for f in _in_definition(tool) if f.kind == Kind.API_KEY or (f.kind, f.value) in known]
            return ToolSpec(tool.name, self._replaced(tool.definition_json, found)) if found else tool

        def redact_all(messages: tuple[Message, ...]) -> tuple[Message, ...]:
            return tuple(_map_texts(redact, message) for message in messages) if known else messages

        result: Any = Conversation(redact_all(prompt.messages), tuple(map(redact_tool, prompt.tools)))
        if isinstance(item, Preference):
            result = replace(item, prompt=result, chosen=redact_all(item.chosen), rejected=redact_all(item.rejected))
        return result

    def _redacted_text(self, text: str, known: set[tuple[Kind, str]]) -> str:
        """Replaces what is found in the text, and also the row's `known` values in spellings that are not recognised.

        A call may have 4155550132 for the request's (415) 555-0132, and a reply may say "ending in 0132".
        """
        text = self._replaced(text, without_overlaps([*find_personal_data(text), *_other_spellings(text, known)]))
        endings = {value[-4:]: (kind, value) for kind, value in sorted(known) if kind in _NUMBER_KINDS}

        def with_new_ending(match: re.Match[str]) -> str:
            return match[0][:-4] + self._stand_in(*endings[match[1]])[-4:] if match[1] in endings else match[0]

        return _LAST_FOUR.sub(with_new_ending, text) if endings else text

    def _replaced(self, text: str, all_found: list[Found]) -> str:
        pieces, position = [], 0
        for found in all_found:
            stand_in = self._stand_in(found.kind, found.value)
            if found.kind in _NUMBER_KINDS:
                stand_in = _with_last_digits(text[found.start : found.stop], stand_in)
            pieces += [text[position : found.start], stand_in]
            position = found.stop
        return "".join([*pieces, text[position:]])

    def _stand_in(self, kind: Kind, value: str) -> str:
        if (kind, value) not in self._stand_ins:
            self.counts[kind] += 1
            self._stand_ins[kind, value] = _make_stand_in(kind, value, self.counts[kind])
        return self._stand_ins[kind, value]


@lru_cache(maxsize=CACHED_TOOLS)
def _in_definition(tool: ToolSpec) -> list[Found]:
    return find_personal_data(tool.definition_json)


def _map_texts(change: Callable[[str], str], message: Message) -> Message:
    if not isinstance(message, Assistant):
        return replace(message, content=change(message.content))
    calls = tuple(replace(call, arguments_json=change(call.arguments_json)) for call in message.calls)
    return replace(message, content=change(message.content), reasoning=change(message.reasoning), calls=calls)


def _other_spellings(text: str, known: set[tuple[Kind, str]]) -> Iterator[Found]:
    """Yields each place where one of the `known` keys or numbers stands, however its digits are separated."""
    text = plain(text)
    digits = re.sub(r"[ ().-]", "", text.upper())
    for kind, value in sorted(known):
        if kind == Kind.API_KEY and value in text:
            pattern = re.escape(value)
        elif kind in _NUMBER_KINDS and value in digits:
            pattern = "[ ().-]{0,2}".join(value).replace("X", "[Xx]") + r"(?!\d)"
        else:
            continue
        yield from (Found(kind, *match.span(), value) for match in re.finditer(pattern, text))


def _with_last_digits(written: str, digits: str) -> str:
    """Puts `digits` in the place of a number's last digits. Its spaces, hyphens and country code stay."""
    characters = list(written)
    places = [index for index, character in enumerate(written) if character.isdigit() or character in "Xx"]
    for index, digit in zip(reversed(places), reversed(digits), strict=False):
        characters[index] = digit
    return "".join(characters)


def _serial(number: int, length: int) -> str:
    """Returns `length` digits that look random, and differ for each number below 10 ** length."""
    return str(number * 738_219_460_517 % 10**length).zfill(length)  # The factor is coprime to 10.


def _make_stand_in(kind: Kind, value: str, number: int) -> str:
    """Returns the stand-in for the `number`th distinct value of its kind, with a right check digit if it has one."""
    match kind:
        case Kind.EMAIL:
            return f"user{_serial(number, 7)}@{_DOMAIN}"
        case Kind.PHONE:
            return _PHONE_PREFIX + _serial(number, PHONE_DIGITS - len(_PHONE_PREFIX))
        case Kind.CARD:
            body = value[:2] + _CARD_INFIX + _serial(number, len(value) - len(_CARD_INFIX) - 3)
            return next(body + digit for digit in "0123456789" if passes_luhn(body + digit))
        case Kind.CHINESE_ID:
            serial = _serial(number, 7)
            birthday = date(1970, 1, 1) + timedelta(int(serial[:4]))
            bodies = (f"{_ID_REGION}{digit}{birthday:%Y%m%d}{serial[4:]}" for digit in "01")
            # The check digit X, which stands for 10, is avoided, because a call may pass the ID as a number.
            return next(f"{body}{check}" for body in bodies if (check := _id_check_digit(body)) < 10)
    return _KEY_PREFIX + _serial(number, min(len(value), 48) - len(_KEY_PREFIX))


def _id_check_digit(body: str) -> int:
    """Returns the check digit, from 0 to 10, for the first 17 digits of a Chinese ID number (ISO 7064, MOD 11-2)."""
    return (1 - sum(int(digit) * 2 ** (17 - index) for index, digit in enumerate(body))) % 11
