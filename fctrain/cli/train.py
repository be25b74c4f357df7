"""`fctrain train`: starts or resumes a run, or a sweep of runs, and prints each stage's scores."""

import gc
import importlib
import os
import sys
from argparse import Namespace
from typing import Any

from rich import box
from rich.table import Table

from fctrain.api.training import train_config
from fctrain.cli.compare import print_comparison, with_interval
from fctrain.cli.output import results_console
from fctrain.evaluation.report.formatting import p_value_text
from fctrain.evaluation.report.page import counted, percent
from fctrain.evaluation.run_comparison import compare_runs
from fctrain.runs.metrics import StageMetrics
from fctrain.runs.run import Run
from fctrain.training.stopping import SIGTERM_EXIT_CODE, Terminated


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="run or continue the SFT curriculum and the DPO rounds",
        description="Example: fctrain train recipe=quickstart run_dir=runs/quickstart",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="recipe=NAME|FILE, run_dir=DIR, any setting")
    parser.add_argument("-m", "--multirun", action="store_true", help="one run for each value of KEY=A,B under run_dir")
    parser.add_argument("-c", "--cfg", nargs="?", const="job", help="print the settings, and do not train")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.config.compose import config_text, load_config, sweep

    if options.cfg:
        # Hydra spells this `--cfg job`. After a bare `--cfg`, argparse takes the next override for its value.
        swallowed = [options.cfg] if "=" in options.cfg else []
        print(config_text([*options.overrides, *swallowed]), end="")
        return 0

    is_main_process = os.environ.get("RANK", "0") == "0"
    runs = []
    configs = sweep(options.overrides) if options.multirun else [load_config(options.overrides)]
    _import_the_pipeline()
    for config in configs:
        try:
            runs.append(train_config(config))
        except Terminated:
            return SIGTERM_EXIT_CODE
        if is_main_process:
            _print_results(runs[-1])
    if len(runs) > 1 and is_main_process:
        print_comparison(compare_runs(runs))
    return 0


def _import_the_pipeline() -> None:
    """Imports the training code, and keeps the garbage collector away from the libraries' objects from then on.

    They last as long as the process. Walking them takes a quarter of the import's time, and recurs in every stage.
    """
    if "torch" in sys.modules:  # A program that calls `main` may have objects that it wants collected.
        return
    gc.disable()
    importlib.import_module("fctrain.training.pipeline")
    gc.freeze()
    gc.enable()


def _print_results(run: Run) -> None:
    split, final = run.metrics.scored_on, run.metrics.final_stage
    are_tasks = bool(run.record.config.environment.name)
    measures = ["Task success"] if are_tasks else ["Accuracy", "Calls", "Declines"]
    title = f"{final.on(split).cases:,} {split} {'tasks' if are_tasks else 'cases'}, with 95% intervals"
    table = Table("Stage", *measures, "Validation", "Change", box=box.SIMPLE_HEAD, pad_edge=False, title=title)
    for stage in run.stages:
        scores = stage.on(split)
        by_kind = [] if are_tasks else [counted(scores.calls), counted(scores.declines)]
        table.add_row(
            _stage_label(stage, final),
            with_interval(scores),
            *by_kind,
            percent(stage.validation.accuracy),
            _change_text(stage),
        )
    results_console().print(table)
    if failures := final.on(split).failures:
        print(f"The final model's failures: {', '.join(f'{count} {kind}' for kind, count in failures.items())}")
    if run.adapter:
        print(f"Adapter: {run.adapter}")
    print(f"Report:  {run.report}")


def _stage_label(stage: StageMetrics, final: StageMetrics) -> str:
    if stage.name == final.name:
        return f"{stage.name} (final)"
    return stage.name if stage.promoted else f"{stage.name} (not promoted)"


def _change_text(stage: StageMetrics) -> str:
    if not stage.change:
        return ""
    judgement = "more than noise" if stage.change.significant else "could be noise"
    return f"{stage.change.difference * 100:+.1f}, {judgement} ({p_value_text(stage.change.p_value)})"
