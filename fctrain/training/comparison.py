"""Finished runs side by side, from the verdicts that they saved. Nothing is generated again."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.evaluation.statistics import sign_test, wilson_interval
from fctrain.files import read_json
from fctrain.runs.folder import RunFolder
from fctrain.runs.record import RECORD


def runs_in(paths: Sequence[Path]) -> list[Path]:
    """Each path is a run, or a multirun's folder of them."""
    runs = []
    for path in paths:
        if not (found := sorted(record.parent for record in [*path.glob(RECORD), *path.glob(f"*/{RECORD}")])):
            raise FctrainError(f"{path} is not a run, and holds none.")
        runs += [path] if path in found else found
    for run in runs:
        if not (run / "metrics.json").exists():
            raise FctrainError(f"{run} is not finished. The command that began it continues it.")
    return runs


def compare(runs: Sequence[Path], *, rounds: bool = False) -> list[dict[str, Any]]:
    """An entry for each run's final model, or with `rounds` for its last SFT stage and each DPO round.

    Each is set against the first, case by case, if the two were scored on the same cases.
    """
    entries, verdicts = zip(*(found for run in runs for found in _entries(run, rounds)), strict=True)
    for entry, own in zip(entries[1:], verdicts[1:], strict=True):
        if own and own.keys() == verdicts[0].keys():
            changes = [passed - verdicts[0][case] for case, passed in own.items()]
            fixed, broken = changes.count(1), changes.count(-1)
            entry["against_first"] = {"fixed": fixed, "broken": broken, "p_value": sign_test(fixed, broken)}
    return list(entries)


def _entries(run: Path, rounds: bool) -> Iterator[tuple[dict[str, Any], dict[tuple[str, ...], bool]]]:
    folder, metrics = RunFolder(run), read_json(run / "metrics.json")
    split, stages = metrics["scored_on"], metrics["stages"]
    before_dpo = sum(not stage["name"].startswith("dpo:") for stage in stages)
    sft_steps = sum(len(read_json(folder.stage(stage["name"]).history)) for stage in stages[1:before_dpo])
    for stage in stages[before_dpo - 1 :] if rounds else [s for s in stages if s["name"] == metrics["final"]]:
        scores = stage[split]
        entry = {
            "run": str(run),
            "stage": stage["name"],
            "sft_steps": sft_steps,
            "scored_on": split,
            **_with_interval(scores),
            "calls": _with_interval(scores["calls"]),
            "declines": _with_interval(scores["declines"]),
            "against_first": None,
        }
        results = map(json.loads, (folder.stage(stage["name"]).path / "results.jsonl").read_bytes().splitlines())
        # An id's file name is left out, since data may move between two runs.
        own = (result for result in results if result["split"] == split)
        yield entry, {(r["id"].rpartition(":")[2], r["after"], r["expected"]): r["passed"] for r in own}


def _with_interval(tally: dict[str, Any]) -> dict[str, Any]:
    interval = wilson_interval(tally["accuracy"], tally["cases"]) if tally["cases"] else None
    return {key: tally[key] for key in ("accuracy", "passed", "cases")} | {"interval": interval}
