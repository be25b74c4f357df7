from itertools import product

from fctrain.chat.conversation import Assistant, Conversation, System, ToolCall, User
from fctrain.data.structure import structure_of

MESSAGES = (System("Be brief."), User("Feed them."), Assistant("Done."), Assistant("", (ToolCall.of("feed", {}),)))


def test_the_structure_agrees_with_the_exchanges_for_every_order_of_messages():
    for conversation in map(Conversation, product(MESSAGES, repeat=5)):
        exchanges = conversation.exchanges()
        expected = "single_turn" if len(exchanges) == 1 else "multi_turn"
        if any(exchange.call_rounds > 1 for exchange in exchanges):
            expected = "multi_step"
        assert structure_of(conversation) == expected
