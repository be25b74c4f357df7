"""Validates a value against a draft 2020-12 schema with jsonschema-rs, and names the innermost part that is wrong.

The library decides quickly whether a value is valid. But its errors for `anyOf` hold those of every alternative, which
takes exponential time and memory on a recursive union. So errors come from a second validator, to which `anyOf`,
`oneOf` and `allOf` are opaque, and only the alternative that comes closest to the value is then looked into.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from jsonschema_rs import Draft202012Validator, Registry, ValidationError, ValidationErrorKind

from fctrain.chat import strict_json

MAX_QUOTED_CHARS = 500  # the most of one value, call or pattern that a message quotes
MAX_LISTED = 40  # the most names or enum members that a message lists

KeyPath = tuple[str | int, ...]

_URI = "urn:fctrain:parameters"
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_TYPE_NAMES = {"integer": "an integer", "array": "an array", "object": "an object", "null": "null"}


def shortened(value: object) -> str:
    """Returns the value as text for a message, without its middle if it is longer than `MAX_QUOTED_CHARS`."""
    text, half = str(value), MAX_QUOTED_CHARS // 2
    return text if len(text) <= MAX_QUOTED_CHARS else f"{text[:half]} … {text[-half:]}"


def listed(names: Sequence[str], near: str = "") -> str:
    """Joins names for a message. Of more than `MAX_LISTED`, it gives some, beginning with those most like `near`."""
    if len(names) <= MAX_LISTED:
        return ", ".join(map(shortened, names))
    closest = get_close_matches(near[:100], [name for name in names[:5000] if len(name) <= 100])
    shown = list(dict.fromkeys([*closest, *names[:MAX_LISTED]]))[:MAX_LISTED]
    return f"{listed(shown)} and {len(names) - len(shown)} more"


class SchemaValidator:
    """A compiled schema. Creating one raises `ValidationError` if the schema is invalid. No `$ref` is ever fetched."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._validator = Draft202012Validator(schema, offline=True, keywords={"format": _Format})
        self._parts: dict[tuple[KeyPath, bool], Draft202012Validator] = {}

    def error(self, value: Any) -> str | None:
        """Says what is wrong with the value, as in "amount must be a number", or returns None if it is valid."""
        if self._validator.is_valid(value):
            return None
        try:
            return self._explain(self._errors((), value), ())
        except (ValidationError, LookupError, RecursionError):  # The part has an `$id` of its own, or refers to itself.
            return "the arguments do not fit the schema"

    @cached_property
    def _registry(self) -> Registry:
        return Registry([(_URI, self._schema)], retriever=_refuse_to_fetch)

    def _part(self, location: KeyPath, *, opaque: bool) -> Draft202012Validator:
        """Returns a validator for the subschema at `location`. An `opaque` one reports a combinator as one error."""
        if (location, opaque) not in self._parts:
            keywords: dict[str, Any] = {"format": _Format}
            if opaque:
                keywords |= dict.fromkeys(_COMBINATORS, partial(_Combinator, self._fits))
            pointer = "".join("/" + quote(str(key).replace("~", "~0").replace("/", "~1")) for key in location)
            self._parts[location, opaque] = Draft202012Validator(
                {"$ref": f"{_URI}#{pointer}"}, registry=self._registry, offline=True, keywords=keywords
            )
        return self._parts[location, opaque]

    def _fits(self, location: KeyPath, value: Any) -> bool:
        return self._part(location, opaque=False).is_valid(value)

    def _errors(self, location: KeyPath, value: Any) -> list[ValidationError]:
        """Returns the errors of the value under the subschema at `location`, the outermost first."""
        errors = self._part(location, opaque=True).iter_errors(value)
        return sorted(errors, key=lambda error: len(error.instance_path))

    def _explain(self, errors: Sequence[ValidationError], path: KeyPath) -> str:
        """Words the first of the errors of the value at `path`. For a combinator, it looks into an alternative."""
        if not errors:
            return f"{_dotted(path)} does not fit the schema"
        error = errors[0]
        if isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded):
            pattern: Any = self._schema
            for key in error.schema_path:
                pattern = pattern[key]
            where = _dotted((*path, *error.instance_path))
            return f"{where} cannot be checked, because the pattern {shortened(pattern)} backtracks too much"
        if not isinstance(error.__cause__, _Mismatch):
            return _describe([error], path)
        path, value = (*path, *error.instance_path), error.instance
        alternatives = [self._errors(location, value) for location in error.__cause__.locations]
        if error.kind.name == "allOf":
            return self._explain(next(filter(None, alternatives), []), path)
        if not all(alternatives):
            return f"{_dotted(path)} fits several of its oneOf alternatives, and must fit exactly one"
        # An alternative is ruled out by its type, or else by a discriminator such as `"kind": {"const": "circle"}`.
        for rules_out in (_is_wrong_type, _is_wrong_discriminator):
            reasons = [next(filter(rules_out, found), None) for found in alternatives]
            if all(reasons):
                return _describe(list(filter(None, reasons)), path)
            alternatives = [found for found, reason in zip(alternatives, reasons, strict=True) if not reason]
        return self._explain(min(alternatives, key=len), path)


class _Format:
    """The `format` keyword. Only `date` is checked, since tools differ in what they take for a time or an address."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._is_date = value == "date"

    def validate(self, instance: Any) -> None:
        if self._is_date and isinstance(instance, str):
            date.fromisoformat(instance if re.fullmatch(r"\d{4}-\d\d-\d\d", instance) else "")


class _Mismatch(ValueError):
    """A value fails a combinator, whose alternatives are at `locations` in the schema."""

    def __init__(self, locations: list[KeyPath]) -> None:
        self.locations = locations


class _Combinator:
    """`anyOf`, `oneOf` or `allOf`, which fails without collecting the errors of its alternatives."""

    def __init__(
        self, fits: Callable[[KeyPath, Any], bool], parent_schema: Any, value: list[Any], schema_path: list[str | int]
    ) -> None:
        self._fits, self._keyword = fits, str(schema_path[-1])
        self._locations: list[KeyPath] = [(*schema_path, index) for index in range(len(value))]

    def validate(self, instance: Any) -> None:
        count = sum(self._fits(location, instance) for location in self._locations)
        if not {"anyOf": count > 0, "oneOf": count == 1, "allOf": count == len(self._locations)}[self._keyword]:
            raise _Mismatch(self._locations)


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"{uri} is not inside the schema")


def _is_wrong_type(error: ValidationError) -> bool:
    return error.kind.name == "type" and not error.instance_path


def _is_wrong_discriminator(error: ValidationError) -> bool:
    if error.kind.name not in ("const", "enum"):
        return False
    return not error.instance_path or (len(error.instance_path) == 1 and len(_allowed([error])) == 1)


def _allowed(errors: Iterable[ValidationError]) -> list[Any]:
    """Returns the types, or the values, that some `type`, `enum` or `const` errors would have accepted."""
    return [item for e in errors for item in ([e.kind.value] if e.kind.name == "const" else e.kind.value)]


def _dotted(path: Iterable[str | int]) -> str:
    return shortened(".".join(map(str, path))) or "arguments"


def _describe(errors: Sequence[ValidationError], path: KeyPath) -> str:
    """Words an error for the model to read. Several errors are those of a union's alternatives, and are merged."""
    error = errors[0]
    errors = [other for other in errors if other.instance_path == error.instance_path]
    path = (*path, *error.instance_path)
    where = _dotted(path)
    match error.kind.name:
        case "type":
            names = sorted(dict.fromkeys(_allowed(errors)), key=lambda name: name == "null")
            return f"{where} must be {' or '.join(_TYPE_NAMES.get(name, f'a {name}') for name in names)}"
        case "enum" | "const":
            members = list(dict.fromkeys(map(strict_json.dumps, _allowed(errors))))
            return f"{where} must be one of [{listed(members, strict_json.dumps(error.instance))}]"
        case "format":
            return f"{where} must be a date, as YYYY-MM-DD"
        case "required":
            return f"{_dotted([*path, error.kind.value])} is required"
    return f"{where}: {shortened(error.message)}"
