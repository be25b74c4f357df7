"""`fctrain data check`: lists the errors and warnings in training data, and counts its rows, turns and calls."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from fctrain.api.data import check_data
from fctrain.chat import strict_json
from fctrain.cli.options import add_model_flags, add_reading_flags, reading_arguments
from fctrain.data.audit.report import DataReport
from fctrain.data.rows import Problem

WARNINGS_SHOWN = 10  # of each code
TOOLS_SHOWN = 12


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("check", help="find what is wrong with data, and count what it holds")
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file, or a data set's folder or Hub name")
    about = "BFCL questions, test cases or conversations: a row that asks the same is an error"
    parser.add_argument("--against", nargs="+", metavar="FILE", help=about)
    add_reading_flags(parser)
    add_model_flags(parser, required=False)
    parser.add_argument(
        "--all", action="store_true", help=f"list every warning, not only {WARNINGS_SHOWN} of each code"
    )
    parser.add_argument("--json", action="store_true", help="{rows, usable, stages, …, problems}")
    parser.set_defaults(run=check)


def check(options: Namespace) -> int:
    run_audit = partial(
        check_data,
        options.files,
        model=options.model,
        dialect=options.dialect,
        template_options=options.template_options,
        max_length=options.max_length,
        against=options.against,
        **reading_arguments(options),
    )
    report = _print_json(run_audit) if options.json else _print_text(run_audit, all_warnings=options.all)
    return 0 if report.ok else 1


def _print_json(run_audit: Callable[..., DataReport]) -> DataReport:
    """Runs the data check, prints its report as one JSON object, and returns the report.

    The problems come last in that object. There may be millions, so they wait in a temporary file and not in memory.
    """
    with tempfile.SpooledTemporaryFile(1 << 22) as spool:

        def save(problem: Problem) -> None:
            separator = ",\n" if spool.tell() else "\n"
            spool.write(f"{separator}{strict_json.dumps(problem.as_dict())}".encode())

        report = run_audit(on_problem=save)
        # The report ends with an empty list of problems, which is left open here for the saved ones.
        sys.stdout.buffer.write(strict_json.dumps(report.as_dict()).removesuffix("]}").encode())
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout.buffer)
    sys.stdout.buffer.write(b"\n]}\n")
    return report


def _print_text(run_audit: Callable[..., DataReport], *, all_warnings: bool) -> DataReport:
    errors: Counter[str] = Counter()
    warnings: Counter[str] = Counter()

    def show(problem: Problem) -> None:
        counts = errors if problem.severity == "error" else warnings
        counts[problem.code] += 1
        if all_warnings or problem.severity == "error" or counts[problem.code] <= WARNINGS_SHOWN:
            print(f"{problem.place}: {problem.severity}: {problem.message} [{problem.code}]")

    report = run_audit(on_problem=show)
    if not all_warnings and max(warnings.values(), default=0) > WARNINGS_SHOWN:
        print("There are more warnings; --all lists them.")
    if errors or warnings:
        print()
    lines = _summary(report)
    lines["Errors"] = _format_counts(dict(errors.most_common()))
    lines["Warnings"] = _format_counts(dict(warnings.most_common()))
    for title, text in lines.items():
        print(f"{title:9}{text}")
    return report


def _summary(report: DataReport) -> dict[str, str]:
    lines = {
        "Rows": f"{report.rows}, of which {report.usable} are usable",
        "Stages": _format_counts(report.stages | ({"pairs": report.pairs} if report.pairs else {})),
        "Turns": _format_counts(report.turns),
        "Calls": _format_counts(dict(list(report.tools.items())[:TOOLS_SHOWN])),
    }
    if decisions := report.turns["call"] + report.turns["decline"]:
        lines["Turns"] += f"; {report.turns['call'] / decisions:.0%} of the decisions are calls"
    if len(report.tools) > TOOLS_SHOWN:
        lines["Calls"] += f", and {len(report.tools) - TOOLS_SHOWN} more tools"
    if tokens := report.tokens:
        spread = f"median {tokens.median}, 95th percentile {tokens.p95}, longest {tokens.max}"
        lines["Tokens"] = f"{spread}; {tokens.trained_share:.1%} of {tokens.total} are trained"
    if personal_data := {kind: count for kind, count in report.personal_data.items() if count}:
        lines["Personal"] = _format_counts(personal_data)
    return lines


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"
