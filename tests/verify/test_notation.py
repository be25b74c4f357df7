import json

import pytest

from fctrain.chat.conversation import Assistant, Conversation, ToolSpec, User
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.model import Reply, Request
from fctrain.models.remote.hosted import read_turn
from fctrain.rollout.episode import Episode
from fctrain.rollout.guards import Guards
from fctrain.verify.notation import written_call
from fctrain.verify.rules import CallMatcher, Rules
from fctrain.verify.verdict import judge
from tests.samples import FEED, tool_of, write_rows

TOOLS = (ToolSpec.of(FEED), ToolSpec.of(tool_of("farm.count", {})), ToolSpec.of(tool_of("查天气", {})))
CALL = '{"name": "feed", "arguments": {"pen": "goats"}}'
WRITTEN_CALLS = [
    CALL,
    f"```json\n{CALL}\n```",
    f"好的，我来喂。\n[{CALL}]",
    CALL[:-9],
    '{"arguments": {"pen": "goats"}, "name": "feed"}',
    "{'name': 'feed', 'args': {'pen': 'goats'}}",
    '{"name": "tell_joke", "arguments": {}}',
    '{"name": "farm.count"}',
    '{"tool": "feed", "pen": "goats"}',
    '{"action": "feed", "action_input": {"pen": "goats"}}',
    '{"feed": {"pen": "goats"}}',
    f"<tools>\n{CALL}\n</tools>",
    "<tool_call>feed<arg_key>pen</arg_key><arg_value>goats</arg_value></tool_call>",
    "<|tool_call|>feed<|tool_end|>",
    "<function=feed><parameter=pen>goats</parameter></function>",
    '[TOOL_CALLS]feed[ARGS]{"pen": "goats"}',
    "<TOOLCALL>[water()]</TOOLCALL>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>feed",
    "<|tool_calls_section_begin|>",
    '<minimax:tool_call><invoke name="feed">',
    "<start_function_call>call:feed{pen:goats}",
    "✿FUNCTION✿: feed",
    "<feed><pen>goats</pen></feed>",
    'Thought: They are hungry.\nAction: feed\nAction Input: {"pen": "goats"}',
    'feed\n{"pen": "goats"}',
    'feed(pen="goats")',
    'Sure: [feed(pen="goats"), feed(pen="hens")] will do it.',
    'I will do it.\n```python\nprint(default_api.feed(\n    pen="goats (young)",\n))\n```\nOne moment.',
    'functions.feed({"pen": "goats"})',
    '我来调用feed(pen="goats")',
    "farm_count()",
    '查天气("成都")',
    f"<think>Hungry.</think>{CALL}",
]
WORDS = [
    "I can feed the goats, or count them with farm.count.",
    "I could feed (or water) them.",
    'I ran feed(pen="goats") and it worked.',
    'I used `feed(pen="goats")`.',
    "My tools:\nfeed(pen, kilos)\nfeed(pen: str)\n- farm.count()",
    'overfeed(pen="goats")',
    "```python\nprint(sum([1, 2]))\n```",
    '{"name": "Billy", "age": 3}',
    '{"name": "feed", "price": 3}',
    json.dumps(FEED),
    '{"name": "water", "parameters": {"type": "object"}}',
    "The signatures are listed between <tools> and </tools>.",
    "It prints <function feed at 0x7f>.",
    "Next action: feed them at noon.",
    f"<think>I might write {CALL}, but no.</think>They have eaten.",
]


@pytest.mark.parametrize("text", WRITTEN_CALLS)
def test_a_call_in_any_notation_is_no_decline_in_any_dialect_or_from_a_server(text):
    assert written_call(text, TOOLS)
    turns = [dialect.parse(text) for dialect in DIALECTS.values()] + [read_turn({"content": text}, {})]
    for rules in (Rules.STRICT, Rules.LENIENT):
        assert {CallMatcher(rules, TOOLS, ()).judge(turn).failure for turn in turns} <= {"malformed", "false_call"}


@pytest.mark.parametrize("text", WORDS)
def test_a_reply_that_only_speaks_of_tools_is_words(text):
    assert judge(Assistant(text), TOOLS, Assistant("No.")).passed


def test_bfcl_counts_it_as_a_refusal_and_keeps_the_reason():
    verdict = CallMatcher(Rules.BFCL, TOOLS, ()).judge(Assistant(CALL))
    assert verdict.passed and "holds a call as JSON" in verdict.message


def test_a_call_may_be_spelled_out_where_the_reference_reply_does_so():
    assert judge(Assistant(CALL), TOOLS, Assistant(f"It would be:\n{CALL}")).passed


@pytest.mark.parametrize(("retry", "stop_reason"), [(False, "malformed"), (True, None)])
def test_an_episode_does_not_take_it_for_the_answer(retry, stop_reason):
    episode = Episode(None, Request(Conversation((User("Feed them."),), TOOLS)), None, Guards(retry_malformed=retry))
    episode.step(Reply(CALL, Assistant(CALL)))
    assert episode.stop_reason == stop_reason
    assert not retry or "no tool is run" in episode.added[-1].content


def test_only_words_pass_as_a_decline_in_an_evaluation(fctrain, tmp_path):
    outputs = {"fenced": f"```json\n{CALL}\n```", "bare": CALL, "tagged": f"<tools>{CALL}</tools>", "words": "Bye!"}
    cases = [{"test_id": name, "input": "Goodbye.", "expected_tool": None} for name in outputs]
    predictions = write_rows(tmp_path / "out.jsonl", [{"id": name, "output": text} for name, text in outputs.items()])
    _, out, _ = fctrain("eval", write_rows(tmp_path / "cases.jsonl", cases), "--predictions", predictions, "--json")
    assert [result["failure"] for result in json.loads(out)["models"][0]["results"]] == ["malformed"] * 3 + [None]
