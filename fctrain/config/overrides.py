"""Converts command-line overrides and Python dicts of settings into one form: a list of `Assignment` objects."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral, Real
from typing import Any

from fctrain.config.hydra_state import parse_overrides
from fctrain.config.moved import current_interpolations, current_name, current_settings
from fctrain.errors import FctrainError

# In an override's value, this matches a quoted string, or captures a bare one between brackets and commas.
_VALUE_PART = re.compile(r"""'[^']*'|"[^"]*"|([^\s,:\[\]{}][^,\[\]{}]*)""")


@dataclass(frozen=True)
class Assignment:
    """One `key=value` that the user gave, such as `sft.epochs=1`. A renamed setting has its current key here."""

    key: str
    value: Any
    deletes: bool = False  # It was written as `~key`, which puts the setting back to its default.


def from_command_line(overrides: Sequence[str]) -> list[Assignment]:
    """Parses overrides in Hydra's grammar. `key=`, `+key=` and `++key=` all set the key."""
    assignments = []
    for text in overrides:
        if text.startswith("recipe="):  # A path, which may hold any character.
            assignments.append(Assignment("recipe", text.removeprefix("recipe=").strip("'\"")))
            continue
        [parsed] = parse_overrides([_quoted(text)])
        key = parsed.get_key_element().lstrip("+~")
        if parsed.is_sweep_override():
            raise FctrainError(
                f"{text} has several values. Add --multirun for a run with each, or write a list as {key}=[A,B]."
            )
        if parsed.is_delete():
            # A key without a dot may be a group of presets, such as `drills`, which `MOVED` spells with its `=`.
            name = current_name(key if "." in key else f"{key}=") or key
            assignments.append(Assignment(name.removesuffix("="), parsed.value(), deletes=True))
        else:
            value = current_interpolations(parsed.value())
            assignments += [Assignment(*setting) for setting in current_settings(key, value)]
    return assignments


def from_python(settings: Mapping[str, Any]) -> list[Assignment]:
    """Converts {"sft.epochs": 1} or {"sft": {"epochs": 1}} to assignments. A `${...}` in a string stays plain text."""
    if not isinstance(settings, Mapping):
        raise FctrainError(f"The settings must be a dict, such as {{'dpo.rounds': 0}}, not {settings!r}.")
    assignments = []
    for key, value in settings.items():
        assignments += [Assignment(*setting) for setting in current_settings(str(key), literal(value))]
    return assignments


def literal(value: Any) -> Any:
    """Prepares a Python value so that OmegaConf gives it back unchanged, by escaping `${...}` and `???` in strings.

    Paths, tuples and NumPy's numbers become strings, lists and Python numbers.
    """
    if isinstance(value, str) and value == "???":  # OmegaConf's mark for a missing value has no escape.
        return "??${oc.decode:'?'}"
    if isinstance(value, str | os.PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(value))
    if isinstance(value, Mapping):
        return {key: literal(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [literal(inner) for inner in value]
    if isinstance(value, Real) and not isinstance(value, bool):  # This includes NumPy's numbers.
        return int(value) if isinstance(value, Integral) else float(value)
    return value


def split_sweep(overrides: Sequence[str]) -> tuple[list[str], list[tuple[str, ...]]]:
    """Splits overrides into those with one value, and every combination of the values of those with several.

    For example, ["recipe=smoke", "seed=0,1"] gives (["recipe=smoke"], [("seed=0",), ("seed=1",)]).
    """
    fixed, axes = [], []
    for text, parsed in zip(overrides, parse_overrides([_quoted(text) for text in overrides]), strict=True):
        if parsed.is_sweep_override():
            axes.append([f"{parsed.get_key_element()}={value}" for value in parsed.sweep_string_iterator()])
        else:
            fixed.append(text)
    return fixed, list(product(*axes))


def _quoted(override: str) -> str:
    """Quotes the bare values that Hydra's grammar refuses, such as a path in Chinese or `data (1).jsonl`."""
    key, equals, value = override.partition("=")
    if value.isascii() and not re.search(r"\s\(|^~|=", value):
        return override

    def quote(match: re.Match[str]) -> str:
        bare = match[1]
        if not bare or re.fullmatch(r"(\w+: *)?[\w./-]+ *", bare, re.ASCII):
            return match[0]
        text = re.sub(r"^(path|split): *", "", bare)
        label = bare.removesuffix(text)
        return label + "'" + text.strip().replace("'", r"\'") + "'"

    return key + equals + _VALUE_PART.sub(quote, value)
