"""Gathers the tools of an OpenAPI document, or of the MCP servers and APIs that a configuration lists."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fctrain.console import log
from fctrain.errors import FctrainError, wrap_os_errors
from fctrain.files import read_json_or_yaml
from fctrain.tools.decorator import Tool, function_spec
from fctrain.tools.picking import included, needed_groups, pick
from fctrain.tools.sources.configuration import ApiEntry, read_configuration
from fctrain.tools.sources.documents import is_openapi
from fctrain.tools.sources.http_api import HttpApi
from fctrain.tools.sources.mcp import McpServer
from fctrain.tools.sources.names import SourceName
from fctrain.tools.sources.openapi import Listing, OpenApi, portable_name
from fctrain.tools.toolbox import ToolError, pick_tools


def document_tools(value: Any, source: SourceName, path: Path | None, *, to_run: bool) -> list[Tool[..., Any]]:
    """Returns the tools of an OpenAPI document or a configuration. `path` is its file, unless it is from memory."""
    label = source.location
    if not is_openapi(value):
        return _configured_tools(value, source.patterns, label, path.parent if path else Path(), to_run=to_run)
    entry = ApiEntry.model_validate({"openapi": label, "url": source.base_url})
    return _openapi_tools(OpenApi(value, label, path), entry, source.patterns, label, to_run=to_run)


def _openapi_tools(
    api: OpenApi, entry: ApiEntry, patterns: Sequence[str], label: str, *, to_run: bool
) -> list[Tool[..., Any]]:
    """Returns a tool for each operation that `patterns` pick. Unless they are `to_run`, they have only schemas."""
    if to_run and not entry.url:
        raise FctrainError(
            f"{label}: running an OpenAPI file's tools needs a base URL, and the file's own `servers` are never used. "
            "Write FILE@http://HOST:PORT, or set baseUrl in a configuration."
        )
    connection = HttpApi(entry, label) if to_run else None
    supplied = [("header", name.lower()) for name in entry.headers] + [("query", name.lower()) for name in entry.query]
    return [
        Tool(
            partial(connection.call, operation) if connection else _cannot_run,
            operation.spec,
            _groups=listing.tags,
            _connection=connection,
        )
        for listing, operation in api.operations(pick(api.listings(), patterns, _names_of), supplied)
    ]


def _configured_tools(
    value: Mapping[str, Any], patterns: Sequence[str], label: str, folder: Path, *, to_run: bool
) -> list[Tool[..., Any]]:
    """Starts the MCP servers that `patterns` need, reads the APIs' documents, and returns the tools that are picked.

    The paths of OpenAPI files are relative to `folder`. Servers are left running only if their tools are `to_run`.
    """
    configuration = read_configuration(value, label)
    names = [*configuration.mcp, *configuration.apis]
    servers: list[McpServer] = []
    by_server: dict[str, list[Tool[..., Any]]] = {}
    tools: list[Tool[..., Any]] = []
    try:
        for name in needed_groups(names, patterns):
            if entry := configuration.mcp.get(name):
                servers.append(McpServer(name, entry, label))
                by_server[name] = _allowed(servers[-1].tools(), entry.patterns)
            else:
                by_server[name] = _api_tools(name, configuration.apis[name], label, folder, to_run)
            if not by_server[name]:
                log.warning("%s: %s offers no tools.", label, name)
        # A server that is left out was never started, so its name would match nothing.
        remaining = [pattern for pattern in patterns if not (pattern.startswith("-") and pattern[1:] in names)]
        tools = pick_tools(_with_distinct_names(by_server, label), remaining)
        return tools
    finally:
        for server in servers:
            if not (to_run and any(tool._connection is server for tool in tools)):
                server.close()


def _allowed(tools: list[Tool[..., Any]], patterns: list[str]) -> list[Tool[..., Any]]:
    """Applies a server's own lists. Other clients fill `disabledTools`, which may name tools that are long gone."""
    names = {tool._spec.name for tool in tools}
    stale = [pattern for pattern in patterns if pattern[1:] not in names and not {"*", "?"} & set(pattern)]
    return pick_tools(tools, [pattern for pattern in patterns if pattern in included(patterns) or pattern not in stale])


def _api_tools(name: str, entry: ApiEntry, origin: str, folder: Path, to_run: bool) -> list[Tool[..., Any]]:
    label = f"{origin}: the API {name}"
    if "://" in entry.openapi:
        raise FctrainError(f"{label}: `openapi` must be the path of a file. Download the document first.")
    path = folder / Path(entry.openapi).expanduser()
    with wrap_os_errors():
        api = OpenApi(read_json_or_yaml(path), str(path), path)
    tools = _openapi_tools(api, entry, entry.patterns, label, to_run=to_run)
    return [replace(tool, _groups=(name, *tool._groups)) for tool in tools]


def _with_distinct_names(by_server: Mapping[str, list[Tool[..., Any]]], label: str) -> list[Tool[..., Any]]:
    """Puts the server's name before that of a tool which several servers have."""
    counts = Counter(name for tools in by_server.values() for name in {tool._spec.name for tool in tools})
    if shared := [name for name, count in counts.items() if count > 1]:
        log.warning(
            "%s: several servers have %s, so each gets its server's name as a prefix.", label, ", ".join(shared)
        )
    distinct = []
    for server, tools in by_server.items():
        for tool in tools:
            if (spec := tool._spec).name in shared:
                name = f"{portable_name(server)}_{spec.name}"
                tool = replace(tool, _spec=function_spec(name, spec.description, spec.parameters))
            distinct.append(tool)
    return distinct


def _names_of(listing: Listing) -> tuple[str, ...]:
    return (listing.name, *listing.tags)


def _cannot_run(**_: Any) -> None:
    raise ToolError("only the schema of this tool was loaded")
