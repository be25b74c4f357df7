"""Rows in memory give the conversations that the same rows give in a JSON Lines file."""

import copy
import logging
from datetime import datetime
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset, DatasetDict, IterableDataset

from fctrain import FctrainError, Toolbox, tool
from fctrain.data.rows import Problem, read_options, read_rows, write_rows
from fctrain.data.sources import sources_of
from fctrain.data.sources.tools import load_toolbox, load_tools, runs_code
from tests import samples
from tests.samples import FEED, GOATS_OVER_HENS, ONE_CALL, PARALLEL, call, checked, row, says, tool_of, user

ROWS = [ONE_CALL, PARALLEL]


def read(data, **options):
    found = [item for source in sources_of(data) for item in read_rows(source, read_options(**options))]
    return [item if isinstance(item, Problem) else item.item for item in found]


def calling(arguments, definition=FEED):
    turn = says("", tool_calls=[call(arguments, definition["function"]["name"])])
    return row(user("Go."), turn, tools=[definition])


def arguments_of(items):
    return [item.calls()[0].arguments_json for item in items]


@pytest.fixture
def loaded(tmp_path):
    """Gives rows as `load_dataset("json", ...)` does, without that function's request to the Hub."""

    def load(rows):
        return Dataset.from_json(samples.write_rows(tmp_path / "rows.jsonl", rows), cache_dir=str(tmp_path))

    return load


@pytest.fixture(params=["from_list", "from_json"])
def through_arrow(request, loaded):
    return Dataset.from_list if request.param == "from_list" else loaded


@pytest.fixture
def warnings(caplog):
    return lambda: "\n".join(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)


def one_dict_reused():
    reused = {}
    for value in ROWS:
        reused.update(value)
        yield reused


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        one_dict_reused,
        lambda: [ROWS[:1], iter(ROWS[1:])],
        lambda: pd.DataFrame([ONE_CALL, PARALLEL | {"system": "", "score": 0.5}]),
        lambda: Dataset.from_list(ROWS),
        lambda: Dataset.from_list(ROWS).with_format("numpy"),
        lambda: Dataset.from_list(ROWS).to_iterable_dataset(),
        lambda: IterableDataset.from_generator(lambda: iter(ROWS)),
        lambda: DatasetDict(test=Dataset.from_list(ROWS[:1]), train=Dataset.from_list(ROWS)),
    ],
)
def test_every_container_gives_the_same_conversations_and_leaves_the_rows_alone(make):
    before = copy.deepcopy(ROWS)
    assert read(make()) == list(map(checked, ROWS))
    assert before == ROWS


def test_a_single_dict_is_one_row_and_a_path_may_stand_beside_a_list(tmp_path):
    path = samples.write_rows(tmp_path / "rows.jsonl", [PARALLEL])
    assert read(ONE_CALL) == [checked(ONE_CALL)]
    assert read([[ONE_CALL], path]) == list(map(checked, ROWS))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "<rows> has no rows"),
        (None, "must be a path, a list of dicts or a Dataset, not NoneType"),
        (["a.jsonl", ONE_CALL], "mixes rows with paths"),
        (DatasetDict(test=Dataset.from_list(ROWS)), "no split named train; it has test"),
    ],
)
def test_what_is_no_source_is_refused_with_its_cause(data, message):
    with pytest.raises(FctrainError, match=message):
        read(data)


def test_tuples_numpy_values_and_enums_become_json():
    pen = Enum("Pen", {"GOATS": "goats"}, type=str).GOATS
    values = {"pen": pen, "a": (np.int64(1), np.float32(0.1), np.bool_(True)), "b": np.array([1.0, 2.5])}
    assert arguments_of(read([calling(values)])) == ['{"pen": "goats", "a": [1, 0.1, true], "b": [1.0, 2.5]}']


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kilos": float("nan")}, "arguments is not JSON"),
        ({"pen": "\ud83d"}, "arguments holds half of a character"),
        ({1: "goats"}, "arguments has the key 1"),
        ({"pen": datetime(2031, 4, 9)}, "arguments.pen has the type datetime"),
    ],
)
def test_a_row_that_is_not_json_is_named_when_read_and_when_saved(arguments, cause, tmp_path):
    rows = [ONE_CALL, calling(arguments)]
    first, problem = read(rows)
    assert first == checked(ONE_CALL) and problem.place == "<rows>:2" and cause in problem.message
    with pytest.raises(FctrainError, match=f"<rows>:2: .*{cause}"):
        write_rows(sources_of(rows)[0], tmp_path / "rows.jsonl")
    assert not list(tmp_path.iterdir())


def test_saved_rows_keep_their_numbers_and_a_nan_that_is_not_read(tmp_path):
    rows = [ONE_CALL | {"score": float("nan")}, {"text": "no conversation"}, GOATS_OVER_HENS]
    write_rows(sources_of(rows)[0], tmp_path / "rows.jsonl")
    first, problem, last = read(tmp_path / "rows.jsonl")
    assert (first, problem.line, last) == (checked(ONE_CALL), 2, checked(GOATS_OVER_HENS))


def test_keys_that_arrow_filled_in_are_removed_and_written_nulls_stay(through_arrow):
    vent = tool_of("vent", {"gap": {"type": "integer"}})
    shade = tool_of("shade", {"until": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}})
    rows = [calling({"gap": 3}, vent), calling({"until": None}, shade), calling({}, tool_of("stop", {}))]
    assert read(through_arrow(rows)) == list(map(checked, rows))


def test_what_the_schema_settles_needs_no_warning(through_arrow, warnings):
    count, weigh = tool_of("count", {"n": {"type": "integer"}}), tool_of("weigh", {"n": {"type": "number"}})
    book = tool_of("book", {"day": {"type": "string", "format": "date"}})
    rows = [calling({"n": 7}, count), calling({"n": 0.3}, weigh), calling({"day": "2031-04-09"}, book)]
    without_tools = [{"messages": value["messages"], "added": "2031-01-01"} for value in rows]
    found = read(through_arrow(without_tools), tools=[count, weigh, book])
    assert arguments_of(found) == arguments_of(map(checked, rows))
    assert not warnings()


@pytest.mark.parametrize(
    ("values", "restored", "warning"),
    [
        ([7, 7.5], ["7", "7.5"], "cannot tell 1 from 1.0"),
        (["2031-04-09"], ['"2031-04-09"'], "parsed a string as a timestamp"),
        ([7, "dry", [1]], ["7", '"dry"', "[1]"], 'such as "7"'),
        ([0.123456789123, "dry"], ["0.1234567891", '"dry"'], "may have rounded"),
        ([{"a": 1, "b": 2}, {"b": 2, "a": 1}], ['{"a": 1, "b": 2}'] * 2, "one order of keys"),
        ([None, "dry"], [None, '"dry"'], "the key is read as missing"),
    ],
)
def test_what_stays_ambiguous_gets_a_warning_with_the_cure(loaded, warnings, values, restored, warning):
    rows = [{"query": "Log it.", "answers": [{"name": "log", "arguments": {"value": value}}]} for value in values]
    found = read(loaded(rows), tools=[tool_of("log", {"value": {}})])
    assert arguments_of(found) == [f'{{"value": {text}}}' if text else "{}" for text in restored]
    assert "<rows>:1: answers[0].arguments.value: " in warnings()
    assert warning in warnings() and "as JSON strings" in warnings()


def test_a_time_whose_zone_arrow_has_lost_is_an_error(loaded):
    rows = [{"query": "Log it.", "answers": [{"name": "log", "arguments": {"at": "2031-04-09T10:00:00+08:00"}}]}]
    [problem] = read(loaded(rows))
    assert "answers[0].arguments.at cannot be restored" in problem.message


@tool
def feed(pen: str) -> str:
    """Feed a pen."""
    return pen


def test_tools_may_be_schemas_functions_or_a_toolbox():
    expected = load_tools(feed)
    assert [spec.name for spec in expected] == ["feed"]
    for source in ([feed], Toolbox([feed]), [feed.schema], feed.schema):
        assert load_tools(source) == expected
    assert load_toolbox([feed, "fctrain.demo.tools"]).schemas[0] == feed.schema
    with pytest.raises(FctrainError, match="A schema cannot be run"):
        load_toolbox([feed.schema])
    with pytest.raises(FctrainError, match="read is not a tool"):
        load_tools([read])
    assert [runs_code(name) for name in ("a/b.py", "shop.tools", "tools.json")] == [True, True, False]
