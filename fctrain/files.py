"""Reading users' text files, and writing ours so that a crash leaves the whole result or none of it."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import yaml

from fctrain.errors import FctrainError


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise FctrainError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


class _JsonScalars(yaml.SafeLoader):
    """Only JSON's spellings are numbers and booleans. PyYAML would change `no`, `007`, `12:30` and dates."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep the last of two equal keys, and so lose a list entry that lacks its dash."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


for _tag, _spelling in {
    "null": "~|null|",
    "bool": "[Tt]rue|[Ff]alse",
    "int": r"-?(0|[1-9]\d*)",
    "float": r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?",
    "merge": "<<",
}.items():
    _JsonScalars.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_spelling})$", re.ASCII), None)


def read_yaml(path: Path) -> Any:
    with open_text(path) as file:
        try:
            return yaml.load(file, _JsonScalars)
        except yaml.YAMLError as error:
            raise FctrainError(f"{path} is not valid YAML: {error}") from error


def read_json(path: Path) -> Any:
    with open_text(path) as file:
        try:
            return json.load(file)
        except json.JSONDecodeError as error:
            raise FctrainError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from error


def read_versioned(path: Path, newest: int) -> Any:
    """A JSON file of ours, which must not be from a later release."""
    match value := read_json(path):
        case {"format_version": int(version)} if version > newest:
            raise FctrainError(f"{path} is in format {version}. Upgrade fctrain to open it.")
    return value


def read_json_or_yaml(path: Path) -> Any:
    return read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder, and move it to `path` once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    yield scratch
    for written in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
        with written.open("rb") as file:
            os.fsync(file.fileno())
    scratch.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def append_json_line(path: Path, value: Any) -> None:
    """One appending write, so threads do not interleave. It begins a line, in case a crash cut the last one short."""
    with path.open("ab", buffering=0) as file:
        file.write(f"\n{json.dumps(value, ensure_ascii=False)}".encode())


def read_appended_lines(path: Path) -> list[dict[str, Any]]:
    """The objects that `append_json_line` has saved. A line that a crash cut short is skipped."""
    if not path.exists():
        return []
    values = []
    for line in path.read_bytes().split(b"\n"):
        with suppress(ValueError):
            values.append(json.loads(line.decode()))
    return [value for value in values if isinstance(value, dict)]


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
