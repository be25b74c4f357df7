"""The curriculum sorts conversations by their structure."""

from enum import StrEnum

from fctrain.chat.conversation import Conversation


class Stage(StrEnum):
    SINGLE_TURN = "single_turn"
    MULTI_TURN = "multi_turn"
    MULTI_STEP = "multi_step"


def stage_of(conversation: Conversation) -> Stage:
    rounds = [exchange.call_rounds for exchange in conversation.exchanges()]
    if max(rounds) > 1:
        return Stage.MULTI_STEP
    return Stage.SINGLE_TURN if len(rounds) == 1 else Stage.MULTI_TURN
