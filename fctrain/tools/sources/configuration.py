"""Reads a configuration of servers: MCP servers as MCP clients list them, and HTTP APIs under `apis`.

Nothing is started here. No message repeats a value from the file, since any may be a secret.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.tools.sources.credentials import Secrets, secrets_in, secrets_in_arguments
from fctrain.tools.sources.documents import api_entries, mcp_entries

_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")
# These tell other clients how to show a server, or when to ask before a call.
_OTHER_CLIENTS_KEYS = {"autoApprove", "alwaysAllow", "trust", "description", "name", "timeout", "gallery", "version"}

# A port or a switch is often written without quotes.
_Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value)]
_Type = Annotated[
    Literal["stdio", "http", "sse"],
    BeforeValidator(lambda value: re.sub("^streamable[-_]?", "", str(value).lower())),
]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, hide_input_in_errors=True, defer_build=True)

    url: str | None = Field(None, validation_alias=AliasChoices("url", "baseUrl", "base_url", "serverUrl", "httpUrl"))
    headers: dict[str, _Text] = {}
    include_tools: list[str] = Field([], alias="includeTools")
    exclude_tools: list[str] = Field([], validation_alias=AliasChoices("excludeTools", "disabledTools"))
    disabled: bool = False
    enabled: bool = Field(True, validation_alias=AliasChoices("enabled", "isActive"))

    @property
    def patterns(self) -> list[str]:
        return [*self.include_tools, *(f"-{name}" for name in self.exclude_tools)]

    def expanded(self, label: str) -> tuple[Self, Secrets]:
        """Returns the entry with each `${VARIABLE}` filled in from the environment, and the secrets that it holds."""
        variables: dict[str, str] = {}

        def fill(match: re.Match[str]) -> str:
            name, default = match.groups()
            editors = {"workspaceFolder": str(Path.cwd()), "userHome": str(Path.home())}
            if (value := os.environ.get(name) or editors.get(name, default)) is None:
                advice = "Write ${VARIABLE} there, and set it" if name.startswith("input:") else "Set it"
                raise FctrainError(f"{label} needs the environment variable {name}. {advice}.")
            variables[name] = value
            return value

        def expand(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand(item) for key, item in value.items()}
            if isinstance(value, list):
                return [expand(item) for item in value]
            return _VARIABLE.sub(fill, value) if isinstance(value, str) else value

        entry = self.model_copy(update={name: expand(getattr(self, name)) for name in type(self).model_fields})
        if entry.url is not None and not re.match(r"https?://[^\s/]", entry.url):
            raise FctrainError(f"{label}: its URL must begin with http:// or https://.")
        for name, value in entry.headers.items():
            if not (value.isascii() and value.strip().isprintable()):
                raise FctrainError(f"{label}: the header {name} must be one line of ASCII text.")
        entry = entry.model_copy(update={"headers": {name: value.strip() for name, value in entry.headers.items()}})
        return entry, Secrets([*secrets_in(variables), *entry.secret_values()])

    def secret_values(self) -> list[str]:
        return [*secrets_in(self.headers), *secrets_in({"url": self.url or ""})]

    def version(self, secrets: Secrets) -> str:
        """Describes the entry without its secrets, so that a new key does not make it another server."""
        return secrets.hide(self.model_dump_json(exclude=set(self.model_extra or ())))


class McpEntry(_Entry):
    type: _Type | None = Field(None, validation_alias=AliasChoices("type", "transport", "transportType"))
    command: str | None = None
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    cwd: str | None = None
    startup_timeout: float = Field(120, gt=0, alias="startupTimeout")  # npx and uvx may have to download the server

    def secret_values(self) -> list[str]:
        return [*super().secret_values(), *secrets_in(self.env), *secrets_in_arguments(self.args)]


class ApiEntry(_Entry):
    openapi: str
    query: dict[str, _Text] = {}

    def secret_values(self) -> list[str]:
        return [*super().secret_values(), *secrets_in(self.query)]


E = TypeVar("E", bound=_Entry)


@dataclass(frozen=True)
class Configuration:
    """The servers that are not disabled, by name."""

    mcp: dict[str, McpEntry]
    apis: dict[str, ApiEntry]


def read_configuration(value: Mapping[str, Any], label: str) -> Configuration:
    """Checks a configuration. `label` is its file's name, for messages."""
    mcp = _read_entries(McpEntry, mcp_entries(value) or {}, label)
    apis = _read_entries(ApiEntry, api_entries(value) or {}, label)
    for name, entry in mcp.items():
        if bool(entry.command) == bool(entry.url):
            raise FctrainError(f"{label}: the MCP server {name} needs either a `command` or a `url`.")
        if name in apis:
            raise FctrainError(f"{label}: {name} is the name of both an MCP server and an API.")
    if not mcp and not apis:
        raise FctrainError(f"{label} lists no servers, or only disabled ones.")
    return Configuration(mcp, apis)


def _read_entries(kind: type[E], listed: Any, label: str) -> dict[str, E]:
    if not isinstance(listed, Mapping):
        raise FctrainError(f"{label}: mcpServers must map each server's name to its settings.")
    entries = {}
    for name, settings in listed.items():
        if not isinstance(settings, Mapping):
            raise FctrainError(f"{label}: the settings of {name} must be an object.")
        try:
            entry = kind.model_validate({key: value for key, value in settings.items() if value is not None})
        except ValidationError as error:
            [first, *_] = error.errors()
            raise FctrainError(f"{label}: {'.'.join(map(str, [name, *first['loc']]))}: {first['msg']}.") from None
        if entry.enabled and not entry.disabled:
            entries[str(name)] = entry
            if unknown := [key for key in entry.model_extra or () if key not in _OTHER_CLIENTS_KEYS]:
                log.warning("%s: %s has settings that are not used: %s.", label, name, ", ".join(unknown))
    return entries
