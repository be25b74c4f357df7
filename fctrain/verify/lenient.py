"""The `lenient` rules: forgive how hosted models spell a value, and how they word free text. Forgive nothing else."""

import math
import re
from collections.abc import Collection
from typing import Any

from fctrain.chat import strict_json
from fctrain.tools.similarity import split_words
from fctrain.verify.fuzzy import says_the_same
from fctrain.verify.matching import Difference, flattened, is_constrained

_NUMBER = re.compile(r"[-+]?\d{1,100}(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "false": False}
_KEY_NAME = re.compile(
    r"(^|_)(id|uuid|code|number|no|num|key|token|sku|ticker|symbol|account|username|password|email|phone|url|uri|path"
    r"|filename|version|date|day|time|datetime|timestamp|month|year)s?$|(号|码|日期|时间|邮箱|电话|路径)$"
)
# One ASCII word with a digit or an inner mark, such as SF1029, ann@example.com or user_name.
_IDENTIFIER = re.compile(r"(?=.*(\d|\w[@_/]\w))[#+]?[\w.:/@-]+", re.ASCII)


def normalised(value: Any, schema: Any) -> Any:
    """`value` with its keys, booleans and numbers spelled as the schema has them, wherever that is unambiguous."""
    flat = flattened(schema)
    if isinstance(value, dict):
        properties = flat.get("properties", {})
        names = _declared_names(value, properties)
        return {names[key]: normalised(inner, properties.get(names[key])) for key, inner in value.items()}
    if isinstance(value, list):
        return [normalised(item, flat.get("items")) for item in value]
    types = _types(schema)
    if isinstance(value, str) and "string" not in types:
        meant = _meant(value)
        return meant if types & ({"boolean"} if isinstance(meant, bool) else {"integer", "number"}) else value
    if type(value) in (int, float) and "string" in types and not types & {"integer", "number"}:
        return strict_json.dumps(value)
    return value


def _declared_names(given: Collection[str], declared: Collection[str]) -> dict[str, str]:
    """`City`, `cityName` and `city_name` are one key, unless two of those given or declared would then collide."""

    def alike(key: str, keys: Collection[str]) -> list[str]:
        return [other for other in keys if _folded(other) == _folded(key)]

    return {
        key: found[0] if len(found := alike(key, declared)) == len(alike(key, given)) == 1 else key for key in given
    }


def _folded(key: str) -> str:
    return key.casefold().replace("_", "").replace("-", "")


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    own = schema.get("type", [])
    alternatives = (inner for key in ("allOf", "anyOf", "oneOf") for inner in schema.get(key, ()))
    return set([own] if isinstance(own, str) else own).union(*map(_types, alternatives))


def _meant(value: Any) -> Any:
    """The boolean or number that a string spells, or else the value as it is."""
    if not isinstance(value, str):
        return value
    if not (number := _NUMBER.fullmatch(text := value.strip())):
        return _BOOLEANS.get(text.lower(), value)
    if not number[1] and not number[2]:
        return int(text)
    return float(text) if math.isfinite(float(text)) else value


def tolerates(difference: Difference, key_params: Collection[str]) -> bool:
    """Whether a difference that is left after normalising is one of spelling or wording alone."""
    expected, actual, path = difference.expected, difference.actual, difference.path
    if not (isinstance(expected, str) and isinstance(actual, str)):  # no schema gave the value one type
        expected, actual = _meant(expected), _meant(actual)
        return expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
    names = [part for part in path if not part.isdecimal()] or list(path)
    is_key = (
        any(_folded(".".join(names[: depth + 1])) in map(_folded, key_params) for depth in range(len(names)))
        or is_constrained(difference.schema)
        or _KEY_NAME.search("_".join(split_words(names[-1])))
        or _IDENTIFIER.fullmatch(expected)
    )
    return not is_key and says_the_same(expected, actual)
