"""Variations of training rows that teach a model to read its tools, and not to recite them.

A changed tool list is a new prefix. So the rows of one step that have the same tools all get the same change.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from fctrain.augment.examples import goes_on_calling
from fctrain.augment.renaming import masked, restyled
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolSpec, User
from fctrain.config.settings import AugmentConfig
from fctrain.data.language import SENTENCES, joined, language_of
from fctrain.tools.similarity import distractors, may_do_the_same, purpose


def parallel_rows(rows: Sequence[Conversation], share: float, rng: random.Random) -> list[Conversation]:
    """New rows, each of two opening requests for one tool. They number `share` of the rows that can be joined."""
    alike: dict[Any, dict[ToolCall, str]] = defaultdict(dict)
    for row in rows:
        match row.messages[len(row.preamble) :]:
            case (User(request), Assistant("", (call,), True), *rest) if not goes_on_calling(rest):
                alike[row.preamble, row.tools, call.name].setdefault(call, request)
    firsts = [(key, call) for key, requests in alike.items() if len(requests) > 1 for call in requests]
    calls = {key: list(requests) for key, requests in alike.items()}
    made = []
    for key, first in rng.sample(firsts, round(share * len(firsts))):
        second = next(call for call in rng.sample(calls[key], 2) if call != first)
        (preamble, tools, _), requests = key, alike[key]
        if requests[first] != requests[second]:
            joiner = rng.choice(SENTENCES[language_of(requests[second])].joiners)
            both = User(joined(requests[first], joiner, requests[second]))
            made.append(Conversation((*preamble, both, Assistant("", (first, second))), tools))
    return made


def vary_step(
    rows: Sequence[Conversation], settings: AugmentConfig, pool: Sequence[ToolSpec], rng: random.Random
) -> list[Conversation]:
    """One step's rows, in the same order. `pool` is where distractors come from."""
    places: dict[tuple[ToolSpec, ...], list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        places[row.tools].append(place)
    varied = dict(enumerate(rows))
    for group in (group for tools, group in places.items() if tools):
        varied |= zip(group, _vary([rows[place] for place in group], settings, pool, rng), strict=True)
    return list(varied.values())


def _vary(
    rows: list[Conversation], settings: AugmentConfig, pool: Sequence[ToolSpec], rng: random.Random
) -> list[Conversation]:
    own, requests = rows[0].tools, [request for row in rows for request in row.requests()]
    removed = [tool for tool in own if rng.random() < settings.remove_tools and _can_remove(tool, rows)]
    count = max(rng.randint(0, settings.distractors), int(len(removed) == len(own)))
    added = distractors(own, requests, pool, count, rng)
    # Only its words keep a distractor from being the very tool that a declined request needs.
    declined = {language_of(text) for row in rows for text in _declined(row, bool(removed))}
    added = [tool for tool in added if declined <= {language_of(purpose(tool) or tool.name)}]
    if len(removed) == len(own) and not added:  # a refusal teaches nothing unless some tool is offered
        removed.pop(rng.randrange(len(removed)))
    tools = [tool for tool in own if tool not in removed]
    for tool in added:
        tools.insert(rng.randint(0, len(tools)), tool)
    if settings.shuffle_tools:
        rng.shuffle(tools)
    gone = {tool.name for tool in removed}
    rows = [Conversation(_refusing(row, gone, rng), tuple(tools)) for row in rows]
    if rng.random() < settings.mask_names:
        return masked(rows, rng)
    return restyled(rows, rng) if settings.restyle_names and rng.random() < settings.restyle_names else rows


def _can_remove(tool: ToolSpec, rows: Sequence[Conversation]) -> bool:
    """Whether, in each of these rows, declining is the one right answer once the tool is gone."""
    if any(other is not tool and may_do_the_same(tool, other) for other in rows[0].tools):
        return False
    for row in rows:
        index, turn = _first_call(row, {tool.name}) or (len(row.messages), None)
        if turn and not (turn.trained and _answers_user(row, index) and {c.name for c in turn.calls} == {tool.name}):
            return False
        # A question that no call to another tool has settled may be asking for this tool's arguments.
        turns = [(place, m) for place, m in enumerate(row.messages[:index]) if isinstance(m, Assistant)]
        unsettled = takewhile(lambda found: not found[1].calls, reversed(turns))
        if any(_answers_user(row, place) and re.search("[?？]", m.content) for place, m in unsettled):
            return False
    return True


def _answers_user(row: Conversation, index: int) -> bool:
    return bool(index) and isinstance(row.messages[index - 1], User)


def _declined(row: Conversation, may_refuse: bool) -> list[str]:
    return row.requests() if may_refuse or not row.calls() else []


def _first_call(row: Conversation, names: set[str]) -> tuple[int, Assistant] | None:
    turns = ((index, m) for index, m in enumerate(row.messages) if isinstance(m, Assistant))
    return next(((index, turn) for index, turn in turns if any(call.name in names for call in turn.calls)), None)


def _refusing(row: Conversation, gone: set[str], rng: random.Random) -> tuple[Message, ...]:
    if not (first := _first_call(row, gone)):
        return row.messages
    refusal = rng.choice(SENTENCES[language_of(row.messages[first[0] - 1].content)].refusals)
    return (*row.messages[: first[0]], Assistant(refusal))
