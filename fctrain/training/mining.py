"""A round's preference pairs. Chosen is always the reference turn; the policy's samples are only ever rejected."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from fctrain.chat.conversation import Assistant, Preference
from fctrain.chat.model import Reply, Request
from fctrain.chat.truncation import fit_preference
from fctrain.chat.wire import row_dict
from fctrain.config.settings import MiningConfig
from fctrain.errors import RowError
from fctrain.evaluation.cases import Case
from fctrain.models.local.base import BaseLM
from fctrain.synth.negatives import near_misses
from fctrain.training.trainers import EncodedPair
from fctrain.verify.verdict import Verdict, judge


@dataclass(frozen=True)
class Pair:
    id: str
    source: str  # sampled, rule or file
    preference: Preference
    encoded: EncodedPair
    verdict: Verdict | None = None  # on the rejected side
    rule: str | None = None

    def as_dict(self) -> dict[str, Any]:
        verdict = self.verdict and {"failure": self.verdict.failure, "message": self.verdict.message}
        return {"id": self.id, "source": self.source, "rule": self.rule, "verdict": verdict} | row_dict(self.preference)


@dataclass
class Mined:
    pairs: list[Pair] = field(default_factory=list)
    samples: Counter[str] = field(default_factory=Counter)  # what became of each sample

    def summary(self) -> dict[str, Any]:
        sources = Counter(pair.source for pair in self.pairs)
        failures = Counter(str(pair.verdict.failure) for pair in self.pairs if pair.verdict)
        return {
            "total": len(self.pairs),
            **{source: sources[source] for source in ("sampled", "rule", "file")},
            "on_policy_share": sources["sampled"] / len(self.pairs) if self.pairs else None,
            "failures": dict(failures.most_common()),
            "samples": dict(self.samples.most_common()),
        }


def pair_of(preference: Preference, base: BaseLM) -> EncodedPair:
    return EncodedPair(*fit_preference(preference, base.encoder, base.window), preference.rated)


def prompts_of_round(cases: Sequence[Case], number: int, settings: MiningConfig) -> list[Case]:
    """Each round takes up the pool where the last one stopped, and wraps around."""
    count = min(settings.max_prompts, len(cases))
    return [cases[((number - 1) * count + offset) % len(cases)] for offset in range(count)]


def requests_for(cases: Sequence[Case], settings: MiningConfig, seed: str) -> list[Request]:
    return [
        Request(case.prompt, settings.temperature, f"{seed} {place} {sample}")
        for place, case in enumerate(cases)
        for sample in range(settings.samples)
    ]


def mine(cases: Sequence[Case], replies: Sequence[Reply], base: BaseLM, settings: MiningConfig, seed: str) -> Mined:
    mined = Mined()
    for place, case in enumerate(cases):
        rejected: list[Assistant] = []
        for reply in replies[place * settings.samples : (place + 1) * settings.samples]:
            verdict = judge(reply.turn, case.prompt.tools, case.expected)
            turn = reply.turn if isinstance(reply.turn, Assistant) else Assistant(reply.text)
            if verdict.passed:
                outcome = "passed"
            elif reply.cut_off:  # as a whole turn it would be rejected with an end-of-turn token that it never had
                outcome = "cut_off"
            elif verdict.free_text_only:
                outcome = "reworded"
            elif turn in rejected or len(rejected) >= settings.pairs_per_prompt:
                outcome = "surplus"
            elif base.encoder.dialect.turn_token_in(reply.text) or not (pair := _pair(case, turn, verdict, base)):
                outcome = "unusable"
            else:
                outcome = "paired"
                rejected.append(turn)
                mined.pairs.append(pair)
            mined.samples[outcome] += 1

    # Every prompt gives one near miss before any gives a second.
    offers = [_by_rule(case, base, random.Random(f"{seed} {place}")) for place, case in enumerate(cases)]
    random.Random(seed).shuffle(offers)
    made = {pair.preference for pair in mined.pairs}
    for pair in (pair for layer in zip_longest(*offers) for pair in layer if pair and pair.preference not in made):
        if len(mined.pairs) >= settings.min_pairs:
            break
        mined.pairs.append(pair)
    return mined


def _by_rule(case: Case, base: BaseLM, rng: random.Random) -> Iterator[Pair]:
    for rule, turn in near_misses(case.prompt, case.expected, rng):
        verdict = judge(turn, case.prompt.tools, case.expected)
        if not verdict.passed and not verdict.free_text_only and (pair := _pair(case, turn, verdict, base, rule)):
            yield pair


def _pair(case: Case, turn: Assistant, verdict: Verdict, base: BaseLM, rule: str | None = None) -> Pair | None:
    preference = Preference(case.prompt, (case.expected,), (turn,))
    try:
        return Pair(case.id, "rule" if rule else "sampled", preference, pair_of(preference, base), verdict, rule)
    except RowError:  # it does not fit the window
        return None
