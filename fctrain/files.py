"""Reads text, JSON and YAML files, and writes files so that a crash leaves the whole result or none of it."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import yaml

from fctrain.errors import FctrainError, wrap_os_errors

MAX_ALIAS_GROWTH = 1000  # allows thousands of short test cases that each repeat a long tool list
_NODE_SIZE = 10
_HARMLESS_YAML_SIZE = 100_000


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens a UTF-8 file, with or without a byte order mark. Any other encoding gives a FctrainError."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise FctrainError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


class _JsonScalars(yaml.SafeLoader):
    """A YAML loader that reads numbers and booleans as JSON does. PyYAML would convert `no`, `007` and dates too."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuses a repeated key. PyYAML would keep the last one, and so lose a list entry that lacks its dash."""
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
            loader = _JsonScalars(file)
            root = loader.get_single_node()
            limit_aliases(root, path)
            return loader.construct_document(root) if root else None
        except yaml.YAMLError as error:
            raise FctrainError(f"{path} is not valid YAML: {error}") from error
        except RecursionError as error:
            raise FctrainError(f"{path} is nested too deeply to be read.") from error


def limit_aliases(root: yaml.Node | None, path: Path, growth: int = MAX_ALIAS_GROWTH) -> None:
    """Refuses a YAML document that its aliases make endless, or more than `growth` times as large as it is written.

    Aliases of aliases multiply, so ten short lines can stand for a billion values. Each node is measured only once.
    """
    sizes: dict[yaml.Node, int | None] = {}  # in characters, roughly; None while the node is being measured
    written = 0

    def measure(node: yaml.Node) -> int:
        nonlocal written
        if node in sizes:
            if (size := sizes[node]) is None:
                raise FctrainError(f"{path}:{node.start_mark.line + 1}: this value holds an alias of itself.")
            return size
        sizes[node] = None
        size = _NODE_SIZE + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        written += size
        if not isinstance(node, yaml.ScalarNode):
            size += sum(map(measure, chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value))
        sizes[node] = size
        return size

    if root and measure(root) > max(_HARMLESS_YAML_SIZE, growth * written):
        raise FctrainError(
            f"{path}: its aliases make it more than {growth:,} times as large as it is written. "
            "Do not put aliases inside the values that other aliases repeat."
        )


def read_json(path: Path) -> Any:
    """Reads a JSON file. One that is missing, unreadable or damaged gives a FctrainError that names it."""
    with wrap_os_errors(), open_text(path) as file:
        text = file.read()
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise FctrainError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from error
    except (ValueError, RecursionError) as error:  # a number is too long, or the nesting too deep
        raise FctrainError(f"{path} cannot be read as JSON: {error}.") from error


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads a JSON object that fctrain has saved.

    Raises FctrainError if its `format_version` is above `newest`, the latest format that this release can read.
    """
    value = read_json(path)
    if not isinstance(value, dict):
        raise FctrainError(f"{path} is damaged: it must hold a JSON object.")
    version = value.get("format_version", newest)
    if type(version) is not int:
        raise FctrainError(f"{path} is damaged: its format_version must be a whole number.")
    if version > newest:
        raise FctrainError(f"{path} is in format {version}. Upgrade fctrain to open it.")
    return value


def read_json_or_yaml(path: Path) -> Any:
    return read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path at which to write a file or a folder, and renames that to `path` when the block ends.

    A file replaces a file, and a folder replaces a folder with all that is in it. If the block raises, `path` stays as
    it was. Only one writer may use a path at a time, because the temporary name is fixed, which lets the next write
    clean up after a crash.
    """
    scratch, replaced = path.with_name(f".{path.name}.partial"), path.with_name(f".{path.name}.replaced")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(scratch)
    _remove(replaced)
    try:
        yield scratch
        for written in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with written.open("rb") as file:
                os.fsync(file.fileno())
        if path.exists() and path.is_dir() != scratch.is_dir():
            kind = "folder" if path.is_dir() else "file"
            raise FctrainError(f"{path} cannot be written, because a {kind} of that name is in the way.")
        if path.is_dir():  # a rename cannot replace a folder that has files in it
            path.replace(replaced)
        scratch.replace(path)
    finally:
        _remove(scratch)
    _remove(replaced)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def append_json_line(path: Path, value: Any) -> None:
    """Appends `value` to a JSON Lines file in one write, so that the lines of several threads do not interleave.

    The line break comes first, in case a crash cut the last line short.
    """
    with path.open("ab", buffering=0) as file:
        file.write(f"\n{json.dumps(value, ensure_ascii=False)}".encode())


def read_appended_lines(path: Path) -> list[dict[str, Any]]:
    """Returns the objects that `append_json_line` has saved in a file, skipping any line that a crash cut short."""
    if not path.exists():
        return []
    values = []
    for line in path.read_bytes().split(b"\n"):
        with suppress(ValueError):
            values.append(json.loads(line.decode()))
    return [value for value in values if isinstance(value, dict)]


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
