"""Turning the JSON of a run's files into dataclasses, with an error that names a damaged file."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fctrain.errors import FctrainError

T = TypeVar("T")


def parse_as(kind: type[T], value: Any, path: Path) -> T:
    """Returns the parsed JSON `value` as the type `kind`, or raises an error that calls its file, `path`, damaged."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its content"
        raise FctrainError(f"{path} is damaged ({where}: {first['msg']}).") from error
