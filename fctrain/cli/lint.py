"""`fctrain tools lint`: lists the problems in tool definitions, and exits with 1 if there are any."""

from argparse import Namespace
from typing import Any

from fctrain.api.lint import lint_tools
from fctrain.cli.options import TOOLS_HELP
from fctrain.cli.output import print_json


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("lint", help="find problems in tools' names, descriptions and schemas")
    parser.add_argument("tools", metavar="T", help=TOOLS_HELP)
    parser.add_argument(
        "--json", action="store_true", help="print {tools, problems: [{tool, severity, code, message}]}"
    )
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    report = lint_tools(options.tools)
    if options.json:
        print_json(report.as_dict())
    else:
        for problem in report.problems:
            print(f"{problem.tool}: {problem.severity}: {problem.message} [{problem.code}]")
        print(f"{len(report.problems)} problem(s) in {report.tool_count} tool(s).")
    return 1 if report.problems else 0
