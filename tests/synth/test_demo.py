import hashlib
import json
from itertools import combinations

import pytest

from fctrain.chat.conversation import ToolResult, User
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.wire import row_dict
from fctrain.data.audit.checks import check_content, check_well_formed
from fctrain.data.structure import Structure, structure_of
from fctrain.demo.conversations import demo_conversations, demo_generator
from fctrain.synth.slots import entries_for_split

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


@pytest.mark.parametrize("split", ["validation", "test"])
def test_no_phrasing_or_value_that_demo_2_trains_on_is_held_out(split):
    def lists(book):
        values = [
            found if isinstance(found, list) else range(found.low, found.high + 1) for found in book.values.values()
        ]
        return [request.say for request in book.requests.values()] + values

    trained = {str(entry).lower() for entries in lists(demo_generator("demo:2", "train", 0).book) for entry in entries}
    held_out = [entries_for_split(entries, split, "") for entries in lists(demo_generator("demo:2", split, 0).book)]
    assert len(trained) > 1000 and not trained & {str(entry).lower() for entries in held_out for entry in entries}


def test_the_same_seed_gives_the_same_conversations():
    assert demo_conversations(20, "train", 0) == BY_SPLIT["train"][:20] != demo_conversations(20, "train", 1)


@pytest.mark.parametrize(
    ("split", "parallel", "digest"),
    [
        ("train", True, "2df022c6c7143eef7c9f5cc917714f2a8aa5a4a06ad34cb858a0b7e9b1511e74"),
        ("validation", True, "84a881771ed4358a3bd1ea2155f83ae7fc37dda0d95a723fda879184f7f3e1f1"),
        ("test", True, "f0e501b6e7e98fa8784f1c4d2bf0ed8e63005f5e735ff11b73c9461921bcb60a"),
        ("train", False, "1a774cff3a62e6b87d0aa0eafb9ac0228667909a4f96dfc7fd74b980d1741303"),
    ],
)
def test_the_rows_are_those_of_the_release(split, parallel, digest):
    """Stored runs hold a fingerprint of these rows, and cannot continue if they change. The digests are 6d3b1a7's."""
    rows = [row_dict(conversation) for conversation in demo_conversations(300, split, seed=0, parallel=parallel)]
    assert hashlib.sha256(json.dumps(rows).encode()).hexdigest() == digest
