import pytest

from fctrain.chat.conversation import Assistant, Conversation, Preference
from fctrain.chat.encoder import Encoder
from fctrain.chat.truncation import Window, fit_preference, fit_prompt, split_into_windows
from fctrain.errors import RowError
from tests.samples import END, ONE_CALL, call_text, checked, feeds, pair, result, row, says, user

PENS = ["goats", "hens", "pigs", "ducks", "cows"]
SYSTEM = {"role": "system", "content": "You run a farm."}


def exchange(pen, request=None):
    return [user(request or f"Feed the {pen}."), feeds(pen), result("trough full"), says(f"Fed {len(pen)}.")]


def trained(encoder, windows):
    return [text for window in windows for text, on in encoder.spans(window.encoded) if on]


def test_a_row_is_kept_at_its_length_and_never_cut_below_it(encoder):
    conversation = checked(ONE_CALL)
    length = len(encoder.encode(conversation))
    [kept], left_out = split_into_windows(conversation, encoder, length)
    assert (len(kept.encoded), left_out) == (length, [])
    for limit in (length - 3, 16):
        windows, [turn] = split_into_windows(conversation, encoder, limit)
        assert (windows, turn.code) == ([], "too_long")


def test_windows_train_each_turn_once_and_keep_calls_with_their_results(encoder):
    conversation = checked(row(SYSTEM, *(message for pen in PENS for message in exchange(pen))))
    whole = encoder.encode(conversation)
    limit = len(whole) - 150
    windows, left_out = split_into_windows(conversation, encoder, limit)
    assert len(windows) > 1 and not left_out
    assert trained(encoder, windows) == trained(encoder, [Window(conversation, [whole])])
    for window in (found.encoded for found in windows):
        text = encoder.decode(window.ids.tolist())
        assert len(window) <= limit and "You run a farm." in text and "<tools>" in text
        assert text.count('"arguments": {"pen"') == text.count("<tool_response>")


def test_a_turn_whose_value_was_cut_from_its_context_is_left_out(encoder):
    conversation = checked(row(*exchange("goats"), *exchange("hens"), *exchange("goats", "The first again.")))
    windows, left_out = split_into_windows(conversation, encoder, len(encoder.encode(conversation)) - 40)
    assert [(turn.index, turn.code) for turn in left_out] == [(9, "context_cut")]
    assert trained(encoder, windows).count(call_text("goats") + END) == 1


def test_a_long_prompt_keeps_its_system_prompt_tools_and_last_exchanges(encoder):
    prompt = checked(row(SYSTEM, *exchange("goats"), *exchange("hens"), user("And now?")))
    text = encoder.decode(fit_prompt(prompt, encoder, len(encoder.encode_prompt(prompt)) - 1).tolist())
    assert "goats" not in text
    assert all(part in text for part in ("You run a farm.", "<tools>", "Feed the hens.", "And now?"))
    assert fit_prompt(prompt, encoder, 16) is None


def test_both_sides_of_a_pair_keep_the_same_history(encoder):
    preference = checked(pair([*exchange("goats"), user("Thanks")], says("Sure."), says("Sure, " + "very " * 20)))
    limit = len(encoder.encode(preference.sides()[0]))
    assert not any("goats" in encoder.decode(side.ids.tolist()) for side in fit_preference(preference, encoder, limit))
    with pytest.raises(RowError, match="window of 16"):
        fit_preference(preference, encoder, 16)


def long_conversation(exchanges):
    return checked(row(SYSTEM, *(message for number in range(exchanges) for message in exchange(f"pen {number}"))))


@pytest.mark.parametrize("limit", [400, 520, 700, 1000])
def test_each_turn_gets_the_longest_history_that_fits(encoder, limit):
    conversation = checked(row(SYSTEM, *exchange("goats"), *exchange("hens " * 60), *exchange("pigs") * 6))
    system, starts = conversation.preamble, [found.start for found in conversation.exchanges()]

    def longest_history(stop, encode):
        tails = (system + conversation.messages[start:stop] for start in starts if start < stop)
        return next((tail for tail in tails if len(encode(Conversation(tail, conversation.tools))) <= limit), ())

    expected = []
    for index, turn in conversation.trained_turns():
        if history := longest_history(index + 1 + len(turn.calls), encoder.encode):
            expected.append(len(history) - 1 - len(turn.calls))
        ids = fit_prompt(conversation.before(index), encoder, limit)
        if prompt := longest_history(index, encoder.encode_prompt):
            assert ids.tolist() == encoder.encode_prompt(Conversation(prompt, conversation.tools)).tolist()
        else:
            assert ids is None
    windows, _ = split_into_windows(conversation, encoder, limit)
    assert [index for window in windows for index, _ in window.conversation.trained_turns()] == expected


def test_fitting_tokenizes_a_long_history_only_a_few_times(encoder, monkeypatch):
    conversation = long_conversation(100)
    characters, tokens = len(encoder.dialect.render(conversation).text), len(encoder.encode(conversation))
    counts, tokenize = [], Encoder.tokenize
    monkeypatch.setattr(
        Encoder, "tokenize", lambda self, found: counts.append(len(found.text)) or tokenize(self, found)
    )

    def times_tokenized(fit, item, limit):
        counts.clear()
        fit(item, encoder, limit)
        return sum(counts) / characters

    prompt = conversation.before(-1)
    assert times_tokenized(fit_prompt, prompt, tokens // 10) < 3
    preference = Preference(prompt, (Assistant("Yes."),), (Assistant("No."),))
    assert times_tokenized(fit_preference, preference, tokens // 10) < 6
    assert times_tokenized(split_into_windows, conversation, tokens - 1) < 15
    assert times_tokenized(split_into_windows, conversation, 16) < 10
