"""The rows of a JSON file, one at a time and in bounded memory: JSON Lines, an array, or indented objects."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from fctrain.chat import strict_json
from fctrain.errors import FctrainError, RowError
from fctrain.files import open_text

MAX_ROW_BYTES = 16 << 20
CHUNK = 1 << 20

_LONE_BRACE = re.compile(r"\{[ \t]*\n")
_NEXT_ROW = re.compile(r"[^\s,]")
_STRUCTURE = re.compile(r'["\[\]{}]')
_END_OF_STRING = re.compile(r'["\\]')
_ANY = re.compile(r".", re.DOTALL)
_END_OF_LINE = re.compile(r"\n")


def json_rows(path: Path) -> Iterator[tuple[int | None, Any | RowError]]:
    """Each row, with its line if it has one to itself."""
    with open_text(path) as file:
        stream = _Stream(file)
        if "\0" in stream.text[:4]:
            raise FctrainError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        if _spans_lines(stream.text.lstrip()):
            yield from ((None, value) for value in _values(path, stream))
        else:
            yield from _lines(stream)


def _spans_lines(start: str) -> bool:
    """Whether a file that starts so has more than a line to a row."""
    if start.startswith("[") or _LONE_BRACE.match(start):
        return True
    try:
        return "\n" in start[: strict_json.decode(start)[1]]
    except ValueError:
        return False


class _Stream:
    """A window on a file. It keeps the text from `start`, unless that grows past what a row may be."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.text = file, file.read(CHUNK)
        self.start = self.position = 0
        self.overflowed = False

    def find(self, pattern: re.Pattern[str]) -> str:
        """Move past the next character that `pattern` matches, and return it. At the file's end, return ""."""
        while not (match := pattern.search(self.text, self.position)):
            kept = self.text[self.start :]
            if len(kept) > MAX_ROW_BYTES:
                kept, self.overflowed = "", True
            self.text, self.start, self.position = kept + self.file.read(CHUNK), 0, len(kept)
            if len(self.text) == len(kept):
                return ""
        self.position = match.end()
        return match[0]

    def take(self) -> str | None:
        """The text passed since the last take, or None if it is too long for a row."""
        text, overflowed = self.text[self.start : self.position].removesuffix("\n"), self.overflowed
        self.start, self.overflowed = self.position, False
        return None if overflowed or (4 * len(text) > MAX_ROW_BYTES and len(text.encode()) > MAX_ROW_BYTES) else text


def _lines(stream: _Stream) -> Iterator[tuple[int, Any]]:
    number, more = 0, True
    while more:
        number, more = number + 1, bool(stream.find(_END_OF_LINE))
        if (text := stream.take()) is None or text.strip():
            yield number, _parse(text)


def _values(path: Path, stream: _Stream) -> Iterator[Any]:
    first, rows = stream.find(_NEXT_ROW), 0
    if is_array := first == "[":
        first = stream.find(_NEXT_ROW)
    while first and not (is_array and first == "]"):
        rows += 1
        stream.start = stream.position = stream.position - 1
        try:
            value, end = strict_json.decode(stream.text, stream.start)
            stream.position = end
            value = too_large() if stream.take() is None else value
        except ValueError:  # the row is faulty, or goes on past the window
            if first not in '{["' or not _pass_value(stream):
                raise FctrainError(f"{path} is not valid JSON: row {rows} is broken or cut short.") from None
            value = _parse(stream.take())
        yield value
        first = stream.find(_NEXT_ROW)
    if is_array and not first:
        raise FctrainError(f"{path} is not valid JSON: the array is cut short after row {rows}.")
    if is_array and stream.find(_NEXT_ROW):
        raise FctrainError(f"{path} has more text after its array. In JSON Lines, each row must be an object.")


def _pass_value(stream: _Stream) -> bool:
    """Move past a value by its brackets and quotes alone, and say whether it ends."""
    depth = 0
    while mark := stream.find(_STRUCTURE):
        if mark == '"':
            while (end := stream.find(_END_OF_STRING)) == "\\":
                stream.find(_ANY)
            if not end:
                break
        else:
            depth += 1 if mark in "[{" else -1
        if not depth:
            return True
    return False


def too_large() -> RowError:
    return RowError("too_large", f"the row is larger than {MAX_ROW_BYTES >> 20} MiB")


def _parse(text: str | None) -> Any:
    if text is None:
        return too_large()
    try:
        value, end = strict_json.decode(text := text.removeprefix("\ufeff").strip())  # `cat` leaves a BOM
    except json.JSONDecodeError as error:
        return RowError("invalid_json", f"not valid JSON at character {error.pos + 1} of the row: {error.msg}")
    except ValueError as error:
        return RowError("invalid_json", f"the row cannot be read: {error}")
    if text[end:].strip(", \t"):
        return RowError("invalid_json", f"not valid JSON: there is extra text at character {end + 1} of the row")
    return value
