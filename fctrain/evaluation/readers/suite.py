"""From the files and folders that a user names to cases. A case that no model could pass is a fault of its file."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Conversation
from fctrain.data.rows import Problem, ReadOptions, Row, read_rows
from fctrain.data.sources import RawRow, read_source
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case, cases_of, episodes_of
from fctrain.evaluation.readers import bfcl, testcases
from fctrain.files import read_yaml
from fctrain.tools.schema import schema_error
from fctrain.verify.rules import CallMatcher, Rules

SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".parquet")
PROBLEMS_SHOWN = 10

_SPREADSHEETS = (".csv", ".tsv", ".xls", ".xlsx")


@dataclass
class Suite:
    rules: Rules | None = None  # None leaves each kind of file its own
    cases: list[Case] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # what is in the files and is no case, by reason
    has_test_cases: bool = False
    _places: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def noting_faults(self, row: RawRow | Row[Conversation], name: Any = None) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            message = f"{name}: {error}" if isinstance(name, str) and name.isprintable() else str(error)
            self.problems.append(Problem(row.file, row.number, str(error.code), message, row.line))

    def add(self, case: Case, row: RawRow | Row[Conversation]) -> None:
        if case.id in self._places:
            raise RowError("repeated_id", f"its id is also that of {self._places[case.id]}")
        case = replace(case, rules=self.rules or case.rules, category=case.category or str(case.stage))
        _check(case)
        self._places[case.id] = f"{row.file}:{row.line or row.number}"
        self.cases.append(case)

    def refuse_problems(self) -> None:
        if self.problems:
            listed = "".join(f"\n  {problem}" for problem in self.problems[:PROBLEMS_SHOWN])
            more = len(self.problems) - PROBLEMS_SHOWN
            advice = f"\n  and {more} more" * (more > 0) + "\nFix them, or leave them out with --on-error drop."
            raise FctrainError(f"{len(self.problems)} case(s) cannot be used:{listed}{advice}")


def _check(case: Case) -> None:
    tools = case.prompt.tools
    if fault := next(filter(None, map(schema_error, tools)), None):
        raise RowError("invalid_schema", fault)
    # BFCL's answers are taken as they are, faults and all, or the figure would not be the leaderboard's.
    if not tools or not case.expected_calls or case.expected_calls[0].allowed_json:
        return
    if (verdict := CallMatcher(case.rules, tools, case.expected_calls).judge(case.expected)).failure:
        raise RowError(verdict.failure, f"the expected call is itself wrong: {verdict.message}")


def case_files(sources: Sequence[str], others: Collection[Path]) -> list[str]:
    """The sources, with each folder's files in its place. `others` are the command's other files and folders."""
    others = {path.expanduser().resolve() for path in others}
    files: list[str] = []
    for source in sources:
        if not (folder := Path(source).expanduser()).is_dir():
            files.append(source)
            continue
        found = [
            str(path)
            for path in sorted(folder.rglob("*"))
            if path.suffix.lower() in SUFFIXES
            and path.is_file()
            and not any(part[0] == "." or part in (bfcl.ANSWERS, "__MACOSX") for part in path.relative_to(folder).parts)
            and not others & {path.resolve(), *path.resolve().parents} - {folder.resolve(), *folder.resolve().parents}
        ]
        if not found:
            raise FctrainError(f"{source} holds no file of cases; they end in {', '.join(SUFFIXES)}.")
        files += found
    return list(dict.fromkeys(files))


def read_suite(files: Sequence[str], reading: ReadOptions, rules: Rules | None, *, episodes: bool) -> Suite:
    suite = Suite(rules)
    for file in files:
        path = Path(file).expanduser()
        if path.suffix.lower() in _SPREADSHEETS:
            raise FctrainError(f"{file} is a spreadsheet. Save the cases as JSON, JSON Lines or YAML.")
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        rows = _yaml_rows(file, path) if is_yaml else read_source(file, reading.split)
        opening = _through_first_object(rows)
        first = opening[-1].value if opening and isinstance(opening[-1].value, dict) else {}
        if bfcl.is_bfcl(first):
            answers = bfcl.answers_beside(path)
            for row in chain(opening, rows):
                with suite.noting_faults(row):
                    suite.add(bfcl.read_bfcl(_object_of(row), answers, path), row)
        elif is_yaml or testcases.is_test_case(first) or _list_key(first):
            _add_test_cases(suite, chain(opening, rows), reading, path.stem)
        else:
            _add_conversations(suite, file, reading, episodes)
    return suite


def _yaml_rows(file: str, path: Path) -> Iterator[RawRow]:
    if not path.exists():
        raise FctrainError(f"{file}: there is no such file.")
    if not (value := read_yaml(path)):
        raise FctrainError(f"{file} has no cases.")
    return (RawRow(file, n, None, row) for n, row in enumerate(value if isinstance(value, list) else [value], 1))


def _through_first_object(rows: Iterator[RawRow]) -> list[RawRow]:
    opening = []
    for row in rows:
        opening.append(row)
        if isinstance(row.value, dict):
            break
    return opening


def _object_of(row: RawRow) -> dict[str, Any]:
    if not isinstance(row.value, dict):
        raise row.value if isinstance(row.value, RowError) else RowError("unknown_layout", "a case must be an object")
    return row.value


def _list_key(value: Any) -> str | None:
    return next((key for key in testcases.LISTS if isinstance(value, dict) and isinstance(value.get(key), list)), None)


def _add_test_cases(suite: Suite, rows: Iterator[RawRow], reading: ReadOptions, category: str) -> None:
    if reading.fields or reading.where:
        raise FctrainError("--field and --where are for conversation files. --only picks test cases.")
    suite.has_test_cases = True
    for outer in rows:
        shared, inner, tools = {}, [outer], reading.tools
        if key := _list_key(outer.value):
            shared = {name: outer.value[name] for name in testcases.SHARED if name in outer.value}
            inner = [RawRow(outer.file, number, None, value) for number, value in enumerate(outer.value[key], 1)]
        try:
            tools = testcases.offered_tools(shared.pop("tools", None), tools)
        except RowError as error:
            raise FctrainError(f"{outer.file}: {error}.") from error
        for row in inner:
            with suite.noting_faults(row, isinstance(row.value, dict) and row.value.get("test_id")):
                suite.add(testcases.read_test_case(shared | _object_of(row), tools, category), row)


def _add_conversations(suite: Suite, file: str, reading: ReadOptions, episodes: bool) -> None:
    rows: dict[str, Row[Conversation]] = {}
    for found in read_rows(file, reading):
        if isinstance(found, Problem):
            advice = " A test case has test_id, input and expected_tool" * (found.code == "unknown_layout")
            suite.problems.append(replace(found, message=f"{found.message}{'.' * bool(advice)}{advice}"))
        else:
            item = found.item if isinstance(found.item, Conversation) else found.item.sides()[0]
            rows[f"{found.file}:{found.number}"] = Row(found.file, found.number, item, line=found.line)
    cases, skipped = episodes_of(rows.values()) if episodes else cases_of(rows.values(), lambda _: True)
    suite.skipped += skipped
    for case in cases:
        with suite.noting_faults(row := rows[case.id.rpartition("#")[0]]):
            suite.add(case, row)
