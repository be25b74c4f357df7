"""`fctrain tools lint`."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fctrain.cli.options import TOOLS_HELP
from fctrain.cli.output import print_json
from fctrain.data.formats.definitions import read_tool
from fctrain.data.formats.fields import invalid
from fctrain.data.sources.tools import load_definitions
from fctrain.errors import RowError
from fctrain.tools.lint import Finding, lint


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("lint", help="find faults in tools' names, descriptions and schemas")
    parser.add_argument("tools", metavar="T", help=TOOLS_HELP)
    parser.add_argument("--json", action="store_true", help="{problems: [{tool, severity, code, message}]}")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    tools, findings = [], []
    for index, entry in enumerate(definitions := load_definitions(options.tools)):
        try:
            if not isinstance(entry, dict):
                raise invalid(f"tools[{index}]", "must be an object")
            tools.append(read_tool(entry, f"tools[{index}]"))
        except RowError as error:
            function = entry.get("function", entry) if isinstance(entry, dict) else None
            name = function.get("name") if isinstance(function, dict) else None
            findings.append(Finding(ascii(name or index).strip("'"), "error", "invalid_schema", str(error)))
    findings += lint(tools)
    if options.json:
        print_json({"tools": len(definitions), "problems": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            print(f"{finding.tool}: {finding.severity}: {finding.message} [{finding.code}]")
        print(f"{len(findings)} problem(s) in {len(definitions)} tool(s).")
    return int(bool(findings))
