"""Augments an SFT step with new requests for tool lists that it already has, which therefore cost few tokens.

In public data nearly every row has tools of its own, and most of a step's tokens are tool lists. An extra request
shares its tool list with another row in the prefix tree. It also shows the model a call and a refusal for the very same
tools.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fctrain.augment import rewrites
from fctrain.augment.example_pool import ExamplePool
from fctrain.augment.examples import CallExample, examples_in, is_request_and_calls
from fctrain.augment.refusals import irrelevant_request, refusal_to
from fctrain.chat.conversation import Assistant, Conversation, ToolCall, User
from fctrain.config.settings import AugmentConfig
from fctrain.data.language import SENTENCES, joined, language_of
from fctrain.tools.similarity import is_unrelated


def with_extra_requests(
    rows: Sequence[Conversation], settings: AugmentConfig, pool: ExamplePool, rng: random.Random
) -> list[Conversation]:
    """Returns one step's rows in the same order, followed by new rows that ask other things of the same tools.

    A new row has other argument values, parallel calls, or an irrelevant request and its refusal. The given rows may
    change too, through `augment.list_values` and `augment.merge_tool_lists`.
    """
    rows = [_with_list_value(row, pool, rng) if rng.random() < settings.list_values else row for row in rows]
    rows = _merge_tool_lists(rows, settings.merge_tool_lists, rng)
    examples = [(row, example) for row in rows for example in examples_in(row)]
    by_tool_list = defaultdict(list)
    for row, example in examples:
        by_tool_list[row.tools].append(example)

    extra = []
    for row, example in examples:
        exchanges = []
        if rng.random() < settings.new_values and (new := rewrites.with_new_values(example, pool.values, rng)):
            exchanges.append(new.messages())
        if rng.random() < settings.parallel_calls and (
            parallel := _parallel_request(example, by_tool_list[row.tools], pool, rng)
        ):
            text, calls = parallel
            exchanges.append((User(text), Assistant("", calls)))
        if rng.random() < settings.irrelevant_requests:
            request = irrelevant_request(example.tool, row.tools, pool, rng)
            if request is not None:
                exchanges.append((User(request), refusal_to(request)))
        extra += [Conversation((*row.preamble, *exchange), row.tools) for exchange in exchanges]
    return rows + extra


def _with_list_value(row: Conversation, pool: ExamplePool, rng: random.Random) -> Conversation:
    """Rewrites a row so that one argument of its call is a list of values, or returns the row as it is if it cannot.

    The tool's schema has to change too, so only a row with one tool and one call is rewritten.
    """
    if is_request_and_calls(row) and len(row.tools) == len(row.calls()) == 1:
        for example in examples_in(row):
            if changed := rewrites.with_list_value(example, pool.values, rng):
                return changed.as_row(row)
    return row


def _merge_tool_lists(rows: Sequence[Conversation], limit: int, rng: random.Random) -> list[Conversation]:
    """Returns the rows with their tool lists merged in random groups of up to `limit` rows, whose tools are unrelated.

    Each row's tools are then distractors for the others in its group, and the step has no more tool definitions than
    before.
    """
    groups: list[list[int]] = []
    room = 0  # How many more rows the last group takes.
    for index, row in enumerate(rows):
        if not row.calls():
            continue
        if room and all(_can_offer(row, rows[other]) and _can_offer(rows[other], row) for other in groups[-1]):
            groups[-1].append(index)
            room -= 1
        else:
            groups.append([index])
            room = rng.choice([0, rng.randrange(limit)])  # Most rows stay alone, since one tool is the commonest list.
    merged = list(rows)
    for group in groups:
        if len(group) > 1:
            tools = [tool for index in group for tool in rows[index].tools]
            rng.shuffle(tools)
            for index in group:
                merged[index] = replace(rows[index], tools=tuple(tools))
    return merged


def _can_offer(row: Conversation, other: Conversation) -> bool:
    """Whether the tools of the row `other` can be added to `row`'s tool list without giving it a second right answer.

    The two rows must also have the same system prompt and language.
    """
    languages = {language_of(request) for request in row.requests() + other.requests()}
    if row.preamble != other.preamble or len(languages) != 1:
        return False
    return all(is_unrelated(tool, row.tools, row.requests()) for tool in other.tools)


def _parallel_request(
    example: CallExample, same_tool_list: list[CallExample], pool: ExamplePool, rng: random.Random
) -> tuple[str, tuple[ToolCall, ...]] | None:
    """Extends a request for one tool call into one that needs parallel calls, and returns its text and those calls.

    It asks for the same tool with several sets of values if it can. Otherwise it appends a request for another tool
    from `same_tool_list`, or returns None if there is none.
    """
    if repeated := rewrites.with_several_values(example, pool.values, rng):
        return repeated
    language = language_of(example.request)
    others = [
        other for other in same_tool_list if other.tool != example.tool and language_of(other.request) == language
    ]
    if not others:
        return None
    other = rng.choice(others)
    return joined(example.request, rng.choice(SENTENCES[language].joiners), other.request), (example.call, other.call)
