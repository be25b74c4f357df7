"""Turns plain data into a Config, or explains each mistake in one line."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from fctrain.config.settings import BUILT_IN_STAGES, Config, default_settings
from fctrain.errors import FctrainError

_TYPES = ("bool", "str")


def validate(values: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise FctrainError("\n".join(dict.fromkeys(map(_describe, error.errors())))) from error


def no_such_setting(key: str) -> str:
    """Returns the error message for an unknown setting, which suggests the known key that is spelled most like it."""
    close = get_close_matches(key, [known for known in _keys(default_settings()) if known != key], n=1)
    advice = f"Did you mean {close[0]}?" if close else "`--cfg` lists them."
    return f"There is no setting {key}. {advice}"


def _describe(error: Mapping[str, Any]) -> str:
    # pydantic also puts the members of a union, such as `bool` or `constrained-int`, into an error's location.
    key = ".".join(part for part in map(str, error["loc"]) if re.fullmatch(r"\w+", part) and part not in _TYPES)
    if error["type"] == "extra_forbidden":
        return no_such_setting(max([key, *_keys(error["input"], f"{key}.")], key=len))
    if error["type"] == "missing" and error["loc"][0] == "stages":
        return f"{key} is missing. A stage needs `rows` unless it is one of {', '.join(BUILT_IN_STAGES)}."
    if error["type"] == "missing":
        return f"{key} is missing."
    reason = error["ctx"]["error"] if error["type"] == "value_error" else error["msg"]
    return f"{key}={error['input']}: {reason}." if key else f"{reason}."


def _keys(value: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{prefix}{name}"
            yield from _keys(inner, f"{prefix}{name}.")
