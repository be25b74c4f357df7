"""`fctrain data convert` and `fctrain data show`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from fctrain.chat.conversation import Conversation, Preference
from fctrain.chat.dialect import Dialect
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.truncation import fit_preference, split_into_windows
from fctrain.chat.wire import row_dict
from fctrain.cli.options import add_model_flags, add_reading_flags, encoder_of, reading_of
from fctrain.cli.output import print_json
from fctrain.console import log, stderr
from fctrain.data.audit.checks import check_content
from fctrain.data.audit.repair import repaired
from fctrain.data.rows import Problem, Row, read_rows
from fctrain.errors import RowError


def add_commands(commands: Any) -> None:
    converting = commands.add_parser("convert", help="write any known layout as JSON Lines, to stdout")
    converting.set_defaults(run=convert)
    showing = commands.add_parser("show", help="print what the model reads, with the trained spans in colour")
    showing.set_defaults(run=show)
    for parser in (converting, showing):
        parser.add_argument("file", metavar="FILE", help="a file, or a data set's folder or Hub name")
        add_reading_flags(parser)
    converting.add_argument("--repair", action="store_true", help='make the repairs that are certain, as "2" to 2')
    converting.add_argument("--json", action="store_true", help="changes nothing: the output is always JSON Lines")
    add_model_flags(showing, required=True)
    showing.add_argument("--json", action="store_true", help="a line for each window: {row, text, trained, tokens}")


class _Rows:
    """The usable rows. The others are named on stderr, and make the exit code 1."""

    def __init__(self, options: Namespace, dialect: Dialect | None = None) -> None:
        self.found = read_rows(options.file, reading_of(options), dialect)
        self.exit_code = 0

    def __iter__(self) -> Iterator[Row[Conversation | Preference]]:
        for row in self.found:
            if isinstance(row, Problem):
                self.refuse(row)
            else:
                yield row

    def refuse(self, problem: Problem) -> None:
        stderr.print(str(problem))
        self.exit_code = 1


def convert(options: Namespace) -> int:
    rows = _Rows(options)
    for row in rows:
        item, repairs = repaired(row.item) if options.repair else (row.item, [])
        for repair in repairs:
            stderr.print(str(row.problem("repaired", f"repaired: {repair}")))
        try:
            check_content(item, QWEN)
        except RowError as error:
            log.warning("%s. It is converted, but training will refuse it.", row.problem(error.code, str(error)))
        print_json(row_dict(item))
    return rows.exit_code


def show(options: Namespace) -> int:
    encoder = encoder_of(options)
    console = Console(soft_wrap=True)
    rows = _Rows(options, encoder.dialect)
    for row in rows:
        for side, window in _windows(row, encoder, options.max_length, rows):
            spans = encoder.spans(window)
            if options.json:
                shown = {"text": "".join(text for text, _ in spans), "trained": [text for text, on in spans if on]}
                print_json({"row": row.number, **({"side": side} if side else {}), **shown, "tokens": len(window)})
                continue
            title = f"{row.file}:{row.number} {side}".strip()
            console.rule(Text(f"{title}, {len(window)} tokens, {window.loss_mask.sum()} trained"))
            trained = "{}" if console.color_system and not console.no_color else "⟦{}⟧"
            console.print(Text.assemble(*((trained.format(text), "bold green") if on else text for text, on in spans)))
    return rows.exit_code


def _windows(row: Row[Any], encoder: Encoder, limit: int, rows: _Rows) -> list[tuple[str, Encoded]]:
    if isinstance(row.item, Preference):
        try:
            return list(zip(("chosen", "rejected"), fit_preference(row.item, encoder, limit), strict=True))
        except RowError as error:
            rows.refuse(row.problem(error.code, str(error)))
            return []
    windows, left_out = split_into_windows(row.item, encoder, limit)
    for turn in left_out:
        rows.refuse(row.problem(turn.code, str(turn)))
    return [("", window.encoded) for window in windows]
