"""The curriculum sorts conversations by their structure."""

from enum import StrEnum

from fctrain.chat.conversation import Conversation


class Structure(StrEnum):
    SINGLE_TURN = "single_turn"
    MULTI_TURN = "multi_turn"
    MULTI_STEP = "multi_step"


def structure_of(conversation: Conversation) -> Structure:
    rounds = [exchange.call_rounds for exchange in conversation.exchanges()]
    if max(rounds) > 1:
        return Structure.MULTI_STEP
    return Structure.SINGLE_TURN if len(rounds) == 1 else Structure.MULTI_TURN
