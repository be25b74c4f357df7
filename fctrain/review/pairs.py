"""Pairs of a model's replies between which rules cannot choose: both pass the verdict, and only the words differ."""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fctrain.chat.conversation import Assistant, Conversation, Preference, ToolResult
from fctrain.chat.mentions import mentions, searchable
from fctrain.chat.model import ChatModel, Reply, Request
from fctrain.console import progress
from fctrain.data.rows import Row
from fctrain.errors import RowError
from fctrain.evaluation.cases import Case, cases_of
from fctrain.verify.verdict import judge

PROMPTS_AT_ONCE = 16

_JSON_OBJECT = re.compile(r"""\{\s*["'][^"']+["']\s*:""")
_NUMBER = re.compile(r"[1-9]\d*(?:,\d{3})*(?:\.\d*[1-9])?", re.ASCII)
_LIST_NUMBER = re.compile(r"^\s*\d+[.)、](?!\d)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Pair:
    """The sides are in a random order, which is the order on the page."""

    case: str
    prompt: Conversation
    sides: tuple[Assistant, Assistant]


@dataclass(frozen=True, slots=True)
class Sampling:
    pairs: int
    samples: int  # a prompt
    temperature: float
    seed: int


@dataclass
class Sampled:
    pairs: list[Pair] = field(default_factory=list)
    prompts: int = 0
    samples: Counter[str] = field(default_factory=Counter)  # what became of each


def prose_cases(rows: Sequence[Row[Conversation]], fits: Callable[[Conversation], bool], limit: int) -> list[Case]:
    """The first turns at which words are due, alone or beside calls. No prompt comes twice."""
    cases: dict[Conversation, Case] = {}
    for row in rows:
        for case in cases_of([row], lambda prompt: True)[0]:
            if case.expected.content.strip() and case.prompt not in cases and fits(case.prompt):
                cases[case.prompt] = case
            if len(cases) == limit:
                return list(cases.values())
    return list(cases.values())


def sample_pairs(
    model: ChatModel, cases: Sequence[Case], settings: Sampling, require_trainable: Callable[[Preference], None]
) -> Sampled:
    """At most one pair a prompt. `require_trainable` raises RowError, so that no one rates what would be left out."""
    found = Sampled()
    with progress("Pairs", min(settings.pairs, len(cases))) as advance:
        while len(found.pairs) < settings.pairs and found.prompts < len(cases):
            batch = cases[found.prompts :][: min(PROMPTS_AT_ONCE, settings.pairs - len(found.pairs))]
            requests = [
                Request(case.prompt, settings.temperature, f"{settings.seed} review {found.prompts + place} {sample}")
                for place, case in enumerate(batch)
                for sample in range(settings.samples)
            ]
            replies, before = iter(model.reply(requests)), len(found.pairs)
            for case in batch:
                own = [next(replies) for _ in range(settings.samples)]
                if len(sides := _two_of(case, own, require_trainable, found.samples)) == 2:
                    random.Random(f"{settings.seed} sides {len(found.pairs)}").shuffle(sides)
                    found.pairs.append(Pair(case.id, case.prompt, (sides[0], sides[1])))
            found.prompts += len(batch)
            advance(len(found.pairs) - before, f"from {found.prompts} prompts")
    random.Random(f"{settings.seed} order").shuffle(found.pairs)
    return found


def _two_of(
    case: Case, replies: Sequence[Reply], require_trainable: Callable[[Preference], None], outcomes: Counter[str]
) -> list[Assistant]:
    sides: list[Assistant] = []
    for reply in replies:
        turn = reply.turn
        if not isinstance(turn, Assistant) or not judge(turn, case.prompt.tools, case.expected).passed:
            outcome = "failed"
        elif not turn.content.strip() or _JSON_OBJECT.search(turn.content):
            outcome = "not_prose"
        elif _invents_a_number(turn, case):
            outcome = "invented_number"
        elif any(turn.content.split() == side.content.split() for side in sides):
            outcome = "repeated"
        elif len(sides) == 2:
            outcome = "surplus"
        else:
            # Calls that pass may still differ, in order or by a default. The rating must teach only the words.
            turn = replace(turn, calls=sides[0].calls) if sides else turn
            try:
                require_trainable(Preference(case.prompt, (turn,), (Assistant("-"),)))
                outcome = "paired"
                sides.append(turn)
            except RowError:
                outcome = "unusable"
        outcomes[outcome] += 1
    if len(sides) == 1:
        outcomes.update(paired=-1, alone=1)
    return sides


def _invents_a_number(turn: Assistant, case: Case) -> bool:
    """The page does not show results, so whoever rates cannot see that a reply misquotes one."""
    if not any(isinstance(message, ToolResult) for message in case.prompt.messages):
        return False
    known = searchable((*case.prompt.messages, case.expected))
    numbers = _NUMBER.findall(_LIST_NUMBER.sub("", turn.content))
    return not all(number.replace(",", "") in _NUMBER.findall(known) or mentions(known, number) for number in numbers)
