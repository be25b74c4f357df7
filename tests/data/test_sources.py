import json

import pyarrow
import pytest
from pyarrow import parquet

from fctrain.data.rows import ReadOptions, read_rows
from fctrain.data.sources.tools import load_tools
from fctrain.errors import FctrainError
from tests.samples import FEED, ONE_CALL, PARALLEL, call, checked, row, says, tool_of, user, write_rows

ROWS = [ONE_CALL, PARALLEL, row(user("一行\u2028两行"), says("好"))]
LINES = [json.dumps(value, ensure_ascii=False) for value in ROWS]


def items(source, **options):
    return [found.item for found in read_rows(str(source), ReadOptions(**options))]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\n\n" + "\n  \n".join(LINES) + "\n\n",
        "\n".join(f"\ufeff{line}" for line in LINES),
        "\n".join(line.replace(": ", ":\n", 1) for line in LINES),
        json.dumps(ROWS),
        "\ufeff\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n") + "\n",
        "\n".join(json.dumps(value, indent=2) for value in ROWS),
    ],
)
def test_the_way_a_file_is_saved_does_not_matter(tmp_path, text):
    (tmp_path / "rows.txt").write_bytes(text.encode())
    assert items(tmp_path / "rows.txt") == list(map(checked, ROWS))


@pytest.mark.parametrize("values", [[7, 7.5, "2031-04-09", [1, "dry"]], [7, 7.5], ["2031-04-09"]])
def test_values_keep_their_types_and_rows_their_own_keys(tmp_path, values):
    def logs(key, value):
        return row(user("Log it."), says("", tool_calls=[call({key: value}, "log")]), tools=[tool_of("log", {key: {}})])

    path = write_rows(tmp_path / "rows.jsonl", [logs(f"k{n}", value) for n, value in enumerate(values)])
    read = [conversation.messages[1].calls[0].arguments_json for conversation in items(path)]
    assert read == [json.dumps({f"k{n}": value}) for n, value in enumerate(values)]


def test_a_bad_line_is_named_and_the_rest_are_read(tmp_path):
    (tmp_path / "rows.jsonl").write_text(f'{LINES[0]}\n\n{{"messages": \n{{"a": 1, "a": 2}}\n{LINES[1]}\n')
    first, cut, repeated, last = read_rows(str(tmp_path / "rows.jsonl"))
    assert (first.number, cut.row, cut.line, repeated.row, last.number, last.line) == (1, 2, 3, 3, 4, 5)
    assert "rows.jsonl:3: not valid JSON" in str(cut) and "'a' appears twice" in str(repeated)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES[2].encode("gb18030"), "not UTF-8"),
        (LINES[0].encode("utf-16"), "not UTF-8"),
        (b" \n", "no rows"),
        (b"[]", "no rows"),
        (b'[\n{"a": 1},\n{"b"', "row 2 is broken"),
        (b'[{"a": 1}', "cut short after row 1"),
        (b"[1]\n[2]", "more text after its array"),
        (LINES[0].encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_an_unreadable_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "rows.json").write_bytes(content)
    with pytest.raises(FctrainError, match=message):
        list(read_rows(str(tmp_path / "rows.json")))


def test_a_data_set_is_read_by_split(tmp_path):
    write_rows(tmp_path / "train.jsonl", ROWS)
    write_rows(tmp_path / "test.jsonl", ROWS[:1])
    assert items(tmp_path) == list(map(checked, ROWS))
    assert items(tmp_path, split="test") == [checked(ONE_CALL)]
    with pytest.raises(FctrainError, match="no split named dev"):
        items(tmp_path, split="dev")


def test_parquet_is_read_unless_arrow_has_changed_its_json(tmp_path):
    as_text = row(user("Feed the goats."), says("", tool_calls=[call('{"pen": "goats"}')])) | {
        "tools": json.dumps([FEED])
    }
    parquet.write_table(pyarrow.Table.from_pylist([as_text]), tmp_path / "text.parquet")
    parquet.write_table(pyarrow.Table.from_pylist([ONE_CALL]), tmp_path / "struct.parquet")
    assert items(tmp_path / "text.parquet") == [checked(ONE_CALL)]
    with pytest.raises(FctrainError, match="`arguments` as a struct"):
        items(tmp_path / "struct.parquet")


def test_tools_come_from_json_yaml_or_python(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([FEED]))
    (tmp_path / "t.yaml").write_text("tools:\n  - name: feed\n")
    (tmp_path / "t.py").write_text('from fctrain import tool\n@tool\ndef feed(pen: str):\n    "Feed."\n')
    assert [[tool.name for tool in load_tools(str(path))] for path in tmp_path.glob("t.*")] == [["feed"]] * 3
    assert len(load_tools("fctrain.tools.demo")) == 6
    path = write_rows(tmp_path / "rows.jsonl", [{"messages": ONE_CALL["messages"]}])
    assert items(path, tools=load_tools(str(tmp_path / "t.json"))) == [checked(ONE_CALL)]


def test_yaml_tools_keep_words_that_yaml_would_turn_into_other_things(tmp_path):
    (tmp_path / "t.yml").write_text(
        "- {name: f, parameters: {properties: {on: {enum: [no, 007, 12:30, 2031-04-09, 1, true]}}}}"
    )
    [tool] = load_tools(str(tmp_path / "t.yml"))
    assert tool.parameters["properties"] == {"on": {"enum": ["no", "007", "12:30", "2031-04-09", 1, True]}}
