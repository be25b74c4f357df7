"""Chooses the reader for a conversation that has its tools and calls written inside its text."""

from collections.abc import Callable

from fctrain.chat.conversation import Conversation
from fctrain.data.formats import hermes, toolace
from fctrain.data.formats.unread import Unread


def reader_of_text(conversation: Conversation) -> Callable[[Conversation, Unread], Conversation] | None:
    """Returns the function that parses `<tool_call>` blocks, or calls such as `[Name(x=1)]`, if it has either."""
    if hermes.matches(conversation):
        return hermes.unwrap
    return toolace.unwrap if toolace.matches(conversation) else None
