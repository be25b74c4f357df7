"""One session with an MCP server, through the official SDK. The SDK is slow to import, so import this module late.

The SDK is asynchronous, and a session must end in the task that began it. So each has a thread and an event loop of
its own, and any thread can send it calls.
"""

import asyncio
import logging
import os
import re
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError

from fctrain.errors import FctrainError
from fctrain.tools.background import in_background
from fctrain.tools.sources.configuration import McpEntry
from fctrain.tools.sources.credentials import Secrets
from fctrain.tools.toolbox import ToolError

CALL_SECONDS = 600  # an agent's own limit, `tool_timeout`, is usually far lower
MAX_PAGES = 1000
_CLOSING_SECONDS = 10
_STDERR_LINES = 8
_STDERR_LINE_CHARS = 300
_LOGGERS = re.compile(r"mcp\.(client|shared)\..*|client|httpx2")  # those of the SDK's client


class SessionLost(Exception):
    """The server has stopped, or no longer knows the session."""


class Session:
    """Starts or connects to a server, and lists its tools. Raises FctrainError if that fails."""

    def __init__(self, entry: McpEntry, secrets: Secrets, label: str) -> None:
        self.tools: list[dict[str, Any]] = []
        self._entry, self._secrets = entry, secrets
        self._stderr: deque[str] = deque(maxlen=_STDERR_LINES)
        self._stderr_read: Future[None] | None = None
        self._http_status: int | None = None
        self._ready: Future[Client] = Future()
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread: threading.Thread | None = None
        self._ended = in_background(self._run)
        try:
            waited: list[Future[Any]] = [self._ready, self._ended]
            wait(waited, entry.startup_timeout, FIRST_COMPLETED)
        except KeyboardInterrupt:
            self.close()
            raise
        if not self._ready.done():
            error = self._ended.exception() if self._ended.done() else None
            self.close()
            cause = self._explain(error) if error else f"no answer in {entry.startup_timeout:g} s (see startupTimeout)"
            raise FctrainError(f"{label} cannot be used: {cause}.{self.last_words()}")

    def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Returns a call's result as it came over the wire. Raises SessionLost, TimeoutError or ToolError."""
        request = self._ready.result().call_tool(name, arguments, CALL_SECONDS)
        try:
            future = asyncio.run_coroutine_threadsafe(request, self._loop)
        except RuntimeError:  # the loop is closed
            request.close()
            raise SessionLost from None
        waited: list[Future[Any]] = [future, self._ended]
        if future not in wait(waited, return_when=FIRST_COMPLETED).done:
            raise SessionLost
        try:
            return future.result().model_dump(mode="json", by_alias=True, exclude_none=True)
        except (ConnectionClosedError, SessionNotFoundError, CancelledError):
            raise SessionLost from None
        except RequestTimeoutError:
            raise TimeoutError from None
        except Exception as error:  # noqa: BLE001 (its message may repeat a secret)
            raise ToolError(self._secrets.hide(str(error))) from None

    def close(self) -> None:
        """Ends the session, and waits for the server to stop."""
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # garbage collection may run there
            wait([self._ended], _CLOSING_SECONDS)

    def last_words(self) -> str:
        """Returns the last lines of a stopped server's stderr, to end a message with."""
        if self._stderr_read:
            wait([self._stderr_read], 1)
        lines = list(self._stderr)
        return "".join(f"\n  {line}" for line in ["Its last output was:", *lines]) if lines else ""

    def _run(self) -> None:
        self._thread = threading.current_thread()
        names = [name for name in list(logging.root.manager.loggerDict) if _LOGGERS.fullmatch(name)]
        for name in names:
            logging.getLogger(name).addFilter(self._secrets)
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        finally:
            for name in names:
                logging.getLogger(name).removeFilter(self._secrets)

    async def _serve(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._hold_open)
            await self._closing.wait()
            tasks.cancel_scope.cancel()

    async def _hold_open(self) -> None:
        # A result that does not fit the server's own output schema is still of use to the model.
        async with Client(self._transport(), validate_tool_results=False, cache=None) as client:
            self.tools = await _list_tools(client)
            self._ready.set_result(client)
            await anyio.sleep_forever()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        entry = self._entry
        async with AsyncExitStack() as stack:
            if entry.command:
                read_end, write_end = os.pipe()
                self._stderr_read = in_background(lambda: self._read_stderr(read_end))
                stderr = stack.enter_context(os.fdopen(write_end, "w"))
                command, cwd = (os.path.expanduser(path) for path in (entry.command, entry.cwd or "."))  # noqa: PTH111
                parameters = StdioServerParameters(command=command, args=entry.args, env=entry.env, cwd=cwd)
                transport = stdio_client(parameters, stderr)
            elif entry.type == "sse" or (not entry.type and httpx2.URL(str(entry.url)).path.endswith("/sse")):
                transport = sse_client(str(entry.url), entry.headers, sse_read_timeout=24 * 3600)
            else:
                http = httpx2.AsyncClient(
                    headers=entry.headers,
                    timeout=httpx2.Timeout(30, read=CALL_SECONDS),
                    event_hooks={"response": [self._note_status]},
                )
                await stack.enter_async_context(http)
                transport = streamable_http_client(str(entry.url), http_client=http, keep_open_on_network_error=True)
            yield await stack.enter_async_context(transport)

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._http_status = response.status_code

    def _read_stderr(self, descriptor: int) -> None:
        # A server that fails to start may print its whole environment, so here every value of it counts as a secret.
        environment = Secrets(self._entry.env.values())
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as stream:
            for line in stream:
                text = "".join(filter(str.isprintable, environment.hide(self._secrets.hide(line))))
                if text.strip():
                    self._stderr.append(text[:_STDERR_LINE_CHARS])

    def _explain(self, error: BaseException) -> str:
        """Says why a session could not begin. The libraries' own messages may quote the URL, and so a key."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError) and error.__cause__:
            error = error.__cause__
        status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else self._http_status
        if status and status >= 300:
            return f"it answered HTTP {status}; check its `{'headers' if status in (401, 403) else 'url'}`"
        if isinstance(error, OSError) and self._entry.command:
            if self._entry.cwd and not Path(self._entry.cwd).expanduser().is_dir():
                return "its `cwd` is not a folder"
            program, *arguments = self._entry.command.split() or [""]
            advice = "; arguments belong in `args`" if arguments else ""
            return f"{self._secrets.hide(program)} cannot be run: {error.strerror}{advice}"
        if isinstance(error, ConnectionClosedError):
            return "it stopped before it had listed its tools"
        kind = "" if isinstance(error, MCPError | FctrainError) else f"{type(error).__name__}: "
        text = self._secrets.hide(f"{kind}{error}")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:_STDERR_LINE_CHARS].rstrip(".")


async def _list_tools(client: Client) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    if client.server_capabilities.tools is None:
        return tools
    cursors: list[str | None] = [None]
    while len(cursors) <= MAX_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        tools += [tool.model_dump(mode="json", by_alias=True) for tool in page.tools]
        if not page.next_cursor:
            return tools
        if page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    raise FctrainError("its list of tools does not end")
