"""`fctrain data convert` rewrites rows in OpenAI's format, and `fctrain data show` prints them as they are trained."""

from argparse import Namespace
from typing import Any

from rich.console import Console
from rich.text import Text

from fctrain.api.data import ShownSequence, convert_rows, show_rows
from fctrain.cli.options import add_model_flags, add_reading_flags, reading_of
from fctrain.cli.output import print_json
from fctrain.console import stderr
from fctrain.data.rows import Problem


def add_commands(commands: Any) -> None:
    converting = commands.add_parser("convert", help="write any known layout as JSON Lines, to stdout")
    converting.set_defaults(run=convert)
    showing = commands.add_parser("show", help="print what the model reads, with the trained spans in colour")
    showing.set_defaults(run=show)
    for parser in (converting, showing):
        parser.add_argument("file", metavar="FILE", help="a file, or a data set's folder or Hub name")
        add_reading_flags(parser)
    converting.add_argument("--repair", action="store_true", help='make the repairs that are certain, as "2" to 2')
    about = "replace mail addresses, phone, card and Chinese ID numbers and API keys with stand-ins"
    converting.add_argument("--redact", action="store_true", help=about)
    converting.add_argument("--json", action="store_true", help="changes nothing: the output is always JSON Lines")
    add_model_flags(showing, required=True)
    showing.add_argument("--json", action="store_true", help="a line for each sequence: {row, text, trained, tokens}")


def convert(options: Namespace) -> int:
    exit_code = 0
    for found in convert_rows([options.file], reading_of(options), repair=options.repair, redact=options.redact):
        if isinstance(found, Problem):
            stderr.print(str(found))
            if found.severity == "error":
                exit_code = 1
        else:
            print_json(found)
    return exit_code


def show(options: Namespace) -> int:
    console = Console(soft_wrap=True)
    exit_code = 0
    for found in show_rows(
        options.file,
        reading_of(options),
        model=options.model,
        dialect=options.dialect,
        template_options=options.template_options,
        reasoning=options.reasoning,
        max_length=options.max_length,
    ):
        if isinstance(found, Problem):
            stderr.print(str(found))
            exit_code = 1
        elif options.json:
            print_json(found.as_dict())
        else:
            _print_sequence(found, console)
    return exit_code


def _print_sequence(sequence: ShownSequence, console: Console) -> None:
    """Prints one training sequence, with the text that carries the loss in green, or in ⟦brackets⟧ without colour."""
    title = f"{sequence.file}:{sequence.row} {sequence.side or ''}".strip()
    console.rule(Text(f"{title}, {sequence.tokens} tokens, {sequence.trained_tokens} trained"))
    has_colour = console.color_system and not console.no_color
    text = Text()
    for span, is_trained in sequence.spans:
        if is_trained:
            text.append(span if has_colour else f"⟦{span}⟧", "bold green")
        else:
            text.append(span)
    console.print(text)
