"""Finds the keys and passwords in a server's configuration, and hides them in whatever the server sends back.

A result goes into prompts, logs and reports, and servers often repeat a key in their errors.
"""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qsl, quote, quote_plus, unquote

HIDDEN = "[hidden]"
MIN_SECRET_CHARS = 4  # hiding a shorter value would garble results

_SECRET_NAME = re.compile(
    r"(key|token|secret|pass|password|passwd|passphrase|pwd|auth|authorization|credentials?|cookie|signature)$"
    r"|(\b|_)(pat|ak|sk|sig)$",
    re.IGNORECASE,
)
_FOLDER_VARIABLES = ("PWD", "OLDPWD")  # Despite their names, the shell keeps folders in these.
_ID_NAME = re.compile(r"(\b|_)(id|name|model|version|region)$", re.IGNORECASE)
_RANDOM_LOOKING = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=.-]{20,}", re.ASCII)
_URL = re.compile(r"\w+://(?:(?P<user>[^\s/@:]*)(?::(?P<password>\S*))?@)?[^\s/?]*(?P<path>[^\s?]*)\??(?P<query>\S*)")
_ASSIGNMENT = re.compile(r"([\w-]+)(?:=|:\s*(?!//))(.+)", re.DOTALL)


def secrets_in(named: Mapping[str, str]) -> Iterator[str]:
    """Yields the secrets among variables or headers: by their names, by their looks, and inside URLs."""
    for name, value in named.items():
        if name in _FOLDER_VARIABLES and Path(value).is_absolute():
            continue
        if _SECRET_NAME.search(name) and value.lower() not in ("true", "false", "none"):
            yield value
            yield re.sub(r"^\w+ ", "", value)  # without a scheme, such as Bearer
            if name.lower() == "cookie":
                yield from re.findall(r"=([^;]{8,})", value)
        elif _RANDOM_LOOKING.fullmatch(value) and not _ID_NAME.search(name):
            yield value
        for url in _URL.finditer(value):
            if password := url["password"]:
                yield from (password, unquote(password))
            yield from filter(_RANDOM_LOOKING.fullmatch, [url["user"] or "", *url["path"].split("/")])
            yield from secrets_in(dict(parse_qsl(url["query"])))


def secrets_in_arguments(arguments: Sequence[str]) -> Iterator[str]:
    """Yields the secrets on a command line, as in `--api-key X`, `TOKEN=X` or `--header "Authorization: X"`."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        rest = argument
        while assignment := _ASSIGNMENT.fullmatch(rest):  # --env=TOKEN=X has two
            name, rest = assignment.groups()
            yield from secrets_in({name: rest})
        if not argument.startswith("-"):
            yield from secrets_in({previous if previous.startswith("-") else "": argument})


class Secrets(logging.Filter):
    """Values to hide. As a logging filter, it hides them in the records of the libraries that make the requests."""

    def __init__(self, values: Iterable[str]) -> None:
        super().__init__()
        spellings = {
            spelling
            for value in map(str.strip, values)
            if len(value) >= MIN_SECRET_CHARS
            for spelling in (value, quote(value, safe=""), quote_plus(value), *_json_spellings(value))
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, HIDDEN)
        return text

    def filter(self, record: logging.LogRecord) -> bool:
        # A traceback quotes what the server sent.
        record.msg, record.args, record.exc_info = self.hide(record.getMessage()), (), None
        return True


def _json_spellings(value: str) -> Iterator[str]:
    for ensure_ascii in (True, False):
        escaped = json.dumps(value, ensure_ascii=ensure_ascii)[1:-1]
        yield from (escaped, escaped.replace("/", "\\/"))
