from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import reply_of
from fctrain.data.rows import Row
from fctrain.demo.conversations import demo_conversations
from fctrain.evaluation.cases import cases_of
from fctrain.training.mining import mine, prompts_of_round
from fctrain.training.pairs import count_pairs, read_pairs, write_pairs
from fctrain.verify.verdict import judge
from tests.samples import ONE_CALL, call_text, checked, json_lines
from tests.trainers import smoke


def cases(*conversations):
    return cases_of([Row("f", n, conversation) for n, conversation in enumerate(conversations)], lambda _: True)[0]


def settings(**changes):
    return smoke().dpo.mining.model_copy(update=changes)


def test_only_samples_that_the_verdict_fails_outright_are_rejected(open_tiny, tmp_path):
    [case] = cases(checked(ONE_CALL))
    texts = [
        call_text("goats"),
        call_text("Goats"),
        call_text("hens"),
        call_text("hens"),
        "<tool_call>{",
        "a<|im_start|>",
    ]
    replies = [*(reply_of(text, False, QWEN) for text in texts), reply_of("and so", True, QWEN)]
    mined = mine([case], replies, open_tiny(), settings(samples=7, pairs_per_prompt=9, min_pairs=3), "seed")
    assert mined.samples == {"passed": 1, "reworded": 1, "paired": 2, "surplus": 1, "unusable": 1, "cut_off": 1}
    assert [pair.source for pair in mined.pairs] == ["sampled", "sampled", "rule"]
    assert [pair.verdict.failure for pair in mined.pairs[:2]] == ["wrong_arguments", "malformed"]
    assert all(pair.preference.chosen == (case.expected,) for pair in mined.pairs)
    assert count_pairs(mined.pairs, mined.samples).on_policy_share == 2 / 3
    write_pairs(path := tmp_path / "pairs.jsonl", mined.pairs)
    assert read_pairs(path) == mined.pairs
    assert [checked(line) for line in json_lines(path.read_text())] == [pair.preference for pair in mined.pairs]


def test_a_faultless_policy_gets_every_kind_of_near_miss_or_none(open_tiny):
    found = cases(*demo_conversations(12, "train", 0))
    replies = [reply_of(QWEN.render_turn(case.expected), False, QWEN) for case in found]
    pairs = mine(found, replies, open_tiny(), settings(samples=1, min_pairs=40), "seed").pairs
    assert len(pairs) == len({pair.preference for pair in pairs}) == 40
    assert {pair.rule for pair in pairs} == {
        "confusable_tool",
        "wrong_type",
        "missing_argument",
        "invented_argument",
        "invented_tool",
        "needless_call",
    }
    for preference in (pair.preference for pair in pairs):
        assert not judge(preference.rejected[0], preference.prompt.tools, preference.chosen[0]).passed
    assert mine(found, replies, open_tiny(), settings(samples=1, min_pairs=0), "seed").pairs == []


def test_rounds_take_fresh_prompts_while_there_are_any():
    assert [prompts_of_round("abcde", n, settings(max_prompts=3)) for n in (1, 2)] == [list("abc"), list("dea")]
