"""Prints a command's results to stdout, as JSON or as tables."""

import sys
from typing import Any

from rich.console import Console

from fctrain.chat import strict_json


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(f"{strict_json.dumps(value)}\n".encode())


def results_console() -> Console:
    """Returns a rich console for stdout. In a pipe or a file it is 200 columns wide, so that tables are not wrapped."""
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
