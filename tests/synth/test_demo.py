from itertools import combinations

from fctrain.chat.conversation import ToolResult, User
from fctrain.chat.dialects.qwen import QWEN
from fctrain.data.audit.checks import check_content, check_well_formed
from fctrain.data.structure import Structure, structure_of
from fctrain.demo.conversations import demo_conversations

BY_SPLIT = {split: demo_conversations(300, split, seed=0) for split in ("train", "validation", "test")}


def test_every_conversation_passes_the_data_checks_and_all_stages_occur():
    for conversations in BY_SPLIT.values():
        assert set(map(structure_of, conversations)) == set(Structure)
        for conversation in conversations:
            check_well_formed(conversation)
            check_content(conversation, QWEN)
            assert not any('"error"' in m.content for m in conversation.messages if isinstance(m, ToolResult))


def test_the_splits_share_no_request_and_no_value_of_a_request():
    def requests(conversations):
        return {m.content for c in conversations for m in c.messages if isinstance(m, User)}

    def values(conversations):
        turns = [turn for c in conversations for _, turn in c.trained_turns()[:1]]
        return {v for turn in turns for call in turn.calls for key, v in call.arguments.items() if key != "unit"}

    for one, other in combinations(BY_SPLIT.values(), 2):
        assert not requests(one) & requests(other)
        assert not values(one) & values(other)


def test_the_same_seed_gives_the_same_conversations():
    assert demo_conversations(20, "train", 0) == BY_SPLIT["train"][:20] != demo_conversations(20, "train", 1)
