"""Recognises OpenAPI documents, configurations of servers and MCP's listings, without importing their readers."""

from collections.abc import Mapping
from typing import Any


def is_openapi(value: Any) -> bool:
    return isinstance(value, Mapping) and ("openapi" in value or "swagger" in value) and "name" not in value


def is_configuration(value: Any) -> bool:
    return mcp_entries(value) is not None or api_entries(value) is not None


def lists_mcp_servers(value: Any) -> bool:
    return bool(mcp_entries(value))


def mcp_entries(value: Any) -> Any:
    """Returns what stands under `mcpServers` or its like, or None if the value is no MCP configuration."""
    match value:
        case {"mcpServers": entries}:
            return entries or {}
        # An OpenAPI document has `servers` too, but as a list. VS Code's settings keep theirs under `mcp`.
        case {"servers": dict(entries)} | {"mcp_servers": dict(entries)} | {"mcp": {"servers": dict(entries)}}:
            return entries
    return None


def api_entries(value: Any) -> dict[str, Any] | None:
    match value:
        case {"apis": dict(entries)}:
            return entries
    return None


def shown_to_model(listed: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the definition in an entry of MCP's `tools/list`. Its other keys, such as icons, are for the client."""
    description = listed.get("description") or listed.get("title") or ""
    return {"name": listed.get("name"), "description": description, "parameters": listed.get("inputSchema")}
