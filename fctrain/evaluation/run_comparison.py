"""Comparing finished training runs by the verdicts that they saved. Nothing is generated again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.evaluation.metrics import Comparison, compare_models
from fctrain.runs.folder import RECORD
from fctrain.runs.metrics import HeldOutSplit, Score, SplitScores
from fctrain.runs.run import Run, open_run
from fctrain.runs.stage_files import StoredVerdict, read_verdicts


@dataclass(frozen=True)
class ComparedStage:
    """One row of the table that `fctrain compare` prints: the held-out scores of one stage of one run."""

    run: Path
    stage: str
    sft_steps: int
    scored_on: HeldOutSplit
    scores: SplitScores
    verdicts: Sequence[StoredVerdict]
    against_first: Comparison | None = None  # None for the first row, and for a row that shares no case with it

    def as_dict(self) -> dict[str, Any]:
        change = None
        if comparison := self.against_first:
            change = {
                "cases": comparison.cases,
                "difference": comparison.difference,
                "fixed": len(comparison.fixed),
                "broken": len(comparison.broken),
                "p_value": comparison.p_value,
            }
        return {
            "run": str(self.run),
            "stage": self.stage,
            "sft_steps": self.sft_steps,
            "scored_on": self.scored_on,
            **asdict(Score.of(self.scores.passed, self.scores.cases)),
            "calls": asdict(self.scores.calls),
            "declines": asdict(self.scores.declines),
            "against_first": change,
        }


def runs_in(paths: Sequence[Path]) -> list[Run]:
    """Opens the finished runs at the paths. Each is a run folder, or a folder of runs such as `--multirun` writes."""
    folders = []
    for path in paths:
        found = [path] if (path / RECORD).exists() else sorted(record.parent for record in path.glob(f"*/{RECORD}"))
        if not found:
            raise FctrainError(f"{path} is not a run, and holds none.")
        folders += found
    return [open_run(folder) for folder in folders]


def compare_runs(runs: Sequence[Run], *, rounds: bool = False) -> list[ComparedStage]:
    """Returns the rows of `fctrain compare`'s table, which hold the held-out scores of each run's final model.

    With `rounds`, a run has a row for its last SFT stage and for each DPO round. Each row is compared with the first,
    case by case, on the cases that both were scored on.
    """
    first, *others = (row for run in runs for row in _rows_of(run, rounds))
    rows = [first]
    for row in others:
        if shared := _shared_cases(first.verdicts, row.verdicts):
            before = {number: theirs.passed for number, (theirs, _) in enumerate(shared)}
            after = {number: ours.passed for number, (_, ours) in enumerate(shared)}
            row = replace(row, against_first=compare_models(first.stage, before, row.stage, after))
        rows.append(row)
    return rows


def _shared_cases(
    first: Sequence[StoredVerdict], second: Sequence[StoredVerdict]
) -> list[tuple[StoredVerdict, StoredVerdict]]:
    """Returns both runs' verdicts on each case that they share.

    Cases are matched by their digests, so a row may have moved in its file. Where rows differ only in their system
    prompts or tools, those at the same place are paired first. Without digests, a case must have kept its place.
    """
    keys = [attrgetter("case_key")]
    if all(verdict.case_digest for verdict in (*first, *second)):
        keys = [attrgetter("case_digest", "case_key"), attrgetter("case_digest")]
    shared = []
    for key in keys:
        waiting, unpaired = defaultdict(list), []
        for verdict in first:
            waiting[key(verdict)].append(verdict)
        for verdict in second:
            if matches := waiting[key(verdict)]:
                shared.append((matches.pop(0), verdict))
            else:
                unpaired.append(verdict)
        first, second = [verdict for matches in waiting.values() for verdict in matches], unpaired
    return shared


def _rows_of(run: Run, rounds: bool) -> Iterator[ComparedStage]:
    split = run.metrics.scored_on
    dpo_rounds = [stage for stage in run.stages if stage.name.startswith("dpo:")]
    before_dpo = [stage for stage in run.stages if stage not in dpo_rounds]
    sft_steps = sum(stage.steps or 0 for stage in before_dpo)
    for stage in [before_dpo[-1], *dpo_rounds] if rounds else [run.metrics.final_stage]:
        verdicts = read_verdicts(run.folder.stage(stage.name).results)
        scored = [verdict for verdict in verdicts if verdict.split == split]
        yield ComparedStage(run.path, stage.name, sft_steps, split, stage.on(split), scored)
