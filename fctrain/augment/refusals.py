"""Makes rows whose right answer is to refuse, by asking an irrelevant request or by removing the tool that is needed.

Whether a tool can serve a request is judged by words alone. So each check here errs towards making no refusal.
"""

import random
from collections.abc import Sequence

from fctrain.augment.example_pool import ExamplePool
from fctrain.augment.examples import CallExample, has_question
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolSpec, User
from fctrain.data.language import SENTENCES, language_of
from fctrain.tools.similarity import content_words, may_do_the_same, purpose, subject

ATTEMPTS = 20  # How many requests are drawn, to find one that is irrelevant.
HARD_NEGATIVE_SHARE = 0.6  # The share of irrelevant requests that are drawn from those with a word of the tool's.


def refusal_to(request: str) -> Assistant:
    """Returns the assistant turn that augmentation uses to refuse a request, in the request's language.

    Its words are always the same. If refusals opened in three ways, each opening would get a third of their
    probability, and greedy decoding could choose a call even where a refusal is more likely.
    """
    return Assistant(SENTENCES[language_of(request)].refusals[0])


def irrelevant_request(
    tool: ToolSpec, offered: Sequence[ToolSpec], pool: ExamplePool, rng: random.Random
) -> str | None:
    """Draws a request from the training rows that none of the `offered` tools can serve, to teach the model to refuse.

    Most draws share a word with `tool`, because a request on a wholly different subject is too easy to refuse. Returns
    None if no such request is found.
    """
    related = [pool.by_word[word] for word in sorted(subject(tool)) if word in pool.by_word]
    related_attempts = ATTEMPTS if related and rng.random() < HARD_NEGATIVE_SHARE else 0
    if not pool.examples:
        return None
    for attempt in range(related_attempts + ATTEMPTS):
        example = rng.choice(rng.choice(related) if attempt < related_attempts else pool.examples)
        if not any(_may_serve(own, example) for own in offered):
            return example.request
    return None


def _may_serve(tool: ToolSpec, example: CallExample) -> bool:
    """Whether `tool` might be able to serve the example's request, in which case a refusal would be a wrong label.

    This is judged by shared words, so it is always true for a tool that is described in another language.
    """
    name_words, request_words = content_words(tool.name), content_words(example.request)
    return (
        tool.name == example.tool.name
        or language_of(purpose(tool) or tool.name) != language_of(example.request)
        or may_do_the_same(tool, example.tool)
        or 2 * len(name_words & request_words) > len(name_words)
        or 2 * len(subject(tool) & request_words) > len(subject(tool))
    )


def can_remove(tool: ToolSpec, rows: Sequence[Conversation]) -> bool:
    """Whether `tool` can be removed from the tool list that `rows` share, with each call to it turned into a refusal.

    It cannot if another tool may do the same job, or if refusing would not be the only right answer in some row.
    """
    if any(other is not tool and may_do_the_same(tool, other) for other in rows[0].tools):
        return False
    for row in rows:
        stop = len(row.messages)
        if first := _first_call(row, {tool.name}):
            stop, turn = first
            calls_only_this_tool = all(call.name == tool.name for call in turn.calls)
            if not (turn.trained and calls_only_this_tool and _follows_user(row, stop)):
                return False
        if _has_open_question(row, stop):  # It may be asking for this tool's arguments.
            return False
    return True


def refuse_removed(row: Conversation, removed: set[str], rng: random.Random) -> tuple[Message, ...]:
    """Returns the row's messages up to its first call to a tool in `removed`, with a refusal in that call's place.

    A row that calls none of those tools keeps all its messages.
    """
    first = _first_call(row, removed)
    if not first:
        return row.messages
    index, _ = first
    rng.randrange(3)  # A release drew one of three wordings here. Drawing still keeps the rest of its steps the same.
    return (*row.messages[:index], refusal_to(row.messages[index - 1].content))


def _first_call(row: Conversation, names: set[str]) -> tuple[int, Assistant] | None:
    """Returns the index and the message of the row's first turn that calls a tool in `names`, or None if none does."""
    for index, message in enumerate(row.messages):
        if isinstance(message, Assistant) and any(call.name in names for call in message.calls):
            return index, message
    return None


def _has_open_question(row: Conversation, stop: int) -> bool:
    """Whether the assistant asked the user a question before the row's message `stop`, and has made no call since.

    Such a question may be asking for a tool's arguments, and would make no sense if that tool were removed.
    """
    for index in reversed(range(stop)):
        message = row.messages[index]
        if isinstance(message, Assistant):
            if message.calls:
                return False
            if _follows_user(row, index) and has_question(message.content):
                return True
    return False


def _follows_user(row: Conversation, index: int) -> bool:
    return index > 0 and isinstance(row.messages[index - 1], User)
