"""What a model is shown of a long conversation."""

from dataclasses import replace

from fctrain.chat.conversation import Assistant, Conversation, Message


def recent(conversation: Conversation, limit: int | None) -> Conversation:
    """The system prompt, the tools, and the last whole exchanges that fit in `limit` characters: at least one.

    A server's tokens cannot be counted here. A local model also fits the prompt to its own window.
    """
    if limit is None:
        return conversation
    *earlier, last = conversation.exchanges()
    messages, start = conversation.messages, last.start
    size = sum(map(_size, messages[start:]))
    for exchange in reversed(earlier):
        if (size := size + sum(map(_size, messages[exchange.start : exchange.stop]))) > limit:
            break
        start = exchange.start
    return replace(conversation, messages=conversation.preamble + messages[start:])


def _size(message: Message) -> int:
    calls = message.calls if isinstance(message, Assistant) else ()
    return len(message.content) + sum(len(call.name) + len(call.arguments_json) for call in calls)
