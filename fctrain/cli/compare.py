"""`fctrain compare`: prints the held-out scores of finished runs in one table."""

from argparse import Namespace
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Column, Table

from fctrain.cli.output import print_json, results_console
from fctrain.evaluation.metrics import Comparison
from fctrain.evaluation.report.formatting import p_value_text
from fctrain.evaluation.report.page import percent
from fctrain.evaluation.run_comparison import ComparedStage, compare_runs, runs_in
from fctrain.runs.metrics import Score


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="put finished runs' scores in one table, with intervals",
        description="Example: fctrain compare runs/sweep. Each row is compared with the first, on shared cases.",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="DIR", help="a run, or a multirun's folder")
    parser.add_argument("--rounds", action="store_true", help="a row for the last SFT stage and for each DPO round")
    parser.add_argument("--json", action="store_true", help="{runs: [{run, stage, accuracy, interval, …}]}")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    rows = compare_runs(runs_in([path.expanduser() for path in options.runs]), rounds=options.rounds)
    if options.json:
        print_json({"runs": [row.as_dict() for row in rows]})
    else:
        print_comparison(rows)
    return 0


def print_comparison(rows: Sequence[ComparedStage]) -> None:
    headings = "Stage", "SFT steps", "Cases", "Accuracy", "Calls", "Declines", "Against the first"
    table = Table(Column("Run", overflow="fold"), *headings, box=box.SIMPLE_HEAD, pad_edge=False)
    table.caption = "95% intervals over the cases. They do not cover what another seed would change."
    shared_parent = commonpath([row.run.resolve().parent for row in rows])
    for row in rows:
        table.add_row(
            str(row.run.resolve().relative_to(shared_parent)),
            row.stage,
            f"{row.sft_steps:,}",
            f"{row.scores.cases:,} {row.scored_on}",
            with_interval(row.scores),
            with_interval(row.scores.calls),
            with_interval(row.scores.declines),
            "" if row is rows[0] else _change_text(row.against_first),
        )
    results_console().print(table)


def with_interval(score: Score) -> str:
    if not score.interval:
        return "n/a"
    low, high = score.interval
    return f"{percent(score.accuracy)} ({low * 100:.0f} to {high * 100:.0f})"


def _change_text(comparison: Comparison | None) -> str:
    if not comparison:
        return "no shared cases"
    changes = f"{len(comparison.fixed)} fixed, {len(comparison.broken)} broken"
    return f"{comparison.cases:,} shared: {changes}, {p_value_text(comparison.p_value)}"
