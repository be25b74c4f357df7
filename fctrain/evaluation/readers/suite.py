"""Reads cases from files, folders and rows in memory, and detects if each holds test cases, conversations or BFCL.

A case that no model could pass is reported as a problem in its file, rather than counted against the model.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Conversation
from fctrain.console import log
from fctrain.data.rows import Problem, ReadOptions, Row, column_values, read_rows
from fctrain.data.sources import RawRow, RowSource, read_source
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case, cases_of, episodes_of
from fctrain.evaluation.readers import bfcl, table, testcases
from fctrain.evaluation.readers.tasks import case_of_task
from fctrain.rollout.attempt import AttemptSettings
from fctrain.rollout.reference import load_tasks
from fctrain.rollout.task_sources import generated_source, is_yaml, yaml_rows
from fctrain.tools.schema import schema_error
from fctrain.verify.pairing import MAX_CALLS
from fctrain.verify.rules import CallMatcher, Rules

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (
    *_JSON_SUFFIXES,
    *(f"{suffix}.gz" for suffix in _JSON_SUFFIXES),
    ".yaml",
    ".yml",
    ".parquet",
    *table.SUFFIXES,
)
PROBLEMS_SHOWN = 10
IN_MEMORY_CATEGORY = "cases"  # the default category of test cases that have no file to be named after

_WORKBOOKS = (".xls", ".xlsx", ".ods", ".numbers")


@dataclass
class Suite:
    """Collects an evaluation's cases as its files are read, along with the rows that are invalid or were skipped."""

    rules: Rules | None = None  # None leaves each kind of source its own default
    cases: list[Case] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # the turns of conversations that are not cases, by reason
    has_test_cases: bool = False
    _location_by_id: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def recording_problems(self, row: RawRow | Row[Conversation], case_id: Any = None) -> Iterator[None]:
        """Adds a RowError from the `with` block to `problems` and goes on, so that every bad row is reported."""
        try:
            yield
        except RowError as error:
            message = f"{case_id}: {error}" if isinstance(case_id, str) and case_id.isprintable() else str(error)
            self.problems.append(Problem(row.file, row.number, str(error.code), message, row.line))

    def add(self, case: Case, row: RawRow | Row[Conversation]) -> None:
        if case.id in self._location_by_id:
            raise RowError("repeated_id", f"its id is also that of {self._location_by_id[case.id]}")
        case = replace(case, rules=self.rules or case.rules, category=case.category or str(case.stage))
        _check_passable(case)
        self._location_by_id[case.id] = f"{row.file}:{row.line or row.number}"
        self.cases.append(case)

    def raise_for_problems(self) -> None:
        if not self.problems:
            return
        lines = [f"{len(self.problems)} case(s) cannot be used:"]
        lines += [f"  {problem}" for problem in self.problems[:PROBLEMS_SHOWN]]
        if len(self.problems) > PROBLEMS_SHOWN:
            lines.append(f"  and {len(self.problems) - PROBLEMS_SHOWN} more")
        lines.append("Fix them, or leave them out with --on-error drop.")
        raise FctrainError("\n".join(lines))


def expand_folders(
    sources: Sequence[RowSource], ignored: Collection[Path] = (), *, tasks: bool = False
) -> list[RowSource]:
    """Replaces each folder among the sources by the files of cases in it, at any depth.

    `ignored` names the evaluation's other inputs and its outputs, which may lie in the same folder. With `tasks`, a
    name such as `test` stands for generated tasks, even if there is a folder of that name.
    """
    ignored = {path.expanduser().resolve() for path in ignored}
    expanded: list[RowSource] = []
    for source in sources:
        if (
            not isinstance(source, str)
            or not Path(source).expanduser().is_dir()
            or (tasks and generated_source(source))
        ):
            expanded.append(source)
            continue
        folder = Path(source).expanduser()
        files = [str(path) for path in sorted(folder.rglob("*")) if _may_hold_cases(path, folder, ignored)]
        if not files:
            raise FctrainError(f"{source} holds no file of cases; they end in {', '.join(SUFFIXES)}.")
        expanded += files
    return list({str(source): source for source in expanded}.values())  # a file that is named twice is read once


def read_suite(sources: Sequence[RowSource], reading: ReadOptions, rules: Rules | None, *, episodes: bool) -> Suite:
    """Returns the cases in all the sources, together with the problems of the rows that cannot be used.

    `rules`, if given, replaces each source's default rules. A conversation gives a case for each assistant turn, or
    with `episodes` one for each user request, in which the model must run the tools through to its answer.
    """
    suite = Suite(rules)
    for source in sources:
        path = Path(source).expanduser() if isinstance(source, str) else None
        suffix = path.suffix.lower() if path else ""
        if suffix in _WORKBOOKS:
            raise FctrainError(f"{source} is a spreadsheet. Save the cases as CSV UTF-8.")
        if path and suffix in table.SUFFIXES:
            _add_test_cases(suite, table.table_rows(str(source), reading.tools), reading, path.stem)
            continue
        rows = yaml_rows(str(source)) if is_yaml(source) else read_source(source, reading.split, reading.tools)
        first, rows = _peek_first_object(rows)
        if _is_task(first):
            raise FctrainError(f"{source} holds tasks, which are played in an environment. Add --env FILE.py:Class.")
        if bfcl.is_bfcl(first):
            _add_bfcl(suite, rows, path, reading.columns)
        elif is_yaml(source) or testcases.is_test_case(first) or _list_key(first):
            _add_test_cases(
                suite, rows, reading, Path(path.name.removesuffix(".gz")).stem if path else IN_MEMORY_CATEGORY
            )
        else:
            _add_conversations(suite, source, reading, episodes)
    return suite


def read_task_suite(
    sources: Sequence[RowSource], reading: ReadOptions, rules: Rules | None, settings: AttemptSettings
) -> Suite:
    """Returns a case for each of the sources' tasks, together with the problems of the faulty ones."""
    tasks, problems = load_tasks(sources, settings.environment, where=reading.where, tool_timeout=settings.tool_timeout)
    cases = [replace(case_of_task(task, reading.columns), rules=rules or Rules.STRICT) for task in tasks]
    return Suite(rules, cases, problems)


def _is_task(row: dict[str, Any]) -> bool:
    match row:
        case {"turns": [{"user": _}, *_]}:
            return True
    return False


def _check_passable(case: Case) -> None:
    """Raises if one of the case's tools has an invalid schema, or if its own expected calls would fail."""
    if (count := len(case.expected_calls)) > MAX_CALLS:
        raise RowError("too_large", f"it expects {count} calls, and the limit is {MAX_CALLS}. Split the case")
    tools = case.prompt.tools
    for tool in tools:
        if message := schema_error(tool):
            raise RowError("invalid_schema", message)
    # BFCL's answers are taken as they are, mistakes included, or the score would not be the leaderboard's.
    if not tools or not case.expected_calls or case.expected_calls[0].allowed_json:
        return
    verdict = CallMatcher(case.rules, tools, case.expected_calls).judge(case.expected)
    if verdict.failure:
        raise RowError(verdict.failure, f"the expected call is itself wrong: {verdict.message}")


def _may_hold_cases(path: Path, folder: Path, ignored: set[Path]) -> bool:
    if not path.name.lower().endswith((*SUFFIXES, ".gz")) or not path.is_file():
        return False
    if any(part.startswith(".") or part in (bfcl.ANSWERS, "__MACOSX") for part in path.relative_to(folder).parts):
        return False
    # An ignored folder hides its files, unless it is or contains the folder that the user asked for.
    path_and_parents = {path.resolve(), *path.resolve().parents} - {folder.resolve(), *folder.resolve().parents}
    if ignored & path_and_parents:
        return False
    if not path.name.lower().endswith(SUFFIXES):
        log.warning("%s is skipped. Of compressed files, only JSON is read, as in cases.jsonl.gz.", path)
        return False
    if path.suffix.lower() in table.SUFFIXES and not table.holds_test_cases(path):
        log.warning("%s is skipped. A table of cases is UTF-8, and has columns such as input and expected_tool.", path)
        return False
    return True


def _peek_first_object(rows: Iterator[RawRow]) -> tuple[dict[str, Any], Iterator[RawRow]]:
    """Returns the first row that is a JSON object, or {} if none is, and an iterator that still yields every row."""
    seen = []
    for row in rows:
        seen.append(row)
        if isinstance(row.value, dict):
            return row.value, chain(seen, rows)
    return {}, iter(seen)


def _object_of(row: RawRow) -> dict[str, Any]:
    if isinstance(row.value, RowError):
        raise row.value
    if not isinstance(row.value, dict):
        raise RowError("unknown_layout", "a case must be an object")
    return row.value


def _list_key(value: Any) -> str | None:
    """Returns the key under which an object holds a list of test cases, if it holds one."""
    if not isinstance(value, dict):
        return None
    return next((key for key in testcases.LIST_KEYS if isinstance(value.get(key), list)), None)


def _add_bfcl(suite: Suite, rows: Iterable[RawRow], path: Path | None, columns: Sequence[str]) -> None:
    if path is None:
        raise FctrainError(f"Give BFCL questions as a file, because their answers are read from {bfcl.ANSWERS}/.")
    answers = bfcl.answers_beside(path)
    for row in rows:
        with suite.recording_problems(row):
            case = bfcl.read_bfcl(_object_of(row), answers, path)
            suite.add(replace(case, columns=column_values(row.value, columns)), row)


def _add_test_cases(suite: Suite, rows: Iterable[RawRow], reading: ReadOptions, category: str) -> None:
    """Adds a source's test cases to `suite`. `category` is the default for those that name none.

    A row is one test case, or an object such as `{tools, system, cases: [...]}`, whose other keys apply to all its
    cases.
    """
    if reading.fields or reading.where:
        raise FctrainError("--field and --where are for conversation files. --only picks test cases.")
    suite.has_test_cases = True
    for row in rows:
        shared, entries = {}, [row]
        if key := _list_key(row.value):
            shared = {name: row.value[name] for name in testcases.SHARED_KEYS if name in row.value}
            entries = [RawRow(row.file, number, None, value) for number, value in enumerate(row.value[key], 1)]
        try:
            tools = testcases.offered_tools(shared.pop("tools", None), reading.tools)
        except RowError as error:
            raise FctrainError(f"{row.file}: {error}.") from error
        for entry in entries:
            case_id = entry.value.get("test_id") if isinstance(entry.value, dict) else None
            with suite.recording_problems(entry, case_id):
                fields = shared | _object_of(entry)
                case = testcases.read_test_case(fields, tools, category)
                suite.add(replace(case, columns=column_values(fields, reading.columns)), entry)


def _add_conversations(suite: Suite, source: RowSource, reading: ReadOptions, episodes: bool) -> None:
    """Adds the cases in a source of conversations. A preference pair is read as its chosen conversation."""
    rows: dict[str, Row[Conversation]] = {}
    for row in read_rows(source, reading):
        if not isinstance(row, Problem):
            conversation = row.item if isinstance(row.item, Conversation) else row.item.sides()[0]
            rows[f"{row.file}:{row.number}"] = Row(
                row.file, row.number, conversation, line=row.line, columns=row.columns
            )
        elif row.code == "unknown_layout":
            hint = "A test case has test_id, input and expected_tool"
            suite.problems.append(replace(row, message=f"{row.message}. {hint}"))
        else:
            suite.problems.append(row)
    cases, skipped = episodes_of(rows.values()) if episodes else cases_of(rows.values(), fits=lambda prompt: True)
    suite.skipped += skipped
    for case in cases:
        origin = rows[case.id.rpartition("#")[0]]
        with suite.recording_problems(origin):
            suite.add(case, origin)
