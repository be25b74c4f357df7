"""More requests for a tool list that a step holds anyway.

On public data nearly every row has tools of its own, and most of a step goes into reading them. A drill shares their
prefix, so it costs only its request and its answer. It also sets a call and a refusal side by side, under one list.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fctrain.augment import rewrites
from fctrain.augment.examples import Ask, asks_in, is_bare
from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolSpec, User
from fctrain.config.settings import AugmentConfig
from fctrain.data.language import SENTENCES, joined, language_of
from fctrain.data.rows import Problem, Row
from fctrain.tools.similarity import content_words, is_unrelated, may_do_the_same, purpose, subject

TRIES = 20  # for each foreign request
NEAR_SHARE = 0.6  # of the foreign requests have a word in common with an offered tool

# The same whatever a run trains on, so that runs with different drills are scored on the same cases.
HELD_OUT = AugmentConfig(merge_tool_lists=3, parallel_calls=0.4, irrelevant_requests=0.7)


@dataclass(frozen=True)
class ExamplePool:
    """What drills draw on."""

    asks: list[Ask]
    by_word: dict[str, list[Ask]]
    values: rewrites.Values

    @classmethod
    def of(cls, rows: Sequence[Conversation]) -> "ExamplePool":
        asks = list(dict.fromkeys(ask for row in rows for ask in asks_in(row)))
        by_word = defaultdict(list)
        for ask in asks:
            for word in content_words(ask.text):
                by_word[word].append(ask)
        return cls(asks, dict(by_word), rewrites.values_in(asks))


def split_requests(rows: Sequence[Row[Conversation]]) -> tuple[list[Row[Conversation]], list[Problem]]:
    """A row that is only a request and its calls becomes one row for each ask, with that call's tool alone."""
    split, problems = [], []
    for row in rows:
        if not is_bare(row.item):
            split.append(row)
            continue
        asks, calls = asks_in(row.item), len(row.item.calls())
        split += [replace(row, item=_row_of(ask, row.item)) for ask in asks]
        if len(asks) < calls:
            unclear = (
                f"{calls - len(asks)} of its {calls} calls share a sentence, or have a value that is not asked for"
            )
            problems.append(row.problem("not_split", unclear))
    return split, problems


def _row_of(ask: Ask, source: Conversation) -> Conversation:
    return Conversation((*source.preamble, *ask.messages()), (ask.tool,))


def held_out_drills(rows: Sequence[Row[Conversation]], name: str, seed: int, parallel: bool) -> list[Row[Conversation]]:
    """The rows, with refusals and parallel calls that are made of their own tools, requests and values."""
    rng, items = random.Random(f"{seed} {name} drills"), [row.item for row in rows]
    settings = HELD_OUT if parallel else HELD_OUT.model_copy(update={"parallel_calls": 0.0})
    made = drilled(rng.sample(items, len(items)), settings, ExamplePool.of(items), rng)
    return [Row(f"{name}-drills", number, item) for number, item in enumerate(made, 1)]


def drilled(
    rows: Sequence[Conversation], settings: AugmentConfig, bank: ExamplePool, rng: random.Random
) -> list[Conversation]:
    """One step's rows, in the same order, and then their drills."""
    rows = [_maybe_with_a_list(row, settings, bank, rng) for row in rows]
    rows = _pooled(rows, settings.merge_tool_lists, rng)
    asks, drills = [(row, ask) for row in rows for ask in asks_in(row)], []
    beside = defaultdict(list)
    for row, ask in asks:
        beside[row.tools].append(ask)
    for row, ask in asks:
        for request, answer in _drills(ask, beside[row.tools], row.tools, settings, bank, rng):
            drills.append(Conversation((*row.preamble, User(request), answer), row.tools))
    return rows + drills


def _maybe_with_a_list(
    row: Conversation, settings: AugmentConfig, bank: ExamplePool, rng: random.Random
) -> Conversation:
    if rng.random() < settings.list_values and is_bare(row) and len(row.tools) == len(row.calls()) == 1:
        for ask in asks_in(row):
            if changed := rewrites.with_a_list(ask, bank.values, rng):
                return _row_of(changed, row)
    return row


def _pooled(rows: Sequence[Conversation], limit: int, rng: random.Random) -> list[Conversation]:
    """Rows that call unrelated tools are offered each other's. Each is then the others' distractor, at no cost."""
    pools: list[list[int]] = []
    room = 0
    for place, row in enumerate(rows):
        if row.calls():
            if room and all(_can_pool(row, rows[other]) and _can_pool(rows[other], row) for other in pools[-1]):
                pools[-1].append(place)
                room -= 1
            else:
                pools.append([place])
                room = rng.choice([0, rng.randrange(limit)])  # one tool alone is the commonest list
    pooled = list(rows)
    for places in (places for places in pools if len(places) > 1):
        tools = [tool for place in places for tool in rows[place].tools]
        rng.shuffle(tools)
        for place in places:
            pooled[place] = replace(rows[place], tools=tuple(tools))
    return pooled


def _can_pool(row: Conversation, other: Conversation) -> bool:
    alike = row.preamble == other.preamble and len({language_of(r) for r in row.requests() + other.requests()}) == 1
    return alike and all(is_unrelated(tool, row.tools, row.requests()) for tool in other.tools)


def _drills(
    ask: Ask,
    beside: list[Ask],
    tools: tuple[ToolSpec, ...],
    settings: AugmentConfig,
    bank: ExamplePool,
    rng: random.Random,
) -> Iterator[tuple[str, Assistant]]:
    if rng.random() < settings.new_values and (other := rewrites.with_new_values(ask, bank.values, rng)):
        yield other.text, Assistant("", (other.call,))
    if rng.random() < settings.parallel_calls and (several := _several_calls(ask, beside, bank, rng)):
        yield several[0], Assistant("", several[1])
    if rng.random() < settings.irrelevant_requests and (foreign := _foreign(ask.tool, tools, bank, rng)):
        # Always the same words: if refusals opened in three ways, a call could be likelier than each, and win.
        yield foreign.text, Assistant(SENTENCES[language_of(foreign.text)].refusals[0])


def _several_calls(
    ask: Ask, beside: list[Ask], bank: ExamplePool, rng: random.Random
) -> tuple[str, tuple[ToolCall, ...]] | None:
    if repeated := rewrites.repeated(ask, bank.values, rng):
        return repeated
    language = language_of(ask.text)
    if not (others := [other for other in beside if other.tool != ask.tool and language_of(other.text) == language]):
        return None
    other = rng.choice(others)
    return joined(ask.text, rng.choice(SENTENCES[language].joiners), other.text), (ask.call, other.call)


def _foreign(tool: ToolSpec, offered: tuple[ToolSpec, ...], bank: ExamplePool, rng: random.Random) -> Ask | None:
    """Another row's request, which no offered tool serves. Most are near the tool's subject, or any would be easy."""
    near = [bank.by_word[word] for word in sorted(subject(tool)) if word in bank.by_word]
    near_tries = TRIES if near and rng.random() < NEAR_SHARE else 0
    for attempt in range(near_tries + TRIES if bank.asks else 0):
        ask = rng.choice(rng.choice(near) if attempt < near_tries else bank.asks)
        if not any(_may_serve(own, ask) for own in offered):
            return ask
    return None


def _may_serve(tool: ToolSpec, ask: Ask) -> bool:
    """Words are all that there is to judge by, so a tool that is described in another language always may."""
    name, asked = content_words(tool.name), content_words(ask.text)
    return (
        tool.name == ask.tool.name
        or language_of(purpose(tool) or tool.name) != language_of(ask.text)
        or may_do_the_same(tool, ask.tool)
        or 2 * len(name & asked) > len(name)
        or 2 * len(subject(tool) & asked) > len(subject(tool))
    )
