"""The rows of a file or a data set, as plain JSON values. None passes through Arrow's type inference."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.chat.strict_json import unique_keys
from fctrain.errors import FctrainError, RowError
from fctrain.files import open_text

_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+", re.ASCII)
_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".txt", ".gz")
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_LONE_BRACE = re.compile(r"\s*\{[ \t]*\n")


@dataclass(frozen=True, slots=True)
class RawRow:
    file: str
    number: int  # the line in JSON Lines, and otherwise the row's place; from 1
    value: Any | RowError


def read_source(name: str, split: str = "train") -> Iterator[RawRow]:
    path = Path(name).expanduser()
    if path.is_dir() or (not path.exists() and _HUB_NAME.fullmatch(name) and path.suffix not in _FILE_SUFFIXES):
        files = _data_set_files(str(path), split)
    elif path.exists():
        files = [(name, path)]
    else:
        raise FctrainError(f"{name}: there is no such file.")
    for label, file in files:
        rows = _parquet_rows(file) if file.suffix == ".parquet" else _json_rows(file)
        number = 0
        for number, value in rows:
            yield RawRow(label, number, value)
        if not number:
            raise FctrainError(f"{label} has no rows.")


def _json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    with open_text(path) as file:
        text = file.read()
    if text.lstrip().startswith("[") or _LONE_BRACE.match(text):
        return enumerate(map(_parse, _row_texts(path, text)), 1)
    return ((number, _parse(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _row_texts(path: Path, text: str) -> Iterator[str]:
    """The elements of an array, or indented objects one after another. A syntax error here spoils the whole file."""
    decoder = json.JSONDecoder()
    position, end = 0, len(text.rstrip())
    try:
        if text.lstrip().startswith("["):
            decoder.decode(text)
            position, end = text.index("[") + 1, end - 1
        while (gap := _BETWEEN_ROWS.match(text, position)) and gap.end() < end:
            _, position = decoder.raw_decode(text, gap.end())
            yield text[gap.end() : position]
    except json.JSONDecodeError as error:
        raise FctrainError(f"{path}: not valid JSON at line {error.lineno}: {error.msg}.") from error
    except RecursionError as error:
        raise FctrainError(f"{path}: the JSON is nested too deeply.") from error


def _parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        return RowError("invalid_json", f"not valid JSON at column {error.colno}: {error.msg}")
    except (ValueError, RecursionError) as error:
        return RowError("invalid_json", f"not valid JSON: {error}")


def _parquet_rows(path: Path) -> Iterator[tuple[int, Any]]:
    from pyarrow import ArrowInvalid, parquet

    try:
        table = parquet.read_table(path)
    except ArrowInvalid as error:
        raise FctrainError(f"{path} is not a Parquet file: {error}") from error
    if nested := re.search(
        r"\b(arguments|parameters): struct<", "\n".join(f"{f.name}: {f.type}" for f in table.schema)
    ):
        raise FctrainError(
            f"{path} stores `{nested[1]}` as a struct, which cannot tell a missing key from null or 1 from 1.0. "
            "Store it as a JSON string, or use JSON Lines."
        )
    return enumerate(table.to_pylist(), 1)


def _data_set_files(name: str, split: str) -> list[tuple[str, Path]]:
    """`datasets` finds and downloads the files of a split, and does not read them."""
    from datasets import DownloadManager, load_dataset_builder

    try:
        splits = load_dataset_builder(name).config.data_files
        if split not in splits:
            raise FctrainError(f"{name} has no split named {split}; it has {', '.join(map(str, splits))}.")
        locations = [str(location) for location in splits[split]]
        local = DownloadManager().download(locations)
    except (OSError, ValueError) as error:
        raise FctrainError(f"{name} is not a file, and cannot be opened as a data set: {error}") from error
    return [(location, Path(file)) for location, file in zip(locations, local, strict=True)]
