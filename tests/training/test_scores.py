from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import reply_of
from fctrain.data.rows import Row
from fctrain.evaluation.cases import cases_of
from fctrain.training.scores import results_of, score
from tests.samples import ONE_CALL, TWO_REQUESTS, call_text, checked, feeds, row, says, user


def cases(*values, **options):
    return cases_of([Row("f", n, checked(value)) for n, value in enumerate(values, 1)], lambda _: True, **options)


def scored(values, texts, cut_off=False):
    return score(results_of(cases(*values)[0], [reply_of(text, cut_off, QWEN) for text in texts]))


def test_missed_and_false_calls_are_shown_apart():
    values = [row(user(f"{n}"), feeds("goats") if n < 2 else says("No.")) for n in range(4)]
    found = scored(values, [call_text("goats")] * 4)
    assert (found["missed_call_rate"], found["false_call_rate"], found["accuracy"]) == (0, 1, 0.5)
    assert (found["calls"]["passed"], found["declines"]["passed"], found["failures"]) == (2, 0, {"false_call": 2})


def test_a_reply_after_a_result_can_only_lower_the_accuracy():
    sound = scored([TWO_REQUESTS], [call_text("goats"), "Any words.", call_text("pigs")])
    needless = scored([TWO_REQUESTS], [call_text("goats"), call_text("goats"), call_text("pigs")])
    assert (sound["passed"], sound["cases"], sound["replies"]["passed"]) == (1, 2, 1)
    assert (needless["passed"], needless["cases"], needless["replies"]["passed"]) == (1, 3, 0)


def test_output_that_runs_into_the_limit_fails():
    assert scored([row(user("Hi"), says("Hello."))], ["Hello, and"], cut_off=True)["failures"] == {"malformed": 1}


def test_turns_that_are_not_cases_are_counted():
    found, skipped = cases(ONE_CALL, row(user("Hi"), says("Hello."), tools=[]), TWO_REQUESTS, limit=2)
    assert [(case.id, case.kind) for case in found] == [("f:1#2", "call"), ("f:3#4", "reply")]
    assert skipped == {"no tool to decide on": 1, "repeated": 1, "over the cap": 1}
