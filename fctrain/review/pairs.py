"""Samples pairs of replies for people to rate. Both pass the automatic verdict, and they differ only in wording."""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fctrain.chat.conversation import Assistant, Conversation, Preference, ToolResult
from fctrain.chat.mentions import mentions, searchable
from fctrain.chat.model import ChatModel, Reply, Request
from fctrain.console import progress
from fctrain.data.rows import Row
from fctrain.errors import RowError
from fctrain.evaluation.cases import Case, cases_of
from fctrain.verify.verdict import judge

PROMPTS_PER_BATCH = 16

_JSON_OBJECT = re.compile(r"""\{\s*["'][^"']+["']\s*:""")
_NUMBER = re.compile(r"[1-9]\d*(?:,\d{3})*(?:\.\d*[1-9])?", re.ASCII)
_LIST_NUMBER = re.compile(r"^\s*\d+[.)、](?!\d)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ReplyPair:
    """Two replies to one prompt. They are in a random order, which is the order that the page shows them in."""

    case_id: str
    prompt: Conversation
    sides: tuple[Assistant, Assistant]


@dataclass(frozen=True, slots=True, kw_only=True)
class PairSettings:
    """How many pairs to look for, and how the replies are sampled."""

    max_pairs: int
    samples_per_prompt: int
    temperature: float
    seed: int


@dataclass(frozen=True)
class SampledPairs:
    """The pairs of replies that were found for people to rate, with counts of the prompts and samples that it took."""

    pairs: list[ReplyPair]
    prompts: int  # how many prompts were tried
    samples: Counter[str]  # how many samples were paired, failed, were repeated, and so on


def prose_cases(rows: Sequence[Row[Conversation]], fits: Callable[[Conversation], bool], limit: int) -> list[Case]:
    """Returns up to `limit` cases whose expected turn has text for the user, since only text can be rated by people.

    No two have the same prompt. `fits` says whether a prompt fits in the context window.
    """
    cases: dict[Conversation, Case] = {}
    for row in rows:
        turns, _ = cases_of([row], lambda prompt: True)
        for case in turns:
            if case.expected.content.strip() and case.prompt not in cases and fits(case.prompt):
                cases[case.prompt] = case
            if len(cases) == limit:
                return list(cases.values())
    return list(cases.values())


def sample_pairs(
    model: ChatModel, cases: Sequence[Case], settings: PairSettings, require_trainable: Callable[[Preference], None]
) -> SampledPairs:
    """Samples replies to one case after another, until `settings.max_pairs` cases have given two to choose between.

    `require_trainable` raises a RowError for a reply that training would drop, so that no one spends time rating it.
    """
    pairs: list[ReplyPair] = []
    outcomes: Counter[str] = Counter()
    tried = 0
    with progress("Pairs", min(settings.max_pairs, len(cases))) as advance:
        while len(pairs) < settings.max_pairs and tried < len(cases):
            batch = cases[tried : tried + min(PROMPTS_PER_BATCH, settings.max_pairs - len(pairs))]
            requests = [
                Request(case.prompt, settings.temperature, f"{settings.seed} review {index} {sample}")
                for index, case in enumerate(batch, start=tried)
                for sample in range(settings.samples_per_prompt)
            ]
            replies = iter(model.reply(requests))
            pairs_before = len(pairs)
            for case in batch:
                samples = [next(replies) for _ in range(settings.samples_per_prompt)]
                sides = _pick_sides(case, samples, require_trainable, outcomes)
                if len(sides) == 2:
                    random.Random(f"{settings.seed} sides {len(pairs)}").shuffle(sides)
                    pairs.append(ReplyPair(case.id, case.prompt, (sides[0], sides[1])))
            tried += len(batch)
            advance(len(pairs) - pairs_before, f"from {tried} prompts")
    random.Random(f"{settings.seed} order").shuffle(pairs)
    return SampledPairs(pairs, tried, Counter({outcome: count for outcome, count in outcomes.items() if count}))


def _pick_sides(
    case: Case, replies: Sequence[Reply], require_trainable: Callable[[Preference], None], outcomes: Counter[str]
) -> list[Assistant]:
    """Returns up to two of the sampled `replies` that are correct and worded differently, for a person to choose from.

    It also counts in `outcomes` what became of each reply, such as "paired", "failed" or "repeated".
    """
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
            # Two passing replies may order their calls differently, or spell out a default. Both sides get the same
            # calls, so that the rating teaches only the wording.
            turn = replace(turn, calls=sides[0].calls) if sides else turn
            try:
                require_trainable(Preference(case.prompt, (turn,), (Assistant("-"),)))
                outcome = "paired"
                sides.append(turn)
            except RowError:
                outcome = "unusable"
        outcomes[outcome] += 1
    if len(sides) == 1:
        outcomes["paired"] -= 1
        outcomes["alone"] += 1
    return sides


def _invents_a_number(turn: Assistant, case: Case) -> bool:
    """Whether a reply after a tool's result has a number that is not in the conversation or the expected reply.

    The page does not show results, so a rater could not notice such a mistake.
    """
    if not any(isinstance(message, ToolResult) for message in case.prompt.messages):
        return False
    known = searchable((*case.prompt.messages, case.expected))
    numbers = _NUMBER.findall(_LIST_NUMBER.sub("", turn.content))
    return not all(number.replace(",", "") in _NUMBER.findall(known) or mentions(known, number) for number in numbers)
