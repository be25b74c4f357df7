"""The tools of an MCP server. All their calls share one session, which lasts until the toolbox is closed."""

import threading
import time
import weakref
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from fctrain.chat import strict_json
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.tools.decorator import Tool, function_spec
from fctrain.tools.sources.configuration import McpEntry
from fctrain.tools.sources.documents import shown_to_model
from fctrain.tools.toolbox import ToolError

if TYPE_CHECKING:
    from fctrain.tools.sources.mcp_session import Session

MAX_FAILURES = 3  # of the server, with no answered call between them
PAUSE_SECONDS = 60  # after which such a server is tried again
_FREE_TEXT_KEYS = ("description", "title", "default", "examples")


class McpServer:
    """Starts or connects to a server. If the server stops, the call fails, and the next one starts it again."""

    def __init__(self, name: str, entry: McpEntry, origin: str) -> None:
        self._name, self._label = name, f"{origin}: the MCP server {name}"
        self._entry, self._secrets = entry.expanded(self._label)
        self._lock = threading.RLock()
        self._session: Session | None = None
        self._failures = 0
        self._last_failure = 0.0
        self._specs = [function_spec(**self._without_secrets(shown_to_model(listed))) for listed in self._open().tools]
        self.version = self._entry.version(self._secrets) + "".join(spec.definition_json for spec in self._specs)

    def tools(self) -> list[Tool[..., Any]]:
        return [
            Tool(partial(self._call, spec.name), spec, _groups=(self._name,), _connection=self) for spec in self._specs
        ]

    def close(self) -> None:
        with self._lock:
            if self._session:
                self._session = None
                self._close_session()

    def _open(self) -> "Session":
        from fctrain.tools.sources.mcp_session import Session

        with self._lock:
            if not self._session:
                self._session = Session(self._entry, self._secrets, self._label)
                # The server is also stopped when its tools are no longer used, and when Python exits.
                self._close_session = weakref.finalize(self, self._session.close)
            return self._session

    def _call(self, name: str, /, **arguments: Any) -> str:
        from fctrain.tools.sources.mcp_session import SessionLost

        if self._failures >= MAX_FAILURES and time.monotonic() < self._last_failure + PAUSE_SECONDS:
            raise ToolError(f"the server {self._name} has failed {MAX_FAILURES} times in a row, and is not available")
        try:
            session = self._open()
        except FctrainError as error:
            self._count_failure()
            log.warning("%s", error)
            raise ToolError(f"the server {self._name} is not available") from None
        try:
            result = session.call(name, arguments)
        except SessionLost:
            self._forget(session)
            message = f"the connection to the server {self._name} was lost; the call may have run"
            raise ToolError(message, retryable=self._failures < MAX_FAILURES) from None
        self._failures = 0
        text = self._secrets.hide(_result_text(result))
        if result.get("isError"):
            raise ToolError(text or "the tool failed, and gave no reason")
        return text

    def _without_secrets(self, value: Any, is_free_text: bool = False) -> Any:
        """Hides secrets in a definition's descriptions and defaults. Names stay, even if a password is `postgres`."""
        if isinstance(value, dict):
            return {key: self._without_secrets(item, key in _FREE_TEXT_KEYS) for key, item in value.items()}
        if isinstance(value, list):
            return [self._without_secrets(item, is_free_text) for item in value]
        return self._secrets.hide(value) if is_free_text and isinstance(value, str) else value

    def _count_failure(self) -> None:
        self._failures += 1
        self._last_failure = time.monotonic()

    def _forget(self, session: "Session") -> None:
        with self._lock:
            if session is self._session:  # parallel calls all lose it at once
                self._count_failure()
                self.close()
                log.warning("%s has stopped, and its session is lost.%s", self._label, session.last_words())


def _result_text(result: Mapping[str, Any]) -> str:
    """Returns a result's structured content as JSON, or else its blocks as text."""
    text = "\n".join(map(_block_text, result.get("content", ())))
    structured = result.get("structuredContent")
    if structured is None or (text and result.get("isError")):
        return text
    # MCP long allowed only an object here, so SDKs wrap a tool's text in one.
    if isinstance(structured, dict) and list(structured.values()) == [text]:
        return text
    return strict_json.dumps(structured)


def _block_text(block: Mapping[str, Any]) -> str:
    """Returns a block's text. An image or other binary data is only named, since base64 would flood the prompt."""
    content = block.get("resource", block)
    if "text" in content:
        return str(content["text"])
    details = ", ".join(str(content[key]) for key in ("name", "uri", "mimeType") if key in content)
    return f"[{block['type']}: {details}]"
