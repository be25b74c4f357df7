"""A stage's verdicts on the held-out cases, and their figures in metrics.json."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fctrain.chat.model import Reply
from fctrain.data.structure import Structure
from fctrain.evaluation.cases import Case, CaseKind
from fctrain.verify.verdict import Failure, Verdict, judge


@dataclass(frozen=True, slots=True)
class Result:
    case: Case
    output: str
    verdict: Verdict

    @property
    def counts(self) -> bool:
        """Any words pass after a tool's result, so such a turn can lower the accuracy but never raise it."""
        return self.case.kind != CaseKind.REPLY or not self.verdict.passed

    def as_dict(self) -> dict[str, Any]:
        case, verdict = self.case, self.verdict
        return {
            "id": case.id,
            "stage": case.stage,
            "kind": case.kind,
            "passed": verdict.passed,
            "failure": verdict.failure,
            "message": verdict.message,
            "after": case.prompt.messages[-1].content,
            "expected": "\n".join(map(str, case.expected.calls)) or case.expected.content,
            "output": self.output,
        }


def results_of(cases: Sequence[Case], replies: Sequence[Reply]) -> list[Result]:
    return [
        Result(case, reply.text, judge(reply.turn, case.prompt.tools, case.expected))
        for case, reply in zip(cases, replies, strict=True)
    ]


def score(results: Sequence[Result]) -> dict[str, Any]:
    """The figures as metrics.json holds them. A rate over no cases is None."""
    counted = [result for result in results if result.counts]
    calls, declines, replies = ([result for result in results if result.case.kind == kind] for kind in CaseKind)
    return {
        **_tally(counted),
        "calls": _tally(calls),
        "declines": _tally(declines),
        "replies": _tally(replies),
        "missed_call_rate": _rate(calls, Failure.MISSED_CALL),
        "false_call_rate": _rate(declines, Failure.FALSE_CALL),
        "failures": dict(Counter(str(r.verdict.failure) for r in results if r.verdict.failure).most_common()),
        "free_text_only": sum(result.verdict.free_text_only for result in results),
        "by_stage": {str(stage): _tally([r for r in counted if r.case.stage == stage]) for stage in Structure},
    }


def _tally(results: Sequence[Result]) -> dict[str, Any]:
    passed = sum(result.verdict.passed for result in results)
    return {"accuracy": _rate(results, None), "passed": passed, "cases": len(results)}


def _rate(results: Sequence[Result], failure: Failure | None) -> float | None:
    return sum(result.verdict.failure == failure for result in results) / len(results) if results else None
