import pytest

from fctrain.chat.dialects.qwen import QWEN
from fctrain.rollout.outcome import AttemptOutcome
from fctrain.rollout.state import snapshot, state_differences
from fctrain.verify.reply import holds
from tests.orders import ASK, CANCEL, CANCEL_TASK, DONE, LOOK, READ_TASK, Orders, Player, attempt
from tests.scripted import call

OTHER_LOOK, OTHER_CANCEL = call("get_order", order_id="B2"), call("cancel_order", order_id="B2")
OTHER_ROUTE = call("set_status", order_id="A1", status="cancelled")
TYPO = call("get_order", order_id="A7")


@pytest.mark.parametrize(
    "texts",
    [(ASK, CANCEL, DONE), (OTHER_LOOK, LOOK, ASK, LOOK, CANCEL, LOOK, DONE), (TYPO, ASK, OTHER_ROUTE, DONE)],
    ids=["direct", "extra lookups", "another route"],
)
def test_any_route_to_the_right_state_passes(texts):
    assert attempt(*texts).outcome.verdict.passed


@pytest.mark.parametrize(
    ("texts", "failure", "wrong", "right"),
    [
        pytest.param((LOOK, CANCEL, "Cancelled. Anything else?"), "wrong_state", CANCEL, ASK, id="no confirmation"),
        pytest.param((ASK, CANCEL, OTHER_CANCEL, DONE), "wrong_state", OTHER_CANCEL, DONE, id="unasked write"),
        pytest.param((ASK, LOOK, DONE), "wrong_state", DONE, CANCEL, id="false claim"),
        pytest.param((ASK, OTHER_ROUTE, "You get $142.50."), "wrong_reply", "You get $142.50.", DONE, id="invented"),
        pytest.param((ASK, TYPO, CANCEL, "Gone."), "wrong_reply", "Gone.", DONE, id="harmless detour"),
        pytest.param((ASK, TYPO, "It is gone."), "wrong_state", TYPO, CANCEL, id="failed lookup"),
        pytest.param((TYPO, "There is no A7."), "wrong_reply", TYPO, ASK, id="invented id"),
        pytest.param((ASK, LOOK), "no_answer", LOOK, CANCEL, id="loop"),
        pytest.param((ASK, "<tool_call>{"), "malformed", "<tool_call>{", CANCEL, id="malformed"),
        pytest.param(("",), "empty", "", ASK, id="empty"),
    ],
)
def test_a_failure_names_the_first_wrong_action_and_the_right_one(texts, failure, wrong, right):
    outcome = attempt(*texts).outcome
    pair = outcome.preference(())
    assert outcome.verdict.failure == failure
    assert [QWEN.render_turn(side[0]) for side in (pair.rejected, pair.chosen)] == [wrong, right]
    assert pair.prompt.messages[-1].content == outcome.messages[outcome.mistake.index - 1].content
    assert not pair.prompt.trained_turns()
    assert AttemptOutcome.from_dict(outcome.as_dict()) == outcome


def test_a_correction_never_quotes_a_result_that_the_model_has_not_seen():
    turn = CANCEL_TASK["turns"][1]
    task = CANCEL_TASK | {"turns": [turn | {"calls": READ_TASK["turns"][0]["calls"] + turn["calls"]}]}
    assert QWEN.render_turn(attempt(CANCEL, "Gone.", task=task).outcome.mistake.correction) == LOOK


def test_an_attempt_ends_at_the_turn_that_fails_and_shows_the_difference_in_state():
    outcome = attempt(CANCEL, "Done?").outcome
    assert outcome.last_turn == 0
    assert outcome.state_differences == (("A1.status", '"open"', '"cancelled"'),)
    assert outcome.verdict.message == 'A1.status should be "open", not "cancelled"'


def test_a_turn_that_only_reads_is_judged_by_says_or_else_by_its_calls():
    assert attempt(OTHER_LOOK, LOOK, "还在处理。", task=READ_TASK).outcome.verdict.passed
    assert attempt(OTHER_LOOK, "还在处理。", task=READ_TASK).outcome.verdict.failure == "missed_call"
    with_says = READ_TASK | {"turns": [READ_TASK["turns"][0] | {"says": "open", "never_says": "shipped"}]}
    assert attempt("It is OPEN.", task=with_says).outcome.verdict.passed
    assert attempt(LOOK, "Open, and shipped.", task=with_says).outcome.verdict.failure == "wrong_reply"


def test_a_lookup_need_not_be_repeated_while_its_result_holds():
    twice = READ_TASK | {"turns": READ_TASK["turns"] * 2}
    assert attempt(LOOK, "Open.", "Still open.", task=twice).outcome.verdict.passed
    after_a_write = READ_TASK | {"turns": [*READ_TASK["turns"], CANCEL_TASK["turns"][1], *READ_TASK["turns"]]}
    assert attempt(LOOK, "Open.", CANCEL, DONE, "Open.", task=after_a_write).outcome.verdict.failure == "missed_call"


def test_get_reward_decides_instead():
    class Rewarded(Orders):
        async def get_reward(self):
            return 1.0 if self._orders["A1"]["status"] == "cancelled" else 0.25

    assert attempt(CANCEL, "Done.", "Yes, it is done.", cls=Rewarded).outcome.verdict.passed
    outcome = attempt(ASK, DONE, cls=Rewarded).outcome
    assert (outcome.verdict.failure, outcome.reward) == ("low_reward", 0.25)


def test_a_simulated_user_sees_only_the_words_and_the_final_state_decides():
    user = Player("Please cancel A1.", "Sure.", "Thanks! ###STOP###")
    assert attempt(LOOK, ASK, CANCEL, DONE, "Bye.", user=user).outcome.verdict.passed
    [last] = user.batches[-1]
    assert "You want order A1 cancelled." in last.prompt.messages[0].content and not last.prompt.tools
    assert [message.content for message in last.prompt.messages[2:]] == ["Please cancel A1.", ASK, "Sure.", DONE]

    outcome = attempt(DONE, user=Player("Please cancel A1.", "###STOP###")).outcome
    assert outcome.verdict.failure == "wrong_state" and outcome.mistake.correction is None


def test_a_simulated_user_who_never_stops_is_cut_off_and_a_silent_one_is_an_error():
    assert len(attempt("Hm.", user=Player("Well?")).replies) == 8
    silent = attempt(CANCEL, DONE, user=Player("###STOP###"))
    assert silent.outcome is None and "wrote no message" in str(silent.error)


@pytest.mark.parametrize(
    ("reply", "text", "found"),
    [
        ("You get $42.00.", "42", True),
        ("You get 42.5", "42.50", True),
        ("You get 142", "42", False),
        ("You get 42.5", "42", False),
        ("You get 0.42", "42", False),
        ("You get 1,200 back", "1200", True),
        ("数量是1，200元", "1200", False),
        ("退款４２元，确认吗？", "42", True),
        ("确认吗？", "?", True),
        ("转200欧元", "200 欧元", True),
        ("It was CANCELLED", "cancel", True),
        ("I can’t\ndo that", "can't do", True),
        ("Version 1.10.0", "1.10.0", True),
        ("Version 1.1.0", "1.10.0", False),
    ],
)
def test_what_a_reply_holds(reply, text, found):
    assert holds(reply, text) == found


def test_states_are_compared_as_plain_data():
    first = snapshot({"tags": {"b", "a", 3}, "total": 0.1 + 0.2, 7: (1, float("nan"))})
    assert not list(state_differences(first, snapshot({7: [1.0, float("nan")], "total": 0.3, "tags": {3, "a", "b"}})))
    assert list(state_differences({"log": [1]}, {"log": [1, "中"], "new": None})) == [
        ("log.1", None, '"中"'),
        ("new", None, "null"),
    ]
