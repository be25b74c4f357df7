"""Reads the rows of a source as plain JSON values. A source is a file, a data set, or rows in memory.

Files are never loaded with `datasets`, because Arrow changes JSON values (see `arrow.py`). For a data set's folder or
Hub name, `datasets` only finds the files (see `data_sets.py`).
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.data.sources.data_sets import folder_files, hub_files, hub_location
from fctrain.data.sources.json_files import json_rows
from fctrain.data.sources.memory import json_row
from fctrain.errors import FctrainError, RowError


@dataclass(frozen=True, slots=True)
class RawRow:
    """A row as JSON, before its format is recognised."""

    file: str
    number: int  # counts rows from 1
    line: int | None  # only JSON Lines has one
    value: Any  # a RowError, if the row cannot be read


@dataclass(frozen=True, eq=False)
class MemoryRows:
    """Data rows that are passed from Python instead of in a file. `name` stands for the file in error messages."""

    rows: Iterable[Any]  # a list, or a `datasets` object
    name: str = "<rows>"

    def __str__(self) -> str:
        return self.name


RowSource = str | MemoryRows  # a string names a file, or a data set's folder or Hub name
Data = str | os.PathLike[str] | Iterable[Any]  # what a public function takes: see `sources_of`


def sources_of(data: Data, name: str = "rows") -> list[RowSource]:
    """Converts the `data` argument of a public function, such as `train`, to a list of paths and `MemoryRows`.

    `data` is a path, a list or a generator of dicts, one dict, a `datasets` object or a pandas DataFrame. It may also
    be a list of those, as in `["a.jsonl", rows]`. Error messages refer to in-memory rows as `<name>`.
    """
    if source := _single_source(data, f"<{name}>"):
        return [source]
    items = _items_of(data, name)
    if not any(isinstance(item, Mapping | RowError) and not _is_from_datasets(item) for item in items):
        return [_listed_source(item, f"{name} {number}") for number, item in enumerate(items, 1)]
    for item in items:
        if isinstance(item, str | os.PathLike):
            cure = 'Put the rows in a list of their own, as in ["a.jsonl", rows]'
            raise FctrainError(f"<{name}> mixes rows with paths, such as {os.fspath(item)[:80]!r}. {cure}.")
    return [MemoryRows(items, f"<{name}>")]


def splits_of(data: Data | None) -> list[str]:
    """The names of a `DatasetDict`'s splits. Any other data has none."""
    return [str(name) for name in data] if isinstance(data, Mapping) and _is_from_datasets(data) else []


def _listed_source(data: Any, name: str) -> RowSource:
    return _single_source(data, f"<{name}>") or MemoryRows(_items_of(data, name), f"<{name}>")


def _single_source(data: Any, label: str) -> RowSource | None:
    """Returns `data` as one source, or None if it is a plain list or generator, which may hold several sources."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    if isinstance(data, MemoryRows):
        return data
    if _is_from_datasets(data):
        return MemoryRows(data, label)
    if isinstance(data, Mapping):
        return MemoryRows([data], label)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return MemoryRows(data.astype(object).where(data.notna(), None).to_dict("records"), label)
    return None


def _items_of(data: Any, name: str) -> list[Any]:
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise FctrainError(f"<{name}> must be a path, a list of dicts or a Dataset, not {type(data).__name__}.")
    if isinstance(data, Iterator):
        # A generator may yield one dict again and again, changing it in between, so each row is copied as it comes.
        items = [json_row(item) if type(item) is dict else item for item in data]
    else:
        items = list(data)
    if not items:
        raise FctrainError(f"<{name}> has no rows.")
    return items


def _is_from_datasets(value: Any) -> bool:
    """Whether the value is a `Dataset`, a `DatasetDict` or the like. It avoids importing `datasets`, which is slow."""
    datasets = sys.modules.get("datasets")
    if not datasets:
        return False
    kinds = (datasets.Dataset, datasets.IterableDataset, datasets.DatasetDict, datasets.IterableDatasetDict)
    return isinstance(value, kinds)


def read_source(source: RowSource, split: str = "train", tools: Sequence[ToolSpec] = ()) -> Iterator[RawRow]:
    """Yields each row of a file, a data set or a list as a JSON value, with its location.

    `split` chooses among a data set's splits. `tools` is used only for a `datasets` object: if a row lists no tools,
    these schemas serve to undo Arrow's changes to its call arguments.
    """
    if isinstance(source, MemoryRows):
        yield from _numbered(source.name, ((None, row) for row in _memory_rows(source, split, tools)))
        return
    for label, file in files_of(source, split):
        if label.lower().endswith((".zip", ".zst", ".tar.gz", ".tgz", ".bz2", ".xz")):
            raise FctrainError(f"{label} is compressed in another way than with gzip. Unpack it first.")
        is_parquet = label.lower().endswith((".parquet", ".parq", ".pq"))
        rows = _parquet_rows(file) if is_parquet else json_rows(file, gzipped=label.lower().endswith(".gz"))
        yield from _numbered(label, rows)


def _numbered(label: str, rows: Iterable[tuple[int | None, Any]]) -> Iterator[RawRow]:
    number = 0
    for number, (line, value) in enumerate(rows, 1):
        yield RawRow(label, number, line, value)
    if not number:
        raise FctrainError(f"{label} has no rows.")


def _memory_rows(source: MemoryRows, split: str, tools: Sequence[ToolSpec]) -> Iterator[Any]:
    rows = source.rows
    if _is_from_datasets(rows):
        from fctrain.data.sources.arrow import restored_rows

        rows = restored_rows(_split_of(rows, source.name, split), source.name, tools)
    return map(json_row, rows)


def _split_of(splits: Any, name: str, split: str) -> Any:
    if not isinstance(splits, Mapping):
        return splits
    if split not in splits:
        raise FctrainError(f"{name} has no split named {split}; it has {', '.join(map(str, splits))}.")
    return splits[split]


def files_of(name: str, split: str = "train") -> list[tuple[str, Path]]:
    """Returns (name for error messages, local path) for each data file of a path, a data set's folder or a Hub name."""
    if location := hub_location(name):
        return hub_files(location, split)
    path = Path(name).expanduser()
    if path.is_dir():
        return [(str(file), file) for file in folder_files(path, split, name)]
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
