"""The entry point of `fctrain`. It exits with 0 on success, 1 if it found problems, and 2 if it could not run."""

import argparse
import os
import sys
from collections.abc import Sequence

from fctrain import __version__
from fctrain.cli import chat, check, compare, data, evaluate, export, lint, list_tools, plan, review, synth, train
from fctrain.console import escape_controls, show_log, stderr
from fctrain.errors import FctrainError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("fctrain", description="Teach a language model to call your tools.")
    parser.add_argument("--version", action="version", version=f"fctrain {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, plan, compare, evaluate, chat, export, review):
        module.add_commands(commands)
    for name, about, modules in (
        ("data", "check, convert, show and make conversations", (check, data, synth)),
        ("tools", "check and list tool definitions", (lint, list_tools)),
    ):
        subcommands = commands.add_parser(name, help=about).add_subparsers(required=True, metavar="COMMAND")
        for module in modules:
            module.add_commands(subcommands)
    options, rest = parser.parse_known_args(arguments)
    if rest and ("overrides" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse stops collecting key=value words at the first flag
        options.overrides += rest

    show_log()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        return options.run(options)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (FctrainError, OSError) as error:
        stderr.print(escape_controls(f"error: {error}"), style="red")
        return 2
    except KeyboardInterrupt:
        stderr.print("Interrupted.")
        return 130
