"""Mining preference pairs from the policy's own mistakes.

The chosen side is always the reference turn from the data. The rejected side is a sample of the policy that fails the
verdict, or, when there are too few of those, a near miss made by rule. The model is never trained towards a sample.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from fctrain.chat.conversation import Assistant, Message, Preference, without_reasoning
from fctrain.chat.model import Reply, Request
from fctrain.chat.native.template import TemplateRefusal
from fctrain.config.settings import MiningConfig
from fctrain.errors import RowError
from fctrain.evaluation.cases import Case
from fctrain.evaluation.queries import Query
from fctrain.models.local.base import BaseLM
from fctrain.synth.negatives import near_misses
from fctrain.training.pairs import DpoPair, encode_pair
from fctrain.verify.verdict import judge


@dataclass
class MinedPairs:
    pairs: list[DpoPair] = field(default_factory=list)
    samples: Counter[str] = field(default_factory=Counter)  # how many samples passed, were paired, were cut off, …


def prompts_of_round(cases: Sequence[Case], number: int, settings: MiningConfig) -> list[Case]:
    """The prompts that a round samples on. It starts where the previous round stopped, and wraps around at the end."""
    count = min(settings.max_prompts, len(cases))
    start = (number - 1) * count
    return [cases[(start + offset) % len(cases)] for offset in range(count)]


def sampling_queries(cases: Sequence[Case], settings: MiningConfig, seed: str) -> list[Query]:
    """`settings.samples` queries for each prompt, each with a seed of its own."""
    return [
        Query(case, Request(case.prompt, settings.temperature, f"{seed} {index} {sample}"), sample)
        for index, case in enumerate(cases)
        for sample in range(settings.samples)
    ]


def mine(
    cases: Sequence[Case], replies: Sequence[Reply], base: BaseLM, settings: MiningConfig, seed: str
) -> MinedPairs:
    """`replies` are the policy's answers to `sampling_queries`, in that order."""
    mined = MinedPairs()
    for index, case in enumerate(cases):
        samples = replies[index * settings.samples : (index + 1) * settings.samples]
        _pair_samples(case, samples, base, settings.pairs_per_prompt, mined)
    _fill_with_near_misses(cases, base, settings.min_pairs, seed, mined)
    return mined


def _pair_samples(case: Case, samples: Sequence[Reply], base: BaseLM, max_pairs: int, mined: MinedPairs) -> None:
    rejected: list[tuple[Message, ...]] = []
    for reply in samples:
        verdict = judge(reply.turn, case.prompt.tools, case.expected)
        turn = reply.turn if isinstance(reply.turn, Assistant) else Assistant(reply.text)
        preference = with_reasoning_apart(Preference(case.prompt, (case.expected,), (turn,)), base)
        if verdict.passed:
            outcome = "passed"
        elif reply.cut_off:  # as a whole turn, it would be rejected with an end-of-turn token that it never wrote
            outcome = "cut_off"
        elif verdict.free_text_only:
            outcome = "reworded"
        elif without_reasoning(preference.rejected) in rejected or len(rejected) >= max_pairs:
            outcome = "surplus"
        elif not is_trainable(preference, base):
            outcome = "unusable"
        else:
            outcome = "paired"
            rejected.append(without_reasoning(preference.rejected))
            mined.pairs.append(DpoPair(case.id, "sampled", preference, verdict))
        mined.samples[outcome] += 1


def _fill_with_near_misses(cases: Sequence[Case], base: BaseLM, min_pairs: int, seed: str, mined: MinedPairs) -> None:
    """Add pairs made by rule until there are `min_pairs`. Every prompt gives one before any prompt gives a second."""
    by_prompt = [_near_miss_pairs(case, base, random.Random(f"{seed} {index}")) for index, case in enumerate(cases)]
    random.Random(seed).shuffle(by_prompt)
    sampled = {pair.preference for pair in mined.pairs}
    for one_from_each in zip_longest(*by_prompt):
        for pair in one_from_each:
            if len(mined.pairs) >= min_pairs:
                return
            if pair and pair.preference not in sampled:
                mined.pairs.append(pair)


def _near_miss_pairs(case: Case, base: BaseLM, rng: random.Random) -> Iterator[DpoPair]:
    for rule, turn in near_misses(case.prompt, case.expected, rng):
        verdict = judge(turn, case.prompt.tools, case.expected)
        preference = Preference(case.prompt, (case.expected,), (turn,))
        if not verdict.passed and not verdict.free_text_only and is_trainable(preference, base):
            yield DpoPair(case.id, "rule", preference, verdict, rule)


def with_reasoning_apart(preference: Preference, base: BaseLM) -> Preference:
    """Splits the reasoning off a rejected turn that is a malformed sample's raw text, if that reasoning is finished."""
    [turn] = preference.rejected
    if not isinstance(turn, Assistant) or turn.calls or turn.reasoning:
        return preference
    reasoning, answer, finished = base.encoder.dialect.split(turn.content)
    return replace(preference, rejected=(Assistant(answer, reasoning=reasoning),)) if finished else preference


def is_trainable(preference: Preference, base: BaseLM) -> bool:
    """Whether a mined pair fits the window, and the template can write its rejected turn as it is.

    A template that writes values without quotes cannot, for one, write the string "2" where a number is due.
    """
    dialect, [turn] = base.encoder.dialect, preference.rejected
    assert isinstance(turn, Assistant)
    if dialect.turn_token_in(turn.content) or not dialect.split(turn.content).finished:
        return False
    if turn.calls and dialect.unsupported_in(turn, preference.prompt.tools):
        return False
    try:
        pair = encode_pair(preference, base)
    except (RowError, TemplateRefusal):
        return False
    return not np.array_equal(pair.chosen.ids, pair.rejected.ids)
