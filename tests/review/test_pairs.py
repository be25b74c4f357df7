"""Which sampled replies become pairs for people to rate."""

from collections import Counter

from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import reply_of
from fctrain.data.audit.checks import check_content
from fctrain.data.rows import Row
from fctrain.review.page import review_page
from fctrain.review.pairs import PairSettings, prose_cases, sample_pairs
from tests.samples import ONE_CALL, call_text, checked, feeds, result, row, says, user

AFTER_RESULT = row(user("Feed them."), feeds("goats"), result('{"kilos": 1200, "at": "09:05"}'), says("Done."))


class Scripted:
    def __init__(self, texts):
        self.texts = texts

    def reply(self, requests):
        return [reply_of(self.texts[index % len(self.texts)], False, QWEN) for index in range(len(requests))]


def sample(rows, texts, pairs=1):
    cases = prose_cases([Row("f", n, checked(value)) for n, value in enumerate(rows, 1)], lambda _: True, 999)
    settings = PairSettings(max_pairs=pairs, samples_per_prompt=len(texts), temperature=1.0, seed=0)
    return sample_pairs(Scripted(texts), cases, settings, lambda pair: check_content(pair, QWEN))


def test_only_replies_that_pass_and_differ_in_words_are_paired():
    good = ["They got 1,200 kg at 9:05.", "1. 喂了1200公斤"]
    texts = [call_text("goats"), "", "<tool_call>{", 'It says {"kilos": 1200}', "They got 120 kg.", good[0]]
    found = sample([ONE_CALL, AFTER_RESULT, AFTER_RESULT], [*texts, f" {good[0]}\n", good[1], "Fed."], pairs=5)
    [pair] = found.pairs
    assert (found.prompts, pair.case_id, {side.content for side in pair.sides}) == (1, "f:2#4", set(good))
    assert found.samples == Counter(failed=3, not_prose=1, invented_number=1, repeated=1, paired=2, surplus=1)
    alone = sample([AFTER_RESULT], ["Done.", "Done."])
    assert (alone.pairs, alone.samples) == ([], Counter(alone=1, repeated=1))


def test_both_sides_of_a_pair_get_the_same_calls():
    both = f"{call_text('goats')}\n{call_text('hens')}", f"{call_text('hens')}\n{call_text('goats')}"
    texts = [both[0], f"Wrong.\n{call_text('goats')}", f"One.\n{both[0]}", f"Two.\n{both[1]}"]
    [pair] = sample([row(user("Feed all."), feeds("goats", "hens", content="Both."))], texts).pairs
    calls = ToolCall.of("feed", {"pen": "goats"}), ToolCall.of("feed", {"pen": "hens"})
    assert set(pair.sides) == {Assistant("One.", calls), Assistant("Two.", calls)}
    assert "hens" not in review_page([pair], "r", "t")


def test_sides_are_shuffled_and_sampling_stops_at_the_number_of_pairs():
    rows = [row(user(f"Say {number}."), says("No.")) for number in range(70)]
    found = sample(rows, ["First.", "Second."], pairs=60)
    assert (len(found.pairs), found.prompts) == (60, 60) and found == sample(rows, ["First.", "Second."], pairs=60)
    assert 20 <= sum(pair.sides[0].content == "First." for pair in found.pairs) <= 40
