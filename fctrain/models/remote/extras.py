"""The fields and headers that a user adds to every request for a served model: `--extra-body` and `--extra-headers`."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fctrain.chat import strict_json
from fctrain.errors import FctrainError

# One dict for all the served models, or a list with a dict for each of them.
Extras = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

BODY_FLAG = "--extra-body (extra_body=)"
HEADERS_FLAG = "--extra-headers (extra_headers=)"

_OWN_FIELDS = ("messages", "tools", "functions", "instances", "stream")  # Changing these would break the exchange.
_OWN_HEADERS = ("content-length", "transfer-encoding")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class RequestExtras:
    """What to add to each request. A value of None removes a field or a header that fctrain would send."""

    body: Mapping[str, Any] = field(default_factory=dict, hash=False)
    headers: Mapping[str, str | None] = field(default_factory=dict, hash=False, repr=False)

    def label(self, name: str) -> str:
        """Returns `name` followed by a digest of the extra fields, if there are any, as a key for saved answers.

        Headers are left out, so that a new key does not discard them.
        """
        if not self.body:
            return name
        text = strict_json.dumps(sorted(self.body.items()))
        return f"{name} {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def read_bodies(given: Extras) -> list[dict[str, Any]]:
    """Checks the value of `extra_body`, and returns a copy of each dict in it."""
    bodies = []
    for body in _dicts(given, BODY_FLAG):
        if own := [name for name in _OWN_FIELDS if name in body]:
            raise FctrainError(f"{BODY_FLAG} cannot change {own[0]}, which fctrain sets itself.")
        try:
            bodies.append(strict_json.loads(strict_json.dumps(body)))
        except (TypeError, ValueError) as error:
            raise FctrainError(f"{BODY_FLAG} is not JSON: {error}.") from error
    return bodies


def read_headers(given: Extras) -> list[dict[str, str | None]]:
    """Checks the value of `extra_headers`, and returns each dict in it with `${NAME}` read from the environment."""
    return [
        {name: _header_value(name, value) for name, value in headers.items()} for headers in _dicts(given, HEADERS_FLAG)
    ]


def _dicts(given: Extras, flag: str) -> list[dict[str, Any]]:
    if given is None:
        return []
    entries: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(entry, Mapping) and all(isinstance(key, str) for key in entry) for entry in entries):
        raise FctrainError(f"{flag} must be a dict with text for keys, or a list with such a dict for each model.")
    return [dict(entry) for entry in entries]


def _header_value(name: str, value: object) -> str | None:
    """No message quotes the value or an invalid name, since either may be a key."""
    if not _HEADER_NAME.fullmatch(name) or name.lower() in _OWN_HEADERS:
        raise FctrainError(f'{HEADERS_FLAG} has a name that cannot be set. Write it as {{"X-Team": "search"}}.')
    if value is None:
        return None
    if not isinstance(value, str):
        raise FctrainError(f"{HEADERS_FLAG}: the value of {name} must be text, or null to remove the header.")

    def from_environment(variable: re.Match[str]) -> str:
        if not (found := os.environ.get(variable[1], "").strip()):
            raise FctrainError(
                f"{HEADERS_FLAG}: {name} needs the environment variable {variable[1]}, which is not set."
            )
        return found

    text = _VARIABLE.sub(from_environment, value).strip()
    if not (text.isascii() and text.isprintable()):
        raise FctrainError(f"{HEADERS_FLAG}: the value of {name} must be one line of ASCII text.")
    return text
