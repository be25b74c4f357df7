"""Reads what a row or a request's body holds around its messages: the system prompt and the tools."""

from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Conversation, Message, System, ToolSpec
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import Entry, decoded, first_of, invalid, objects
from fctrain.data.formats.messages import is_message, read_messages
from fctrain.data.formats.parts import read_plain_text
from fctrain.data.formats.unread import Unread

MESSAGE_KEYS = ("conversations", "conversation", "messages", "contents")

_SYSTEM_KEYS = ("system", "system_instruction", "systemInstruction")
_SETTINGS_KEYS = ("toolConfig", "config", "model_parameters", "modelParameters", "optional_params")
_AROUND_KEYS = frozenset((*_SYSTEM_KEYS, *_SETTINGS_KEYS, "system_prompt"))


class Body:
    """A row, or an object within one. It remembers which keys were taken, so that `close` can account for the rest."""

    def __init__(self, value: dict[str, Any], unread: Unread, field: str = "") -> None:
        self.value = {key: inner for key, inner in value.items() if inner is not None and key not in unread.ignored}
        self.unread = unread
        self.field = field
        self.taken: set[str] = set()

    def place(self, key: str) -> str:
        return f"{self.field}.{key}" if self.field else key

    def take(self, key: str) -> Any:
        self.taken.add(key)
        return self.value.get(key)

    def close(self) -> None:
        self.unread.check_row(self.value, self.taken, self.field)

    def entries(self, key: str, role: str) -> list[Entry]:
        """Returns the list of raw messages under a key, or its one message. Either may be a JSON string.

        Any other string is taken as the text of one message in `role`, unless the key is one of `MESSAGE_KEYS`.
        """
        value, field = self.take(key), self.place(key)
        if key in MESSAGE_KEYS and key != "contents":
            value = decoded(value, field)
        if isinstance(value, str):
            parsed = strict_json.parsed(value)
            listed = parsed if isinstance(parsed, list) else [parsed]
            value = parsed if listed and all(map(is_message, listed)) else {"role": role, "content": value}
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):  # LangChain's batch of one
            value = value[0]
        return objects([value] if isinstance(value, dict) else value, field)

    def messages(self, key: str, role: str, *, may_be_broken: bool = False) -> tuple[Message, ...]:
        return read_messages(self.entries(key, role), self.unread, may_be_broken=may_be_broken)

    def conversation(self, key: str, *, may_be_broken: bool = False) -> Conversation:
        """Returns the conversation whose messages are under the key, with the system prompt and the tools."""
        return self.around(self.messages(key, "user", may_be_broken=may_be_broken))

    def around(self, messages: tuple[Message, ...]) -> Conversation:
        """Returns these messages with the body's tools, and its system prompt first unless it is there already."""
        if self.value.keys().isdisjoint(_AROUND_KEYS):
            return Conversation(messages, self.tools())
        holders = [self, *self._settings()]
        tools: tuple[ToolSpec, ...] = ()
        for holder in holders:
            tools = tools or holder.tools()
            key = first_of(holder.value, _SYSTEM_KEYS)
            if not key and "system_prompt" in holder.value and not any(isinstance(m, System) for m in messages):
                key = "system_prompt"
            if key and (value := holder.take(key)):
                system = System(read_plain_text(value, holder.place(key), self.unread))
                messages = messages if messages[:1] == (system,) else (system, *messages)
        for holder in holders[1:]:
            self.unread.check_row(holder.value, holder.taken, holder.field, harmless=holder.value.keys())
        return Conversation(messages, tools)

    def tools(self) -> tuple[ToolSpec, ...]:
        if self.value.get("tools") and self.value.get("functions"):
            raise invalid(self.place("tools"), "and functions are both given; keep one")
        key = "functions" if self.value.get("functions") else "tools"
        return read_tools(self.take(key), self.place(key), self.unread)

    def _settings(self) -> list["Body"]:
        """Returns the objects of settings, in which Bedrock, Gemini's SDK and LiteLLM keep the tools."""
        found = (key for key in _SETTINGS_KEYS if isinstance(self.value.get(key), dict))
        return [Body(self.take(key), self.unread, self.place(key)) for key in found]
