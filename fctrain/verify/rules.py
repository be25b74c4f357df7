"""The rule sets that `--rules` chooses from: strict, lenient and bfcl.

All three use `verdict.judge`. They differ in how they compare a call's arguments with the expected ones.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Malformed
from fctrain.tools.schema import find_tool, parameters_of
from fctrain.verify import bfcl, lenient
from fctrain.verify.matching import Difference, differences, reordered_like
from fctrain.verify.pairing import MAX_CALLS
from fctrain.verify.verdict import Failure, Verdict, judge


class Rules(StrEnum):
    STRICT = "strict"
    LENIENT = "lenient"
    BFCL = "bfcl"


@dataclass(frozen=True, slots=True)
class ExpectedCall:
    """A call that a test case expects, with any extra conditions that the case gives for it."""

    call: ToolCall
    key_params: frozenset[str] = frozenset()  # parameters that must match exactly, even under the lenient rules
    allowed_json: str = ""  # a BFCL answer's allowed values for each parameter; `call` is then one example
    after: frozenset[int] = frozenset()  # in an episode, the indices of the expected calls that must come first
    unordered_params: frozenset[str] = frozenset()  # lists whose items may come in any order


@dataclass(frozen=True)
class CallMatcher:
    """Compares a model's calls with the expected calls of one test case, under one rule set."""

    rules: Rules
    tools: tuple[ToolSpec, ...]
    expected: tuple[ExpectedCall, ...]

    @cached_property
    def calls(self) -> tuple[ToolCall, ...]:
        """The expected calls. Under the lenient rules, their keys and types are first made to fit the schemas."""
        return tuple(self.normalize(expected.call) for expected in self.expected)

    @cached_property
    def _written_schemas(self) -> dict[str, dict[str, Any]]:
        """The expected tools' schemas as they are written, which is how BFCL's checker reads them."""
        tools = (find_tool(self.tools, name) for name in {call.name for call in self.calls})
        return {tool.name: tool.parameters for tool in tools if tool}

    def normalize(self, call: ToolCall) -> ToolCall:
        """Returns the call with its keys and types respelled as the schema has them, such as "3" as 3.

        Only the lenient rules do this. Under the others, the call is returned unchanged.
        """
        if self.rules != Rules.LENIENT:
            return call
        return ToolCall.of(call.name, lenient.normalize_value(call.arguments, parameters_of(self.tools, call.name)))

    def expected_arguments(self, call: ToolCall, index: int) -> dict[str, Any]:
        """Returns the arguments of `self.expected[index]`, for comparing with `call`, which the model made.

        Where a BFCL case allows several values, this takes the one that `call` has, or else the first. A list
        that the case marks as unordered is put in the order that `call` has.
        """
        expected = self.expected[index]
        if not expected.allowed_json:
            arguments = self.calls[index].arguments
            paths = expected.unordered_params
            return reordered_like(arguments, call.arguments, paths) if paths else arguments
        required = parameters_of(self.tools, call.name).get("required", [])
        return bfcl.closest_arguments(json.loads(expected.allowed_json), call.arguments, required)

    def differences(self, call: ToolCall, index: int) -> list[Difference]:
        """Returns the arguments in which the model's `call` differs from `self.expected[index]`, unless forgiven."""
        expected = self.expected[index]
        if self.rules == Rules.BFCL:
            schema = self._written_schemas.get(call.name, {})
            allowed = json.loads(expected.allowed_json) if expected.allowed_json else None
            allowed = allowed or bfcl.allowed_values_of(self.expected_arguments(call, index), schema)
            return bfcl.differences_from(allowed, call.arguments, schema)
        found = differences(self.expected_arguments(call, index), call.arguments, parameters_of(self.tools, call.name))
        if self.rules == Rules.STRICT:
            return found
        return [difference for difference in found if not lenient.tolerates(difference, expected.key_params)]

    def matches(self, call: ToolCall, index: int) -> bool:
        """Whether the model's `call` has the name of `self.expected[index]`, and arguments that the rules accept."""
        return call.name == self.expected[index].call.name and not self.differences(call, index)

    def judge(self, turn: Assistant | Malformed, expected_text: str = "") -> Verdict:
        """Returns the verdict on one assistant turn, which must make all the expected calls and no others.

        `expected_text` is the reference reply. If it spells out a call, the turn may do so too.
        """
        calls: tuple[ToolCall, ...] = ()
        if not isinstance(turn, Malformed):
            calls = tuple(map(self.normalize, turn.calls))
            turn = replace(turn, calls=calls)
        verdict = judge(turn, self.tools, Assistant(expected_text, self.calls), self.differences)
        if self.rules != Rules.BFCL:
            return verdict
        # BFCL's checker can pass a turn that `judge` fails: it does not validate against the schema, and it counts any
        # output without a readable call as a refusal. Such a pass keeps the message, so that the report can count it.
        if self._matches_greedily(calls):
            return Verdict(message="" if calls else verdict.message)
        if verdict.passed:
            return Verdict(Failure.WRONG_ARGUMENTS, "the leaderboard pairs the calls off in turn, and leaves one over")
        return verdict

    def _matches_greedily(self, calls: Sequence[ToolCall]) -> bool:
        """Whether the model's calls pair up one to one with the expected calls, by the method of BFCL's checker.

        Each expected call takes the first call that matches it, even if a later expected call is then left with none.
        """
        if len(calls) != len(self.expected) or len(calls) > MAX_CALLS:
            return False
        remaining = list(calls)
        for index in range(len(self.expected)):
            first = next((call for call in remaining if self.matches(call, index)), None)
            if first is None:
                return False
            remaining.remove(first)
        return True
