"""A run's report.html: the evaluation report with the stages as its models, plus the loss curves and the DPO rounds."""

from collections.abc import Sequence
from dataclasses import dataclass

from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.metrics import ModelMetrics
from fctrain.evaluation.report.html import report_html
from fctrain.evaluation.report.page import percent
from fctrain.runs.folder import RunFolder
from fctrain.runs.metrics import RunMetrics
from fctrain.runs.record import read_record
from fctrain.runs.stage_files import History, read_history
from fctrain.training.scoring import compare_stages

CURVE_WIDTH, CURVE_HEIGHT = 300, 110


@dataclass(frozen=True, slots=True)
class LossCurve:
    name: str
    points: str  # as SVG's polyline takes them
    highest: float
    last: float
    steps: int


def run_report(metrics: RunMetrics, results: Sequence[ModelMetrics], folder: RunFolder) -> str:
    """`results` are the evaluator's, one for each of the run's stages."""
    by_name = {stage.name: stage for stage in results}
    comparisons = [
        compare_stages(by_name[stage.change.baseline], by_name[stage.name]) for stage in metrics.stages if stage.change
    ]
    cases = [result.case for result in results[0].results]
    remarks = {stage.name: "not promoted" for stage in metrics.stages if not stage.promoted}
    return report_html(
        Evaluation(cases, results, comparisons, notes=metrics.warnings),
        headline=_headline(metrics, any(case.task for case in cases)),
        focus=metrics.final,
        remarks=remarks | {metrics.final: "final"},
        template="training/report.html.jinja",
        run=metrics,
        attention=read_record(folder.path).attention,
        curves=[_curve(stage.name, read_history(folder.stage(stage.name).history)) for stage in metrics.stages[1:]],
        curve_width=CURVE_WIDTH,
        curve_height=CURVE_HEIGHT,
    )


def _headline(metrics: RunMetrics, are_tasks: bool) -> str:
    final, base = metrics.final_stage.accuracy, metrics.stages[0].accuracy
    if final is None:
        return "Trained, with no held-out cases to score"
    measure = f"of the {metrics.scored_on} tasks done" if are_tasks else f"{metrics.scored_on} accuracy"
    return f"{percent(final)} {measure}, from {percent(base)}"


def _curve(name: str, history: History) -> LossCurve:
    losses = [entry["loss"] for entry in history]
    highest = max(losses) or 1.0
    drawn = losses if len(losses) > 1 else [losses[0], losses[0]]  # a line needs two points
    points = [
        f"{CURVE_WIDTH * index / (len(drawn) - 1):.1f},{CURVE_HEIGHT * (1 - loss / highest):.1f}"
        for index, loss in enumerate(drawn)
    ]
    return LossCurve(name, " ".join(points), highest, losses[-1], len(losses))
