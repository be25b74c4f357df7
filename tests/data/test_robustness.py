"""No row, however it is damaged, gives anything but a conversation or a named error."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema_rs import meta

from fctrain.chat.dialects import DIALECTS
from fctrain.chat.wire import row_dict
from fctrain.data.audit.checks import content_errors
from fctrain.data.audit.repair import repaired
from fctrain.data.audit.warnings import warnings_of
from fctrain.data.rows import read_item
from fctrain.data.sources import json_files
from fctrain.errors import RowError
from fctrain.tools.lint import lint
from fctrain.tools.schema import is_plainly_valid
from tests.data.test_other_formats import SAME
from tests.samples import FEED, PARALLEL

JUNK = [None, True, 0, 1.5, "", "x", "{", "[]", "null", "string", [], [1], ["a", "a"], [[]], [{}], {}, {"type": {}}]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(value, data):
    value = copy.deepcopy(value)
    for _ in range(data.draw(st.integers(1, 2))):
        holder, key = (found := list(places(value)))[data.draw(st.integers(0, len(found) - 1))]
        cut = [holder[key][: data.draw(st.integers(0, len(holder[key])))]] * 8 if isinstance(holder[key], str) else []
        holder[key] = copy.deepcopy(data.draw(st.sampled_from(JUNK + cut)))
    return value


@settings(max_examples=1500)
@given(st.sampled_from([PARALLEL, *(value for value, _ in SAME.values())]), st.data())
def test_a_damaged_row_is_read_or_refused(value, data):
    try:
        item = read_item(damaged(value, data))
    except RowError:
        return
    assert read_item(row_dict(item)) == item
    faults = [list(content_errors(item, dialect)) for dialect in DIALECTS.values()]
    conversation = item.sides()[0] if hasattr(item, "sides") else item
    assert faults[0] or repaired(item) == (item, [])
    assert all(isinstance(code, str) for code, _ in warnings_of(conversation))
    assert all(finding.message for finding in lint(conversation.tools))


@settings(max_examples=300)
@given(st.data())
def test_the_fast_schema_check_accepts_nothing_that_the_metaschema_refuses(data):
    more = {"a": {"anyOf": [{"enum": [1], "minimum": 0, "format": "x"}], "items": {}, "additionalProperties": False}}
    schema = damaged(FEED["function"]["parameters"] | {"items": {"properties": more}}, data)
    assert not is_plainly_valid(schema) or meta.is_valid(schema)


@pytest.mark.parametrize("layout", ["{}\n{}\n{}\n{}\n{}", "[{},\n{},{},{}, {}]"], ids=["lines", "array"])
@pytest.mark.parametrize("chunk", [7, 1000])
def test_a_row_past_the_limits_is_refused_and_the_next_is_read(tmp_path, monkeypatch, layout, chunk):
    monkeypatch.setattr(json_files, "CHUNK", chunk)
    monkeypatch.setattr(json_files, "MAX_ROW_BYTES", 30_000)
    tricky, nested = {"a": '\\"]}' * 9}, '{{"a": {}{}}}'.format
    rows = [
        json.dumps(tricky),
        f'{{"a": "{"长" * 11_000}"}}',
        nested("[" * 9000, "]" * 9000),
        nested("[" * 100, "]" * 100),
    ]
    (tmp_path / "rows").write_text(layout.format(*rows, nested("[" * 99, "]" * 99)), encoding="utf-8")
    first, large, deepest, deep, allowed = (value for _, value in json_files.json_rows(tmp_path / "rows"))
    assert (first, large.code, type(allowed)) == (tricky, "too_large", dict)
    assert "nested more than 100" in str(deep) and "nested more than 100" in str(deepest)
