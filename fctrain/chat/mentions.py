"""Finds out whether a conversation mentions an argument's value, or the model would have to invent it."""

import re
from collections.abc import Sequence
from typing import Any

from fctrain.chat.conversation import Assistant, Message

_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3})")  # A pattern that starts with a literal is found much faster.
_NUMBER_WORDS = {
    "0": ("zero", "零"),
    "1": ("one", "一"),
    "2": ("two", "二", "两"),
    "3": ("three", "三"),
    "4": ("four", "四"),
    "5": ("five", "五"),
    "6": ("six", "六"),
    "7": ("seven", "七"),
    "8": ("eight", "八"),
    "9": ("nine", "九"),
    "10": ("ten", "十"),
}


def scalars(value: Any) -> list[str]:
    """Returns the strings and numbers nested in a JSON value, as text. Keys, booleans, nulls and "" are skipped."""
    if isinstance(value, str):
        return [value] if value else []
    if isinstance(value, dict | list):
        found = []
        for item in value.values() if isinstance(value, dict) else value:
            found += scalars(item)
        return found
    if isinstance(value, float):
        return [str(value).removesuffix(".0")]
    return [] if value is None or isinstance(value, bool) else [str(value)]


def searchable(messages: Sequence[Message], *others: str) -> str:
    """Returns one lower-case text of the messages, their calls' values and `others`, for `mentions` to search."""
    if not messages:
        return _normalize("\n".join(others))
    texts = [message.content for message in messages]
    for message in messages:
        if isinstance(message, Assistant):
            for call in message.calls:
                texts += scalars(call.arguments)
    return _normalize("\n".join([*texts, *others]))


def mentions(text: str, value: str) -> bool:
    """Whether `value` occurs in `text` as a whole word or number. The text must have been prepared by `searchable`.

    Numbers up to ten may be written as words, so "three days" mentions "3".
    """
    if _stands_alone(text, _normalize(value)):
        return True
    return value in _NUMBER_WORDS and any(_stands_alone(text, word) for word in _NUMBER_WORDS[value])


def _normalize(text: str) -> str:
    return (_THOUSANDS.sub("", text) if "," in text else text).casefold()


def _stands_alone(text: str, part: str) -> bool:
    """Whether `part` occurs in `text` other than inside a longer word or number.

    12 is not found in 120, nor `ann` in `planning`. 12 is found in `12kg`, and anything between Chinese characters is.
    """
    start = text.find(part)
    while start >= 0:
        stop = start + len(part)
        before, after = text[start - 1] if start else "", text[stop : stop + 1]
        if not _continues(before, part[0]) and not _continues(after, part[-1]):
            return True
        start = text.find(part, start + 1)
    return False


def _continues(outer: str, inner: str) -> bool:
    """Whether two adjacent characters belong to one English word or one number. `outer` is "" at the text's edge."""
    both = outer + inner
    return bool(outer) and both.isascii() and (both.isdigit() or both.isalpha())
