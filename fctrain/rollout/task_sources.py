"""Where tasks come from: a file, rows in memory, or a name such as `test:500` for tasks that a class generates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fctrain.data.sources import RawRow, RowSource, read_source
from fctrain.errors import FctrainError
from fctrain.files import read_yaml

DEFAULT_GENERATED_TASKS = 200

_GENERATED = re.compile(r"(train|validation|test)(?::([0-9]{1,9}))?")


@dataclass(frozen=True, slots=True)
class GeneratedSource:
    """A request for the first `count` tasks that an environment generates for a split."""

    split: str
    count: int

    def __str__(self) -> str:
        return f"{self.split}:{self.count}"


def generated_source(source: RowSource) -> GeneratedSource | None:
    """Parses `SPLIT` or `SPLIT:COUNT`. Returns None for any other source, and for a file of that name."""
    match = _GENERATED.fullmatch(source) if isinstance(source, str) else None
    if not match or Path(match[0]).is_file():
        return None
    return GeneratedSource(match[1], int(match[2] or DEFAULT_GENERATED_TASKS))


def is_yaml(source: RowSource) -> bool:
    return isinstance(source, str) and Path(source).suffix.lower() in (".yaml", ".yml")


def yaml_rows(file: str) -> Iterator[RawRow]:
    """Yields the entries of a YAML file that holds a list, or the one object that it holds."""
    path = Path(file).expanduser()
    if not path.exists():
        raise FctrainError(f"{file}: there is no such file.")
    value = read_yaml(path)
    if not value:
        raise FctrainError(f"{file} has no cases.")
    rows = value if isinstance(value, list) else [value]
    return (RawRow(file, number, None, row) for number, row in enumerate(rows, 1))


def stored_rows(source: RowSource) -> Iterator[RawRow]:
    """Yields the tasks of a file or of rows in memory, as JSON. They may be wrapped in `{tasks: [...]}`."""
    for row in yaml_rows(str(source)) if is_yaml(source) else read_source(source):
        match row.value:
            case {"tasks": list(tasks), **others} if not others:
                yield from (RawRow(row.file, number, None, task) for number, task in enumerate(tasks, 1))
            case _:
                yield row
