"""Reads the rows of a JSON file one at a time, in bounded memory: JSON Lines, an array, or indented objects."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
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
_ANY_CHARACTER = re.compile(r".", re.DOTALL)
_END_OF_LINE = re.compile(r"\n")


def json_rows(path: Path, *, gzipped: bool = False) -> Iterator[tuple[int | None, Any | RowError]]:
    """Yields each row's line number (None outside JSON Lines) and its value. An unreadable row gives a RowError."""
    with (_open_gzipped if gzipped else open_text)(path) as file:
        stream = _Stream(file)
        if "\0" in stream.text[:4]:
            raise FctrainError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        if _spans_lines(stream.text.lstrip()):
            yield from ((None, value) for value in _values(path, stream))
        else:
            yield from _lines(stream)


@contextmanager
def _open_gzipped(path: Path) -> Iterator[TextIO]:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise FctrainError(f"{path} cannot be read as UTF-8 text in a gzip file: {error}.") from error


def _spans_lines(start: str) -> bool:
    """Whether a file that starts with this text is an array or has rows of several lines, unlike JSON Lines."""
    if start.startswith("[") or _LONE_BRACE.match(start):
        return True
    try:
        return "\n" in start[: strict_json.decode(start)[1]]
    except ValueError:
        return False


class _Stream:
    """Reads a large file a chunk at a time. `find` advances to a delimiter, and `take` returns the text up to there.

    A row's text is discarded once it exceeds `MAX_ROW_BYTES`, so that a broken file cannot fill the memory.
    """

    def __init__(self, file: TextIO) -> None:
        self.file, self.text = file, file.read(CHUNK)
        self.start = self.position = 0
        self.overflowed = False

    def find(self, pattern: re.Pattern[str]) -> str:
        """Moves past the next character that `pattern` matches, and returns it. Returns an empty string at the end."""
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
        """Returns the text that `find` has moved over since the last `take`, or None if it exceeds `MAX_ROW_BYTES`."""
        text, overflowed = self.text[self.start : self.position].removesuffix("\n"), self.overflowed
        self.start, self.overflowed = self.position, False
        # A character takes at most four bytes, so a short text need not be encoded to be measured.
        too_long = 4 * len(text) > MAX_ROW_BYTES and len(text.encode()) > MAX_ROW_BYTES
        return None if overflowed or too_long else text


def _lines(stream: _Stream) -> Iterator[tuple[int, Any]]:
    number, more = 0, True
    while more:
        number += 1
        more = bool(stream.find(_END_OF_LINE))
        if (text := stream.take()) is None or text.strip():
            yield number, _parse(text)


def _values(path: Path, stream: _Stream) -> Iterator[Any]:
    """Yields the items of a JSON array, or the objects that follow one another in the file."""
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
        except ValueError:  # the row is invalid, or goes on past the buffer
            if first not in '{["' or not _skip_value(stream):
                raise FctrainError(f"{path} is not valid JSON: row {rows} is broken or cut short.") from None
            value = _parse(stream.take())
        yield value
        first = stream.find(_NEXT_ROW)
    if is_array and not first:
        raise FctrainError(f"{path} is not valid JSON: the array is cut short after row {rows}.")
    if is_array and stream.find(_NEXT_ROW):
        raise FctrainError(f"{path} has more text after its array. In JSON Lines, each row must be an object.")


def _skip_value(stream: _Stream) -> bool:
    """Moves past a value by counting its brackets, without parsing it. Returns False if the file ends first."""
    depth = 0
    while mark := stream.find(_STRUCTURE):
        if mark == '"':
            while (end := stream.find(_END_OF_STRING)) == "\\":
                stream.find(_ANY_CHARACTER)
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
    """Parses one row, or returns the RowError that says why it cannot be parsed."""
    if text is None:
        return too_large()
    text = text.removeprefix("\ufeff").strip()  # files that were joined with `cat` may have a BOM each
    try:
        value, end = strict_json.decode(text)
    except json.JSONDecodeError as error:
        return RowError("invalid_json", f"not valid JSON at character {error.pos + 1} of the row: {error.msg}")
    except ValueError as error:
        return RowError("invalid_json", f"the row cannot be read: {error}")
    if text[end:].strip(", \t"):
        return RowError("invalid_json", f"not valid JSON: there is extra text at character {end + 1} of the row")
    return value
