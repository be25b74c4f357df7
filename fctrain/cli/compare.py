"""`fctrain compare`."""

from argparse import Namespace
from os.path import commonpath
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Column, Table

from fctrain.cli.output import print_json, results_console
from fctrain.evaluation.report.formatting import p_value_text
from fctrain.evaluation.report.page import percent
from fctrain.training.comparison import compare, runs_in


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="put finished runs' scores in one table, with intervals",
        description="Example: fctrain compare runs/sweep. Each row is also set against the first, case by case.",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="DIR", help="a run, or a multirun's folder")
    parser.add_argument("--rounds", action="store_true", help="a row for the last SFT stage and for each DPO round")
    parser.add_argument("--json", action="store_true", help="{runs: [{run, stage, accuracy, interval, …}]}")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    entries = compare(runs_in([path.expanduser() for path in options.runs]), rounds=options.rounds)
    if options.json:
        print_json({"runs": entries})
    else:
        print_comparison(entries)
    return 0


def print_comparison(entries: list[dict[str, Any]]) -> None:
    headings = "Stage", "SFT steps", "Cases", "Accuracy", "Calls", "Declines", "Against the first"
    table = Table(Column("Run", overflow="fold"), *headings, box=box.SIMPLE_HEAD, pad_edge=False)
    table.caption = "95% intervals over the cases. They do not cover what another seed would change."
    folders = [Path(entry["run"]).resolve() for entry in entries]
    shared = commonpath([folder.parent for folder in folders])
    for entry, folder in zip(entries, folders, strict=True):
        table.add_row(
            str(folder.relative_to(shared)),
            entry["stage"],
            f"{entry['sft_steps']:,}",
            f"{entry['cases']:,} {entry['scored_on']}",
            *map(_with_interval, (entry, entry["calls"], entry["declines"])),
            "" if entry is entries[0] else _change(entry["against_first"]),
        )
    results_console().print(table)


def _with_interval(tally: dict[str, Any]) -> str:
    if not tally["interval"]:
        return "n/a"
    low, high = tally["interval"]
    return f"{percent(tally['accuracy'])} ({low * 100:.0f} to {high * 100:.0f})"


def _change(found: dict[str, Any] | None) -> str:
    if not found:
        return "other cases"
    return f"{found['fixed']} fixed, {found['broken']} broken, {p_value_text(found['p_value'])}"
