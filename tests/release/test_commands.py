"""Every command and flag of release 6d3b1a7 still exists.

flags_6d3b1a7.json is what `describe_commands` returned for that release's parser. Never generate it again.
"""

import json
from argparse import ArgumentParser, _SubParsersAction
from pathlib import Path
from unittest.mock import patch

import pytest

from fctrain.cli.main import main

RELEASED = json.loads(Path(__file__).with_name("flags_6d3b1a7.json").read_text())


def root_parser():
    """Return the parser that `main` builds, by stopping `main` as it starts to parse."""
    with (
        patch.object(ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit) as parse,
        pytest.raises(SystemExit),
    ):
        main(["--version"])
    return parse.call_args.args[0]


def describe_commands(parser, command="fctrain"):
    """Map each command to its flags. A positional argument is listed by its position, as "#1"."""
    flags, subcommands = {}, {}
    position = 0
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for name, subparser in action.choices.items():
                subcommands |= describe_commands(subparser, f"{command} {name}")
            continue
        if not action.option_strings:
            position += 1
        facts = {"nargs": action.nargs, "required": action.required or None}
        if action.choices:
            facts["choices"] = [str(choice) for choice in action.choices]
        for name in action.option_strings or [f"#{position}"]:
            flags[name] = {key: value for key, value in facts.items() if value is not None}
    return {command: flags} | subcommands


@pytest.fixture(scope="module")
def current():
    return describe_commands(root_parser())


@pytest.mark.parametrize("command", RELEASED)
def test_a_released_command_keeps_its_flags_and_their_choices(current, command):
    for name, released in RELEASED[command].items():
        assert name in current[command]
        flag = current[command][name]
        assert flag.get("nargs") == released.get("nargs"), name
        # A later release may add a choice, but it may not remove one or restrict a flag that took any value.
        assert ("choices" in flag) == ("choices" in released), name
        assert set(flag.get("choices", ())) >= set(released.get("choices", ())), name


@pytest.mark.parametrize("command", RELEASED)
def test_a_released_command_requires_no_new_flag(current, command):
    def required(flags):
        return {name for name, flag in flags.items() if flag.get("required")}

    assert required(current[command]) <= required(RELEASED[command])
