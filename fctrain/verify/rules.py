"""The three sets of rules that evaluation can judge by. Each is the one verdict, with its own way to compare values."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Malformed
from fctrain.tools.schema import parameters_of
from fctrain.verify import bfcl, lenient
from fctrain.verify.matching import Difference, differences
from fctrain.verify.verdict import Failure, Verdict, judge


class Rules(StrEnum):
    STRICT = "strict"
    LENIENT = "lenient"
    BFCL = "bfcl"


@dataclass(frozen=True, slots=True)
class ExpectedCall:
    """An expected call, with all that its case says of it."""

    call: ToolCall
    key_params: frozenset[str] = frozenset()  # text that even the lenient rules match exactly
    allowed_json: str = ""  # in a BFCL answer, each parameter's allowed values; `call` is then one example
    after: frozenset[int] = frozenset()  # in an episode, the places of the calls whose results it must wait for


@dataclass(frozen=True, slots=True)
class CallMatcher:
    """The calls that are due, and the rules by which others are held against them."""

    rules: Rules
    tools: tuple[ToolSpec, ...]
    expected: tuple[ExpectedCall, ...]

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(self.normalize(wanted.call) for wanted in self.expected)

    def normalize(self, call: ToolCall) -> ToolCall:
        if self.rules != Rules.LENIENT:
            return call
        return ToolCall.of(call.name, lenient.normalised(call.arguments, parameters_of(self.tools, call.name)))

    def expected_arguments(self, call: ToolCall, place: int) -> dict[str, Any]:
        """Where several values are allowed, those closest to the call's."""
        wanted = self.expected[place]
        if not wanted.allowed_json:
            return self.normalize(wanted.call).arguments
        required = parameters_of(self.tools, call.name).get("required", [])
        return bfcl.closest_arguments(json.loads(wanted.allowed_json), call.arguments, required)

    def differences(self, call: ToolCall, place: int) -> list[Difference]:
        wanted, schema = self.expected[place], parameters_of(self.tools, call.name)
        if self.rules == Rules.BFCL:
            allowed = json.loads(wanted.allowed_json or "null") or bfcl.allowed_by(wanted.call.arguments, schema)
            return bfcl.differences_from(allowed, call.arguments, schema)
        found = differences(self.expected_arguments(call, place), call.arguments, schema)
        return [d for d in found if self.rules == Rules.STRICT or not lenient.tolerates(d, wanted.key_params)]

    def judge(self, turn: Assistant | Malformed) -> Verdict:
        calls = () if isinstance(turn, Malformed) else tuple(map(self.normalize, turn.calls))
        turn = turn if isinstance(turn, Malformed) else replace(turn, calls=calls)
        verdict = judge(turn, self.tools, Assistant("", self.calls), self.differences)
        if self.rules != Rules.BFCL:
            return verdict
        # The leaderboard checks no schema, and takes any output without a readable call for a refusal.
        if self._pairs_off_in_turn(calls):
            return Verdict(message=verdict.message if not calls else "")
        if verdict.passed:
            return Verdict(Failure.WRONG_ARGUMENTS, "the leaderboard pairs the calls off in turn, and leaves one over")
        return verdict

    def _pairs_off_in_turn(self, calls: Sequence[ToolCall]) -> bool:
        """Each expected call takes the first call that fits it, even if a later one then finds none."""
        left = list(calls)
        for place in range(len(self.expected)):
            if not (fitting := [call for call in left if self.matches(call, place)]):
                return False
            left.remove(fitting[0])
        return not left

    def matches(self, call: ToolCall, place: int) -> bool:
        return call.name == self.expected[place].call.name and not self.differences(call, place)
