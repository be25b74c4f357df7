"""The rows of a file or a data set, as plain JSON values. None passes through Arrow's type inference."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.data.sources.json_files import json_rows
from fctrain.errors import FctrainError

_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+", re.ASCII)
_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".txt", ".gz")


@dataclass(frozen=True, slots=True)
class RawRow:
    file: str
    number: int  # from 1
    line: int | None  # in JSON Lines
    value: Any  # a RowError, if the row cannot be read


@dataclass(frozen=True)
class MemoryRows:
    """Rows that a program holds, in place of a file. Messages call them by `name`."""

    rows: Sequence[Any]
    name: str = "<rows>"

    def __str__(self) -> str:
        return self.name


RowSource = str | MemoryRows  # a string names a file, or a data set's folder or Hub name
Data = str | os.PathLike[str] | Iterable[Any]  # what the Python API takes: paths, rows, or a `datasets.Dataset`


def sources_of(data: Data) -> list[RowSource]:
    items = [data] if isinstance(data, str | os.PathLike) else list(data)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return [MemoryRows(items)]


def read_source(source: RowSource, split: str = "train") -> Iterator[RawRow]:
    if isinstance(source, MemoryRows):
        yield from (RawRow(source.name, number, None, row) for number, row in enumerate(source.rows, 1))
        return
    for label, file in files_of(source, split):
        if label.lower().endswith((".gz", ".zip", ".zst")):
            raise FctrainError(f"{label} is compressed. Unpack it first.")
        rows = _parquet_rows(file) if label.lower().endswith((".parquet", ".parq", ".pq")) else json_rows(file)
        number = 0
        for number, (line, value) in enumerate(rows, 1):
            yield RawRow(label, number, line, value)
        if not number:
            raise FctrainError(f"{label} has no rows.")


def files_of(name: str, split: str = "train") -> list[tuple[str, Path]]:
    path = Path(name).expanduser()
    if path.is_dir() or (not path.exists() and _HUB_NAME.fullmatch(name) and path.suffix not in _FILE_SUFFIXES):
        return _data_set_files(str(path), split)
    if not path.exists():
        raise FctrainError(f"{name}: there is no such file.")
    return [(name, path)]


def _parquet_rows(path: Path) -> Iterator[tuple[None, Any]]:
    from pyarrow import ArrowInvalid, parquet

    try:
        file = parquet.ParquetFile(path)
    except ArrowInvalid as error:
        raise FctrainError(f"{path} is not a Parquet file: {error}") from error
    columns = "\n".join(f"{field.name}: {field.type}" for field in file.schema_arrow)
    if nested := re.search(r"\b(arguments|parameters|args|input_schema|inputSchema): struct<", columns):
        raise FctrainError(
            f"{path} stores `{nested[1]}` as a struct, which cannot tell a missing key from null or 1 from 1.0. "
            "Store it as a JSON string, or use JSON Lines."
        )
    return ((None, row) for batch in file.iter_batches(1024) for row in batch.to_pylist())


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
