"""Undoes what Arrow does to the JSON in a `datasets` object.

Arrow gives a column one type for all rows. What that changes depends on the feature that holds a value:

- A struct has the keys of all rows, in the order in which they first appeared. A row gets None for those it lacked.
- A float feature holds 1 as 1.0.
- A timestamp feature holds a string that looked like a date.
- A Json feature rounds floats to 10 decimal places, and reads a string such as "7" as the value that it spells.

The tool's schema often settles what was written: an argument that the tool does not declare was absent, and one that
must be an integer was 1. Where it does not, the likelier reading is taken, and a warning says so.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from enum import StrEnum
from typing import Any

from datasets import Dataset, IterableDataset, Json

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolSpec
from fctrain.console import log
from fctrain.data.formats.definitions import read_tools
from fctrain.errors import RowError
from fctrain.tools.schema import JSON_TYPES, find_tool

CURE = "Store tools and arguments as JSON strings, or pass the list of dicts or the file itself"

_TOOL_KEYS = ("tools", "functions")
_NAME_KEYS = ("name", "api", "expected_tool")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "expected_params")
_TEXT_KEYS = ("content", "value", "output", "query")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")  # whose keys are names, not keywords
_VALUE_KEYWORDS = ("default", "const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LIST_KEYWORDS = ("enum", "examples")
_INSIDE_JSON = Json()  # stands for the feature of a value that is nested in a Json feature


class _Guess(StrEnum):
    """The cases in which Arrow has lost what a row said. Each value is a warning that says what was assumed."""

    ABSENT = "Arrow cannot tell a missing key from null, and the key is read as missing"
    NULL = "Arrow cannot tell a missing key from null, and the value is read as null"
    INTEGER = "Arrow cannot tell 1 from 1.0, and the number is read as an integer"
    ORDER = "Arrow gives all rows one order of keys, which may not be the order that was written"
    DATE = "datasets has parsed a string as a timestamp, which is read back as YYYY-MM-DD"
    ROUNDED = "datasets may have rounded the number, since it keeps 10 decimal places"
    PARSED = 'datasets cannot tell a string that holds JSON, such as "7", from the value that it spells'


def restored_rows(data: Dataset | IterableDataset, name: str, tools: Sequence[ToolSpec]) -> Iterator[Any]:
    """Yields each row of a `datasets` object with Arrow's changes undone, or a RowError if that is impossible.

    The tools' schemas guide this, and `tools` serves for rows that list none. After the last row, one warning is logged
    for each kind of guess that had to be made.
    """
    has_transform = isinstance(data, Dataset) and data.format["type"] == "custom"
    features = data.features or {}  # a stream of Python rows has no features, and Arrow has not touched it
    counts: Counter[_Guess] = Counter()
    first: dict[_Guess, str] = {}
    for number, row in enumerate(data if has_transform else data.with_format(None), 1):
        restorer = _Restorer(tools)
        try:
            yield restorer.row(row, features)
        except RowError as error:
            yield error
        for guess, field in restorer.guesses.items():
            counts[guess] += 1
            first.setdefault(guess, f"{name}:{number}: {field}")
    for guess, count in counts.items():
        log.warning("%s: %s. Rows affected: %d. %s.", first[guess], guess, count, CURE)


class _Restorer:
    """Undoes Arrow's changes to one row, and records in `guesses` where it could not be sure.

    Each method takes a value, its `datasets` feature, and its place in the row for warnings, such as `tools[0].name`.
    """

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self.tools = tools
        self.guesses: dict[_Guess, str] = {}  # with the first field at which each was made

    def row(self, row: dict[str, Any], features: Any) -> dict[str, Any]:
        self._find_tools(row, features, "")
        if isinstance(row.get("input"), dict):  # OpenAI's preference files keep the tools there
            self._find_tools(row["input"], _child(features, "input"), "input")
        # Columns keep their nulls. The readers ignore them, and a test case's `expected_tool: null` means "no call".
        return dict.fromkeys(row) | self._envelope(row, features, "")

    def _find_tools(self, holder: dict[str, Any], feature: Any, field: str) -> None:
        for key in _TOOL_KEYS:
            definitions = self._definition(holder.get(key), _child(feature, key), _join(field, key))
            with suppress(RowError):  # the format reader reports it
                self.tools = read_tools(definitions, key) or self.tools

    def _envelope(self, value: Any, feature: Any, field: str) -> Any:
        """Restores the row's outer structure, such as its messages, where nulls can be dropped and key order is free.

        Tool definitions and call arguments inside it are passed to `_definition` and `_data`, which must be exact.
        """
        if isinstance(value, list):
            return [self._envelope(item, _item(feature), f"{field}[{index}]") for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return _plain_scalar(value, feature)
        name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
        restored = {}
        for key, item in value.items():
            inner, at = _child(feature, key), _join(field, key)
            if item is None and isinstance(feature, dict):
                continue
            if key in _TOOL_KEYS:
                restored[key] = self._definition(item, inner, at)
            elif key in _ARGUMENT_KEYS and name and isinstance(item, dict):
                tool = find_tool(self.tools, name)
                restored[key] = self._data(item, inner, at, {"properties": {}} | tool.parameters if tool else {})
            elif key in _TEXT_KEYS and not _holds_parts_or_calls(item):
                restored[key] = self._data(item, inner, at, {} if isinstance(item, dict | list) else {"type": "string"})
            else:
                restored[key] = self._envelope(item, inner, at)
        return restored

    def _definition(self, value: Any, feature: Any, field: str, *, keys_are_names: bool = False) -> Any:
        """Restores a list of tools, or any part of one. In a schema only `default` and `const` can be null."""
        if isinstance(value, list):
            return [self._definition(item, _item(feature), f"{field}[{index}]") for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return _plain_scalar(value, feature)
        restored: dict[str, Any] = {}
        for key, item in value.items():
            inner, at = _child(feature, key), _join(field, key)
            keyword = None if keys_are_names else key
            if item is None and isinstance(feature, dict):
                if keyword in ("default", "const") and (_is_always_null(inner) or _declares_null(value)):
                    self.guesses.setdefault(_Guess.NULL, at)
                    restored[key] = None
            elif keyword in _VALUE_KEYWORDS and not isinstance(item, dict):
                restored[key] = self._data(item, inner, at, value)
            elif keyword in _LIST_KEYWORDS:
                restored[key] = self._data(item, inner, at, {"items": value})
            else:
                restored[key] = self._definition(item, inner, at, keys_are_names=keyword in _NAMED_SCHEMAS)
        if isinstance(feature, dict) and len(restored) > 1 and (keys_are_names or len(restored) < len(value)):
            self.guesses.setdefault(_Guess.ORDER, field)
        return restored

    def _data(self, value: Any, feature: Any, field: str, schema: Any) -> Any:
        """Restores a value whose exact JSON ends up in the training text, such as arguments or a tool result."""
        if feature is None or value is None or isinstance(value, str):
            return value
        types = _types_of(schema)
        if isinstance(feature, Json) and feature is not _INSIDE_JSON and "string" in types:
            must_be_text = types <= {"string", "null"}
            if not (must_be_text and isinstance(value, int)):  # only integers and booleans have just one spelling
                self.guesses.setdefault(_Guess.PARSED, field)
            if must_be_text:
                return strict_json.dumps(self._data(value, _INSIDE_JSON, field, {}))
        if isinstance(value, dict):
            return self._object(value, feature, field, schema)
        if isinstance(value, list):
            items = _keyword(schema, "items")
            return [self._data(item, _item(feature), f"{field}[{index}]", items) for index, item in enumerate(value)]
        if isinstance(value, float):
            return self._number(value, feature, field, types)
        return self._date(value, field, schema) if isinstance(value, date) else value

    def _object(self, value: dict[str, Any], feature: Any, field: str, schema: Any) -> dict[str, Any]:
        properties = _keyword(schema, "properties")
        declared = properties if isinstance(properties, dict) else {}
        restored = {}
        for key, item in value.items():
            inner, at = _child(feature, key), _join(field, key)
            if item is not None or not isinstance(feature, dict) or self._was_null(key, inner, at, schema):
                restored[key] = self._data(item, inner, at, declared.get(key))
        if isinstance(feature, dict) and len(restored) > 1:
            self.guesses.setdefault(_Guess.ORDER, field)
        if len(restored) == len(value):
            return restored
        # The struct's order comes from other rows, so the schema's order is the likelier one.
        return {key: restored[key] for key in (*declared, *restored) if key in restored}

    def _was_null(self, key: str, feature: Any, field: str, schema: Any) -> bool:
        """Decides whether a None in a struct was written as null, or was filled in for a missing key."""
        properties, required = _keyword(schema, "properties"), _keyword(schema, "required")
        if not isinstance(properties, dict) or key not in properties:
            if properties is None or _keyword(schema, "additionalProperties"):
                self.guesses.setdefault(_Guess.ABSENT, field)
            return False
        if "null" not in _types_of(properties[key]):
            return False
        if isinstance(required, list) and key in required:
            return True
        was_null = _is_always_null(feature)
        self.guesses.setdefault(_Guess.NULL if was_null else _Guess.ABSENT, field)
        return was_null

    def _number(self, value: float, feature: Any, field: str, types: set[str]) -> float:
        if not isinstance(feature, Json) and value.is_integer():
            if "number" in types:
                self.guesses.setdefault(_Guess.INTEGER, field)
            return int(value) if abs(value) < 2**53 else value
        value = _unrounded(value, feature)
        fills_ten_places = round(value, 10) == value != round(value, 9)
        if fills_ten_places or (isinstance(feature, Json) and float(f"{value:.14g}") != value):
            self.guesses.setdefault(_Guess.ROUNDED, field)
        return value

    def _date(self, value: date, field: str, schema: Any) -> str:
        if isinstance(value, datetime) and value.time() != time():
            cause = "datasets has parsed it as a timestamp, which loses its spelling and its time zone"
            raise RowError("invalid_field", f"{field} cannot be restored: {cause}. {CURE}")
        if _keyword(schema, "format") != "date":
            self.guesses.setdefault(_Guess.DATE, field)
        return value.isoformat()[:10]


def _child(feature: Any, key: str) -> Any:
    if isinstance(feature, Json):
        return _INSIDE_JSON
    return feature.get(key) if isinstance(feature, dict) else None


def _item(feature: Any) -> Any:
    return _INSIDE_JSON if isinstance(feature, Json) else getattr(feature, "feature", None)


def _join(field: str, key: str) -> str:
    return f"{field}.{key}" if field else key


def _is_always_null(feature: Any) -> bool:
    """Whether Arrow typed this key as null in all rows. Such a key exists only because some row really wrote null."""
    return getattr(feature, "dtype", None) == "null"


def _holds_parts_or_calls(value: Any) -> bool:
    """Whether a message's content is a list of typed parts or holds calls, as opposed to a tool's result."""
    entries = value if isinstance(value, list) else [value]
    marks = ({"type", "text"}, {"name", "arguments"}, {"role", "content"}, {"type", "call_id"})
    return any(isinstance(entry, dict) and entry.keys() >= keys for entry in entries for keys in marks)


def _plain_scalar(value: Any, feature: Any) -> Any:
    """Restores a value whose exact spelling does not matter, such as a message's weight or a row's id."""
    if feature is None:
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() and not isinstance(feature, Json) else _unrounded(value, feature)
    return value.isoformat().removesuffix("T00:00:00") if isinstance(value, date) else value


def _unrounded(value: float, feature: Any) -> float:
    """Removes the noise of a Json feature's parser, which reads 0.3 as 0.30000000000000004."""
    return float(f"{value:.15g}") if isinstance(feature, Json) else value


def _alternatives(schema: Any) -> list[dict[str, Any]]:
    """Returns the members of a schema's `anyOf` or `oneOf`, or else the schema itself. Keywords may be None in them."""
    if not isinstance(schema, dict):
        return [{}]
    members = None if schema.get("type") else schema.get("anyOf") or schema.get("oneOf")
    return [found for member in members for found in _alternatives(member)] if isinstance(members, list) else [schema]


def _keyword(schema: Any, keyword: str) -> Any:
    return next((option[keyword] for option in _alternatives(schema) if option.get(keyword) is not None), None)


def _types_of(schema: Any) -> set[str]:
    """The JSON types that a schema allows. One that names no type of JSON's allows all."""
    types: set[str] = set()
    for option in _alternatives(schema):
        named = option["type"] if isinstance(option.get("type"), list) else [option.get("type")]
        types.update([name for name in named if name in JSON_TYPES] or JSON_TYPES)
    return types


def _declares_null(schema: dict[str, Any]) -> bool:
    types = _types_of(schema)
    return "null" in types and types != set(JSON_TYPES)
