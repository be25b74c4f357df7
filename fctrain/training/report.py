"""A run's results for people: the closing table, and report.html."""

import json
from dataclasses import dataclass
from typing import Any

from fctrain.evaluation.report.page import counted, percent, render
from fctrain.files import read_json, write_text
from fctrain.runs.folder import RunFolder

CURVE_WIDTH, CURVE_HEIGHT = 300, 110
FAILURES_SHOWN = 50


@dataclass(frozen=True, slots=True)
class Curve:
    name: str
    points: str  # as SVG's polyline takes them
    highest: float
    last: float
    steps: int


def table_rows(metrics: dict[str, Any]) -> list[dict[str, str]]:
    rows = []
    for stage in metrics["stages"]:
        scores, pairs = stage[metrics["scored_on"]], stage.get("pairs")
        notes = [
            *(["final"] if stage["name"] == metrics["final"] else [] if stage["promoted"] else ["not promoted"]),
            *([f"{pairs['total']} pairs, {pairs['on_policy_share']:.0%} sampled"] if pairs else []),
        ]
        rows.append(
            {
                "Stage": stage["name"],
                "Accuracy": counted(scores),
                "Calls": counted(scores["calls"]),
                "Declines": counted(scores["declines"]),
                "After a result": counted(scores["replies"]),
                "Validation": percent(stage["validation"]["accuracy"]),
                "Notes": "; ".join(notes),
            }
        )
    return rows


def final_stage(metrics: dict[str, Any]) -> dict[str, Any]:
    return next(stage for stage in metrics["stages"] if stage["name"] == metrics["final"])


def write_report(metrics: dict[str, Any], folder: RunFolder) -> None:
    split = metrics["scored_on"]
    results = map(json.loads, (folder.stage(metrics["final"]).path / "results.jsonl").read_bytes().splitlines())
    page = render(
        "training/report.html.jinja",
        metrics=metrics,
        split=split,
        final=final_stage(metrics),
        table=table_rows(metrics),
        kinds=sorted({kind for stage in metrics["stages"] for kind in stage[split]["failures"]}),
        curves=[_curve(s["name"], read_json(folder.stage(s["name"]).history)) for s in metrics["stages"][1:]],
        size=(CURVE_WIDTH, CURVE_HEIGHT),
        failures=[result for result in results if result["split"] == split and not result["passed"]],
        failures_shown=FAILURES_SHOWN,
    )
    write_text(folder.path / "report.html", page)


def _curve(name: str, history: list[dict[str, float]]) -> Curve:
    losses = [entry["loss"] for entry in history]
    drawn, highest = losses * 2 if len(losses) == 1 else losses, max(losses) or 1.0
    points = (
        f"{CURVE_WIDTH * step / (len(drawn) - 1):.1f},{CURVE_HEIGHT * (1 - loss / highest):.1f}"
        for step, loss in enumerate(drawn)
    )
    return Curve(name, " ".join(points), highest, losses[-1], len(losses))
