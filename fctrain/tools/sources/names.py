"""Parses the text that names a source of tools: `FILE[:NAMES][@BASE_URL]`, where a module may stand for the file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from fctrain.errors import FctrainError

_SCHEMA_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
_WITH_URL = re.compile(r"(.*?\.(?:json|ya?ml)(?::[^@]*)?)@(.*)", re.IGNORECASE | re.DOTALL)
_WITH_NAMES = re.compile(r"(.+?\.(?:jsonl?|ya?ml|py)|[\w.]{2,}):(.*)", re.IGNORECASE | re.DOTALL)
_PLAIN_URL = re.compile(r"https?://[^\s@?#/][^\s@?#]*")


@dataclass(frozen=True, slots=True)
class SourceName:
    location: str  # a file, or a Python module
    patterns: tuple[str, ...] = ()  # which of its tools to pick; all of them if there are none
    base_url: str | None = None  # where the operations of an OpenAPI file are sent

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()

    @property
    def is_python(self) -> bool:
        """Whether this is a `.py` file, or a dotted name such as `shop.tools` that is not the name of a file."""
        path = self.path
        if path.suffix == ".py":
            return True
        looks_like_module = all(part.isidentifier() for part in str(path).split("."))
        return looks_like_module and not path.is_file() and path.suffix.lower() not in _SCHEMA_SUFFIXES


def parse_source_name(name: str | os.PathLike[str]) -> SourceName:
    """Splits what `--tools` is given. A file that has this very name is taken as it is.

    No message repeats a URL, which may hold a password.
    """
    text, base_url = os.fspath(name), None
    if os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111 (Path raises for a long list of names)
        return SourceName(text)
    if re.match(r"https?://", text):
        raise FctrainError(
            "Tools are not fetched from a URL. Download an OpenAPI file first, or put the URL of an MCP server in a "
            'file: {"mcpServers": {"NAME": {"url": "…"}}}.'
        )
    if match := _WITH_URL.fullmatch(text):
        text, base_url = match.groups()
        if not _PLAIN_URL.fullmatch(base_url):
            raise FctrainError(
                f"{text}: the base URL after @ must begin with http:// or https://, and have no password or query. "
                "Keys belong in a configuration file, under `apis`."
            )
    if not (match := _WITH_NAMES.fullmatch(text)):
        return SourceName(text, (), base_url)
    patterns = tuple(filter(None, (pattern.strip() for pattern in re.split("[,，]", match[2]))))
    if not patterns:
        raise FctrainError(f"{text} names no tools after its colon.")
    return SourceName(match[1], patterns, base_url)
