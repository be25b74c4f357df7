"""Classifies a conversation as single-turn, multi-turn or multi-step, for the SFT curriculum and for reports."""

from enum import StrEnum

from fctrain.chat.conversation import Assistant, Conversation, User


class Structure(StrEnum):
    SINGLE_TURN = "single_turn"  # one request, with at most one round of calls
    MULTI_TURN = "multi_turn"  # several requests, each with at most one round of calls
    MULTI_STEP = "multi_step"  # some request takes several rounds of calls


def structure_of(conversation: Conversation) -> Structure:
    """Returns multi-step if a request takes several rounds of calls, or else single- or multi-turn by its requests."""
    # This is one pass over the messages, because building `exchanges()` for every row slows the audit.
    requests = call_rounds = 0
    follows_user = False
    for message in conversation.messages:
        is_user = isinstance(message, User)
        if is_user and not follows_user:
            requests += 1
            if requests > 1:  # A greeting before the first request belongs to that request.
                call_rounds = 0
        elif isinstance(message, Assistant) and message.calls:
            call_rounds += 1
            if call_rounds > 1:
                return Structure.MULTI_STEP
        follows_user = is_user
    return Structure.MULTI_TURN if requests > 1 else Structure.SINGLE_TURN
