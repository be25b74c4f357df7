"""The `lenient` rules. They forgive the way hosted models spell keys and values, and the wording of free text.

`normalize_value` first repairs the spelling, such as "3" for 3. `tolerates` then judges each remaining difference.
"""

import math
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from fctrain.chat import strict_json
from fctrain.tools.similarity import split_words
from fctrain.verify.fuzzy import says_the_same
from fctrain.verify.matching import Difference, flatten_schema, is_constrained

_NUMBER = re.compile(r"[-+]?\d{1,100}(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "false": False}
# Names of parameters that hold an identifier or a date, and so must match exactly.
_KEY_NAME = re.compile(
    r"(^|_)(id|uuid|code|number|no|num|key|token|sku|ticker|symbol|account|username|password|email|phone|url|uri|path"
    r"|filename|version|date|day|time|datetime|timestamp|month|year)s?$|(号|码|日期|时间|邮箱|电话|路径)$"
)
_ADDRESS_NAME = re.compile(r"(^|_)(address|addresses|addr|street)(_|$)|地址|住址")
# A value that looks like an identifier: one ASCII word with a digit, @, _ or /,
# such as SF1029, ann@example.com or user_name.
_IDENTIFIER = re.compile(r"(?=.*(\d|\w[@_/]\w))[#+]?[\w.:/@-]+", re.ASCII)


def normalize_value(value: Any, schema: Any) -> Any:
    """Returns a call's arguments, or a value inside them, with the keys and types that the schema asks for.

    For example, {"cityName": "Rome", "days": "3"} becomes {"city_name": "Rome", "days": 3}. What is ambiguous stays.
    """
    flat = flatten_schema(schema)
    if isinstance(value, dict):
        properties = flat.get("properties", {})
        names = declared_names(value, properties)
        return {names[key]: normalize_value(inner, properties.get(names[key])) for key, inner in value.items()}
    if isinstance(value, list):
        return [normalize_value(item, flat.get("items")) for item in value]
    types = _allowed_types(schema)
    if isinstance(value, str) and "string" not in types:
        parsed = _parse_scalar(value)
        parsed_types = {"boolean"} if isinstance(parsed, bool) else {"integer", "number"}
        return parsed if types & parsed_types else value
    if type(value) in (int, float) and "string" in types and not types & {"integer", "number"}:
        return strict_json.dumps(value)
    return value


def declared_names(given: Collection[str], declared: Collection[str]) -> dict[str, str]:
    """Maps each given key to the declared key that it spells differently, such as `cityName` to `city_name`.

    A key stays as it is if it could mean two declared keys, or if two given keys would become the same.
    """
    given_counts = Counter(map(_fold_key, given))
    declared_counts = Counter(map(_fold_key, declared))
    unique = {folded: key for key in declared if declared_counts[folded := _fold_key(key)] == given_counts[folded] == 1}
    return {key: unique.get(_fold_key(key), key) for key in given}


def _fold_key(key: str) -> str:
    return key.casefold().replace("_", "").replace("-", "")


def _allowed_types(schema: Any) -> set[str]:
    """Returns the JSON types that the schema or any of its alternatives allows."""
    if not isinstance(schema, dict):
        return set()
    own = schema.get("type", [])
    alternatives = (inner for key in ("allOf", "anyOf", "oneOf") for inner in schema.get(key, ()))
    return set([own] if isinstance(own, str) else own).union(*map(_allowed_types, alternatives))


def _parse_scalar(value: Any) -> Any:
    """Returns the boolean or number that a string spells. Any other value is returned unchanged."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    number = _NUMBER.fullmatch(text)
    if not number:
        return _BOOLEANS.get(text.lower(), value)
    fraction, exponent = number.groups()
    if not fraction and not exponent:
        return int(text)
    return float(text) if math.isfinite(float(text)) else value


def tolerates(difference: Difference, key_params: Collection[str]) -> bool:
    """Whether the lenient rules forgive this difference between an expected argument and the model's.

    They forgive "3" for 3, and slightly reworded free text. Identifiers, dates, enum values and the parameters that the
    test case lists in `key_params` may not be reworded.
    """
    expected, actual, path = difference.expected, difference.actual, difference.path
    if not (isinstance(expected, str) and isinstance(actual, str)):
        # The schema may not say which type is right, so "3" and 3 are compared by what they spell.
        expected, actual = _parse_scalar(expected), _parse_scalar(actual)
        return expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
    names = [part for part in path if not part.isdecimal()] or list(path)
    is_key = (
        any(_fold_key(".".join(names[: depth + 1])) in map(_fold_key, key_params) for depth in range(len(names)))
        or is_constrained(difference.schema)
        or _KEY_NAME.search("_".join(split_words(names[-1])))
        or _IDENTIFIER.fullmatch(expected)
    )
    is_address = bool(_ADDRESS_NAME.search("_".join(split_words(" ".join(names)))))
    return not is_key and says_the_same(expected, actual, is_address=is_address)
