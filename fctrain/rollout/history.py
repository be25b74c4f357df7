"""Shortens a long conversation to the part that the model is shown."""

from dataclasses import replace

from fctrain.chat.conversation import Assistant, Conversation, Message


def truncate_history(conversation: Conversation, limit: int | None) -> Conversation:
    """Drop the oldest exchanges until the rest fit in `limit` characters.

    The system prompt, the tools and the last exchange are always kept. The limit counts characters because a served
    model's tokenizer is not available. A local model also truncates the prompt to its own context window.
    """
    if limit is None:
        return conversation
    *earlier, last = conversation.exchanges()
    messages, start = conversation.messages, last.start
    size = sum(map(_size, messages[start:]))
    for exchange in reversed(earlier):
        size += sum(map(_size, messages[exchange.start : exchange.stop]))
        if size > limit:
            break
        start = exchange.start
    return replace(conversation, messages=conversation.preamble + messages[start:])


def _size(message: Message) -> int:
    calls = message.calls if isinstance(message, Assistant) else ()
    return len(message.content) + sum(len(call.name) + len(call.arguments_json) for call in calls)
