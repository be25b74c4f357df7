"""Classifies a conversation as single-turn, multi-turn or multi-step, for the SFT curriculum and for reports."""

from enum import StrEnum

from fctrain.chat.conversation import Conversation


class Structure(StrEnum):
    SINGLE_TURN = "single_turn"  # one request, with at most one round of calls
    MULTI_TURN = "multi_turn"  # several requests, each with at most one round of calls
    MULTI_STEP = "multi_step"  # some request takes several rounds of calls


def structure_of(conversation: Conversation) -> Structure:
    """Returns multi-step if a request takes several rounds of calls, or else single- or multi-turn by its requests."""
    exchanges = conversation.exchanges()
    if any(exchange.call_rounds > 1 for exchange in exchanges):
        return Structure.MULTI_STEP
    return Structure.SINGLE_TURN if len(exchanges) == 1 else Structure.MULTI_TURN
