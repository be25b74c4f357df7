"""Whether an argument's value can be found in a conversation, or would have to be invented."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fctrain.chat.conversation import Assistant, Message

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_SPELLED = {
    str(number): spellings.split("/")
    for number, spellings in enumerate(
        [
            "zero/零",
            "one/一",
            "two/二/两",
            "three/三",
            "four/四",
            "five/五",
            "six/六",
            "seven/七",
            "eight/八",
            "nine/九",
        ]
    )
} | {"10": ["ten", "十"]}


def scalars(value: Any) -> Iterator[str]:
    """The strings and numbers in a JSON value, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars(item)
    elif isinstance(value, float):
        yield str(value).removesuffix(".0")
    elif value not in (None, "") and not isinstance(value, bool):
        yield str(value)


def searchable(messages: Sequence[Message], *others: str) -> str:
    """The messages' text and their calls' values, in the form that `mentions` searches."""
    calls = [call.arguments for message in messages if isinstance(message, Assistant) for call in message.calls]
    return _plain("\n".join([*(message.content for message in messages), *scalars(calls), *others]))


def mentions(text: str, value: str) -> bool:
    return any(_stands_alone(text, spelling) for spelling in [_plain(value), *_SPELLED.get(value, ())])


def _plain(text: str) -> str:
    return _THOUSANDS.sub("", text).casefold()


def _stands_alone(text: str, part: str) -> bool:
    """12 is not found in 120, nor `ann` in `planning`. It is in `12kg`, and anywhere between Chinese characters."""

    def continues(outer: str, inner: str) -> bool:
        return (outer + inner).isascii() and bool(outer) and ((outer + inner).isdigit() or (outer + inner).isalpha())

    start = text.find(part)
    while start >= 0:
        stop = start + len(part)
        if not continues(text[max(start - 1, 0) : start], part[0]) and not continues(text[stop : stop + 1], part[-1]):
            return True
        start = text.find(part, start + 1)
    return False
