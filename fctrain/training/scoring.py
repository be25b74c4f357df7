"""Scoring a stage on the held-out cases with the evaluator, and converting its results to what a run stores."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fctrain.chat.conversation import untrained
from fctrain.chat.dialect import Dialect
from fctrain.chat.model import CUT_OFF, reply_of
from fctrain.chat.wire import message_dicts
from fctrain.data.structure import Structure
from fctrain.evaluation.answers import Answer, answer_dict, answer_from_dict, digest
from fctrain.evaluation.cases import Case, CaseKind
from fctrain.evaluation.grading import CaseResult, grade_answers
from fctrain.evaluation.metrics import Comparison, GroupScore, ModelMetrics, compare_models, score_of, summarize
from fctrain.evaluation.queries import queries_for
from fctrain.runs import format_1
from fctrain.runs.metrics import HeldOutSplit, Score, SplitScores, StageChange
from fctrain.runs.stage_files import StoredVerdict, read_verdicts, write_verdicts
from fctrain.runs.stage_store import StageStore
from fctrain.training.generation import AnswerGenerator
from fctrain.verify.verdict import Verdict

HeldOutCases = Mapping[HeldOutSplit, Sequence[Case]]


def has_verdicts(store: StageStore, held_out: HeldOutCases) -> bool:
    """Whether the stage was already scored on exactly these cases."""
    if not store.has_results():
        return False
    stored = [(verdict.split, verdict.after, verdict.expected) for verdict in read_verdicts(store.folder.results)]
    if stored == [(split, _last_message(case), _expected(case)) for split in held_out for case in held_out[split]]:
        return True
    format_1.forget_saved_texts(store.folder.replies)
    return False


def evaluate_stage(
    name: str, adapter: Path | None, store: StageStore, held_out: HeldOutCases, generator: AnswerGenerator
) -> None:
    """Generate an answer to each held-out case, judge it, and save the verdicts. Every process must call it."""
    splits = [split for split in held_out for _ in held_out[split]]
    cases = [case for split in held_out for case in held_out[split]]
    answers = generator.answers(f"{name} evaluation", queries_for(cases), adapter, store.folder.replies)

    def save() -> None:
        results = grade_answers(cases, answers, generator.model_for(adapter).encoder.dialect)
        write_verdicts(store.folder.results, map(_to_stored, splits, results))
        store.finish_results()

    generator.distributed.on_main(save)


def stage_results(
    name: str, store: StageStore, held_out: HeldOutCases, dialect: Dialect
) -> dict[HeldOutSplit, ModelMetrics]:
    """The evaluator's metrics on each split, from the verdicts that the stage saved."""
    stored = iter(read_verdicts(store.folder.results))
    return {
        split: summarize(name, [_from_stored(case, next(stored), dialect) for case in cases])
        for split, cases in held_out.items()
    }


def compare_stages(before: ModelMetrics, after: ModelMetrics) -> Comparison:
    return compare_models(before.name, before.pass_rates, after.name, after.pass_rates)


def stage_change(comparison: Comparison) -> StageChange | None:
    """The comparison as metrics.json holds it. None if there are no cases."""
    if comparison.difference is None:
        return None
    return StageChange(
        baseline=comparison.baseline,
        difference=comparison.difference,
        fixed=len(comparison.fixed),
        broken=len(comparison.broken),
        p_value=comparison.p_value,
        significant=comparison.significant,
    )


def split_scores(metrics: ModelMetrics) -> SplitScores:
    """The evaluator's metrics under the names that metrics.json has for them."""

    def by_kind(kind: CaseKind) -> Score:
        return _score(metrics.by_kind.get(kind, GroupScore()))

    def by_structure(structure: Structure) -> Score:
        return _score(score_of([result for result in metrics.results if result.case.stage == structure]))

    return SplitScores(
        **vars(_score(metrics)),
        calls=by_kind(CaseKind.CALL),
        declines=by_kind(CaseKind.DECLINE),
        replies=by_kind(CaseKind.REPLY),
        missed_call_rate=metrics.missed_call_rate,
        false_call_rate=metrics.false_call_rate,
        failures=metrics.failures,
        free_text_only=metrics.free_text_only,
        by_stage={str(structure): by_structure(structure) for structure in Structure},
    )


def _score(score: GroupScore) -> Score:
    return Score(score.accuracy, score.passed, score.cases, score.interval)


def _to_stored(split: HeldOutSplit, result: CaseResult) -> StoredVerdict:
    return StoredVerdict(
        split=split,
        id=result.id,
        stage=result.case.stage,
        kind=result.case.kind,
        passed=result.passed,
        failure=result.failure,
        message=result.message,
        after=_last_message(result.case),
        expected=_expected(result.case),
        output=result.output or "",
        attempt=answer_dict(result.shown_attempt.answer) if result.case.task else None,
        case_digest=_case_digest(result.case),
    )


def _case_digest(case: Case) -> str:
    """The system prompt and the tools are left out, because two runs are often made to compare two versions of them."""
    messages = case.prompt.messages[len(case.prompt.preamble) :]
    content: list[object] = [message_dicts(untrained((*messages, case.expected)))]
    if case.task:
        content += [case.task.task.setup_json, [turn.user for turn in case.task.task.turns]]
    return digest(json.dumps(content))


def _from_stored(case: Case, stored: StoredVerdict, dialect: Dialect) -> CaseResult:
    """The output is parsed again for the report. The stored verdict stands, even if the rules have changed since."""
    if stored.attempt:
        return grade_answers([case], [answer_from_dict(stored.attempt)], dialect)[0]
    reply = reply_of(stored.output, stored.message == CUT_OFF.reason, dialect, case.prompt.tools)
    [result] = grade_answers([case], [Answer((reply,))], dialect)
    if result.failure == stored.failure:
        return result
    return CaseResult(case, (replace(result.shown_attempt, verdict=Verdict(stored.failure, stored.message)),))


def _last_message(case: Case) -> str:
    return case.prompt.messages[-1].content


def _expected(case: Case) -> str:
    return "\n".join(map(str, case.expected.calls)) or case.expected.content
