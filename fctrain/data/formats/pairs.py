"""Reads preference pairs, in the layouts of TRL, ShareGPT, OpenAI, ms-swift and When2Call."""

from dataclasses import replace
from itertools import takewhile

from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, User
from fctrain.data.formats import hermes
from fctrain.data.formats.bodies import MESSAGE_KEYS, Body
from fctrain.data.formats.fields import first_of, invalid
from fctrain.data.formats.in_text import reader_of_text
from fctrain.data.formats.responses import decoded_fully
from fctrain.data.formats.turns import with_turns_joined
from fctrain.data.formats.unread import Unread, keys
from fctrain.errors import RowError

PAIR_KEYS = keys("preferred_output rejected_response rejected_messages chosen rejected")


def read_pair(row: Body) -> Preference:
    """Reads a row that has one of `PAIR_KEYS`."""
    pair = _with_text_parsed(_pair(row), row.unread)
    prompt = Conversation(with_turns_joined(pair.prompt.messages), pair.prompt.tools or row.tools())
    return Preference(
        prompt, with_turns_joined(pair.chosen), with_turns_joined(pair.rejected), row.take("rated") is True
    )


def _pair(row: Body) -> Preference:
    def sides(chosen: str, rejected: str) -> tuple[tuple[Message, ...], tuple[Message, ...]]:
        return row.messages(chosen, "assistant"), row.messages(rejected, "assistant", may_be_broken=True)

    def prompt() -> Conversation:
        return row.conversation(first_of(row.value, ("prompt", *MESSAGE_KEYS)) or "prompt")

    if "preferred_output" in row.value:  # OpenAI's DPO files
        if not isinstance(row.value.get("input"), dict):
            raise invalid("input", "must be an object with messages")
        return Preference(_whole_row(row, "input"), *sides("preferred_output", "non_preferred_output"))
    if "chosen_response" in row.value:
        return Preference(prompt(), *sides("chosen_response", "rejected_response"))

    if row.value.keys() & {"rejected_response", "rejected_messages"}:  # ms-swift
        whole = row.conversation(first_of(row.value, MESSAGE_KEYS) or "messages")
        if "rejected_messages" in row.value:
            return _from_whole(whole, row.conversation("rejected_messages", may_be_broken=True))
        # The rejected response replaces all that follows the last user message.
        cut = max((index + 1 for index, m in enumerate(whole.messages) if isinstance(m, User)), default=0)
        rejected = row.messages("rejected_response", "assistant", may_be_broken=True)
        return Preference(whole.before(cut), whole.messages[cut:], rejected)

    if _is_whole_row(row, "chosen") and _is_whole_row(row, "rejected"):
        return _from_whole(_whole_row(row, "chosen"), _whole_row(row, "rejected"))
    chosen, rejected = sides("chosen", "rejected")
    if chosen and not isinstance(chosen[0], Assistant):  # each side repeats the prompt
        return _from_whole(row.around(chosen), row.around(rejected))
    return Preference(prompt(), chosen, rejected)


def _is_whole_row(row: Body, key: str) -> bool:
    value = decoded_fully(row.value.get(key))
    return isinstance(value, dict) and isinstance(decoded_fully(value.get(first_of(value, MESSAGE_KEYS) or "")), list)


def _whole_row(row: Body, key: str) -> Conversation:
    inner = Body(decoded_fully(row.take(key)), row.unread, key)
    conversation = inner.conversation(
        first_of(inner.value, MESSAGE_KEYS) or "messages", may_be_broken=key == "rejected"
    )
    inner.close()
    return conversation


def _from_whole(chosen: Conversation, rejected: Conversation) -> Preference:
    """Returns the preference pair for two whole conversations. The messages that both begin with are its prompt."""
    if chosen.messages == rejected.messages:
        raise RowError("identical_pair", "chosen and rejected are the same")
    if rejected.tools and set(chosen.tools) != set(rejected.tools):
        raise RowError("invalid_pair", "chosen and rejected offer different tools")
    both = zip(chosen.messages, rejected.messages, strict=False)
    cut = sum(1 for _ in takewhile(lambda messages: messages[0] == messages[1], both))
    while cut and isinstance(chosen.messages[cut - 1], Assistant):  # The sides differ within a turn.
        cut -= 1
    return Preference(chosen.before(cut), chosen.messages[cut:], rejected.messages[cut:])


def _with_text_parsed(pair: Preference, unread: Unread) -> Preference:
    """Returns the pair with any tools and calls that Hermes or ToolACE wrote inside its text parsed out."""
    prompt, rejected = pair.prompt, pair.rejected
    unwrap = hermes.unwrap if hermes.has_listed_calls(rejected) else reader_of_text(prompt.then(*pair.chosen))
    if not unwrap:
        return pair
    unwrapped = unwrap(prompt, unread)
    cut = len(unwrapped.messages)
    try:
        rejected = unwrap(prompt.then(*rejected), unread).messages[cut:]
    except RowError:
        if len(rejected) > 1:  # a single broken call is worth rejecting, so it is kept as text
            raise
    chosen = unwrap(prompt.then(*pair.chosen), unread).messages[cut:]
    return replace(pair, prompt=unwrapped, chosen=chosen, rejected=rejected)
