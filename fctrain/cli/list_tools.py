"""`fctrain tools list`: shows the tools of a source, to pick some or to save their schemas."""

import sys
from argparse import Namespace
from typing import Any

from fctrain.api.tools import list_tools
from fctrain.cli.options import TOOLS_HELP
from fctrain.cli.output import print_json

DESCRIPTION_CHARS = 80


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("list", help="show the tools of a file, a module or MCP servers")
    parser.add_argument("tools", metavar="T", nargs="+", help=TOOLS_HELP)
    parser.add_argument("--json", action="store_true", help="print their schemas, as a file that --tools takes")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    tools = list_tools(options.tools[0] if len(options.tools) == 1 else options.tools)
    if options.json:
        print_json([tool.definition for tool in tools])
        return 0
    for tool in tools:
        groups = f" [{', '.join(tool.groups)}]" if tool.groups else ""
        description = " ".join(tool.description.split())
        cut = "…" if len(description) > DESCRIPTION_CHARS else ""
        line = "".join(filter(str.isprintable, f"{tool.name}{groups}: {description[:DESCRIPTION_CHARS]}{cut}"))
        sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.write(f"{len(tools)} tool(s).\n".encode())
    return 0
