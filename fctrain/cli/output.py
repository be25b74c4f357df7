"""Prints the commands' results, and keeps the libraries from printing theirs."""

import sys
import warnings
from typing import Any

from rich.console import Console

from fctrain.chat import strict_json


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(f"{strict_json.dumps(value)}\n".encode())


def results_console() -> Console:
    """A console for stdout. In a pipe or a file it is wide, so that tables are not wrapped."""
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)


def quiet_libraries() -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")  # torch.compile says so of the output head
