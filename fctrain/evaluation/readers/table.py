"""Reads test cases from a CSV or TSV file, as spreadsheets save them, into the rows that a JSON file would give.

The header is the first line that names the columns of a test case. It also shows which delimiter the file uses.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolSpec
from fctrain.data.audit.repair import coerce_to_schema
from fctrain.data.formats.fields import decoded, invalid
from fctrain.data.sources import RawRow
from fctrain.errors import FctrainError, RowError, wrap_os_errors
from fctrain.evaluation.readers.testcases import CASE_KEYS, offered_tools
from fctrain.files import open_text
from fctrain.tools.schema import parameters_of
from fctrain.verify.lenient import declared_names

SUFFIXES = (".csv", ".tsv")
MAX_TITLE_LINES = 30  # how many lines may stand above the header

_DELIMITERS = ",\t;|"
_PARAMETER_PREFIX = "expected_params."
_NAME_LISTS = ("key_params", "unordered_params", "tools")
_TEXT_LISTS = ("says", "never_says")
_NO_TOOL = ("", "null", "none")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")  # how a spreadsheet saves a long id that it took for a number


def holds_test_cases(path: Path) -> bool:
    """Whether a table has the header of test cases. A folder of cases may also hold other tables, such as results."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return _find_header(file.read(1 << 16).split("\n")) is not None


def table_rows(source: str, tools: tuple[ToolSpec, ...]) -> Iterator[RawRow]:
    """Yields each test case of a table. `tools` are those of --tools, whose schemas give the parameters their types."""
    with wrap_os_errors(), open_text(Path(source).expanduser()) as file:
        lines = io.StringIO(file.read()).readlines()
    if not (header := _find_header(lines)):
        example = "test_id, input, expected_tool, expected_params"
        raise FctrainError(f"{source} has no header of test cases. Name its columns in a first row, as in {example}.")
    header_index, delimiter, names = header
    if repeated := next((name for index, name in enumerate(names) if name and name in names[:index]), None):
        raise FctrainError(f"{source}:{header_index + 1}: two columns are named {repeated}. Rename or delete one.")
    reader = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    number, line = 0, header_index + 2
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and _column_names(cells) != names:
                number += 1
                yield RawRow(source, number, line, _row_or_error(names, cells, tools))
            line = header_index + 2 + reader.line_num
    except csv.Error as error:
        advice = "Put a cell that has quotes in quotes, and double those inside it"
        raise FctrainError(f"{source}:{line}: the row cannot be read: {error}. {advice}.") from error


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """Returns the index of the header's line, the delimiter and the columns' names, or None if there is no header."""
    for index, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        for delimiter in _DELIMITERS:
            names = _column_names(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []))
            if "input" in names and any(name.startswith("expected_") or name == "says" for name in names):
                return index, delimiter, names
    return None


def _column_names(cells: Sequence[str]) -> list[str]:
    """Spells the columns of a test case as its keys, so that "Test ID" is `test_id`. Other names stay as they are."""
    names = []
    for cell in cells:
        head, dot, parameter = cell.strip().partition(".")
        key = re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", "_", head).lower()
        names.append(key + dot + parameter if key in CASE_KEYS or key.startswith("expected_") else cell.strip())
    while names and not names[-1]:
        names.pop()
    return [("test_id" if name.lower() == "id" and "test_id" not in names else name) for name in names]


def _row_or_error(names: Sequence[str], cells: Sequence[str], tools: tuple[ToolSpec, ...]) -> Any:
    try:
        return _read_row(names, [cell.strip() for cell in cells], tools)
    except RowError as error:
        return error


def _read_row(names: Sequence[str], cells: Sequence[str], tools: tuple[ToolSpec, ...]) -> dict[str, Any]:
    """Returns the test case in one row. An empty cell is a key that is left out, but under `expected_tool` no call."""
    counts = f"has {len(cells)} cell(s), and the header names {len(names)}"
    if any(cells[len(names) :]):
        raise invalid("the row", f"{counts}. Put a cell that holds the delimiter in quotes")
    if "expected_tool" in names[len(cells) :]:  # A row that was cut short must not pass for one that expects no call.
        raise invalid("the row", f"{counts}. Leave the cell under expected_tool empty where no call is due")
    row: dict[str, Any] = {}
    parameters: dict[str, str] = {}
    for name, cell in zip(names, cells, strict=False):
        if name == "expected_tool":
            row[name] = None if cell.lower() in _NO_TOOL else cell
        elif cell and name.startswith(_PARAMETER_PREFIX):
            parameters[name.removeprefix(_PARAMETER_PREFIX)] = cell
        elif cell and name:
            row[name] = _read_cell(name, cell)
    if parameters:
        if "expected_params" in row:
            raise invalid("expected_params", f"and {_PARAMETER_PREFIX}{min(parameters)} are both given; keep one")
        schema = parameters_of(offered_tools(row.get("tools"), tools), row.get("expected_tool") or "")
        keys = declared_names(parameters, schema.get("properties", {}))  # A header may say City for `city`.
        row["expected_params"] = {keys[key]: _read_parameter(keys[key], parameters[key], schema) for key in parameters}
    return row


def _read_cell(name: str, cell: str) -> Any:
    """Returns a cell's value. Lists and objects are JSON, and a plain list of names or texts needs no brackets."""
    if name in ("expected_params", "expected_calls", "expected_steps"):
        if re.match(r"[\[{\s]*[“”‘']", cell):
            raise invalid(name, 'is not valid JSON: its quotes must be straight and double, as in {"city": "Oban"}')
        return decoded(cell, name)
    if (name == "tools" and "{" in cell) or (name == "input" and re.match(r'\[\s*\{\s*"', cell)):
        return decoded(cell, name)
    if name in _NAME_LISTS + _TEXT_LISTS and isinstance(listed := strict_json.parsed(cell), list):
        return listed
    if name in _NAME_LISTS:
        return re.findall(r"[^\s,;，；、\[\]]+", cell)
    if name in _TEXT_LISTS:
        if re.match(r'\[\s*["“\[]', cell):
            decoded(cell, name)  # raises, to say what is wrong with the list
        return [text for text in cell.split("\n") if text.strip()]
    return cell


def _read_parameter(name: str, cell: str, schema: dict[str, Any]) -> Any:
    """Returns a parameter's value, with the type that the tool's schema gives it, or else read as JSON."""
    if _ROUNDED_NUMBER.fullmatch(cell):
        raise invalid(_PARAMETER_PREFIX + name, f"is {cell}, as a spreadsheet rounded it. Format the column as text")
    declared = schema.get("properties", {}).get(name)
    if isinstance(declared, dict) and declared.keys() & {"type", "anyOf", "oneOf"}:
        return coerce_to_schema(cell, declared)
    return strict_json.parsed(cell.lower() if cell in ("TRUE", "FALSE") else cell, cell)
