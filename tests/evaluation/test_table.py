import csv
import io
import json

import pytest

from fctrain.chat.conversation import ToolSpec
from fctrain.errors import FctrainError
from tests.evaluation.test_suite import read
from tests.samples import FEED, call_text, tool_of, write_rows

COUNT = tool_of("count", {"pens": {"type": "array", "items": {"type": "string"}}})
TOOLS = (ToolSpec.of(FEED), ToolSpec.of(COUNT))
CASES = [
    {
        "test_id": "007",
        "input": '喂羊, "快";\n两行',
        "expected_tool": "feed",
        "expected_params": {"pen": "012", "kilos": 1.5, "wet": True},
        "key_params": ["pen", "wet"],
    },
    {"test_id": "b", "input": "Thanks.", "expected_tool": None, "says": ["welcome", "bye, now"]},
    {"test_id": "c", "input": "Count.", "expected_tool": "count", "expected_params": {"pens": ["a", "b"]}},
]
CASES[2] |= {"unordered_params": ["pens"], "tools": ["count"]}
HEADER = ["test_id", "input", "expected_tool", "key_params", "unordered_params", "tools", "says"]
CELLS = [
    ["007", CASES[0]["input"], "feed", "pen, wet", "", "", ""],
    ["b", "Thanks.", "", "", "", "", "welcome\nbye, now"],
    ["c", "Count.", "count", "", '["pens"]', "count", ""],
]
JSON_COLUMN = [["expected_params"], *([json.dumps(c["expected_params"]) if c["expected_tool"] else ""] for c in CASES)]
OWN_COLUMNS = [
    ["expected_params.pen", "expected_params.kilos", "Expected Params.Wet", "expected_params.pens"],
    ["012", "1.5", "TRUE", ""],
    [""] * 4,
    ["", "", "", '["a", "b"]'],
]


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("parameters", [JSON_COLUMN, OWN_COLUMNS], ids=["json", "columns"])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.CSV", ";"), ("a.tsv", "\t"), ("a.csv", "\t")])
def test_a_table_reads_like_the_same_cases_in_json(tmp_path, name, delimiter, parameters):
    expected = read(write_rows(tmp_path / "a.jsonl", CASES), tools=TOOLS).cases
    header, *body = (left + right for left, right in zip([HEADER, *CELLS], parameters, strict=True))
    titled = [" Test ID", "Input", "expectedTool", *header[3:], ""]
    untidy = [["Farm cases"], [], titled, [""] * 9, *([*cells, ""] for cells in body), titled, []]
    for rows, encoding in (([header, *body], "utf-8"), (untidy, "utf-8-sig")):
        (tmp_path / name).write_bytes(table(rows, delimiter).encode(encoding))
        assert read(tmp_path / name, tools=TOOLS).cases == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("question,tool\nHi,feed\n", "has no header of test cases"),
        ("test_id,input,expected_tool,Input\n", "a.csv:1: two columns are named input"),
        ("test_id,input,expected_tool\n\na,Feed them, please,feed\n", "a.csv:3: .*has 4 cell"),
        ('test_id,input,expected_tool\na,"Two\nlines",\nb,Feed them\n', "a.csv:4: .*has 2 cell"),
        ('test_id,input,expected_tool\na,"Feed them,feed\nb,Hi,\n', "a.csv:2: the row cannot be read"),
        ("test_id,input,expected_tool,Expected Parms\na,Hi,feed,{}\n", "write expected_params"),
        ("test_id,input,expected_tool,expected_params\na,Hi,feed,{“pen”: “a”}\n", "quotes must be straight"),
        ("test_id,input,expected_tool,expected_params.pen\na,Hi,feed,1.23457E+17\n", "Format the column as text"),
        ("test_id,input,expected_tool,expected_params.pen\na,Hi,,goats\n", "belongs with the name of a tool"),
        ("id;input;expected_tool;expected_params.pen;expected_params.kilos\na;Hi;feed;a;1,5\n", "must be a number"),
        ("id,input,expected_tool,expected_params.pen,unordered_params\na,Hi,feed,a,pen\n", "which is not a list"),
        ("test_id,input,expected_tool\na,喂羊,\n", "is not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_for_certain_is_refused_with_the_cause(tmp_path, text, words):
    (tmp_path / "a.csv").write_bytes(text.encode("gbk" if "UTF" in words else "utf-8"))
    with pytest.raises(FctrainError, match=words):
        read(tmp_path / "a.csv", tools=TOOLS)


def test_a_folder_gives_its_tables_of_cases_and_no_others(fctrain, tmp_path):
    (folder := tmp_path / "cases").mkdir()
    (folder / "a.csv").write_text("id,input,expected_tool,expected_params.pen\na,Goats.,feed,goats\nb,Hi.,None,\n")
    (folder / "scores.csv").write_bytes("模型,accuracy\nq,0.5\n".encode("gbk"))
    predictions = write_rows(tmp_path / "out.jsonl", [{"id": id, "output": call_text("goats")} for id in "ab"])
    (folder / "b.tsv").write_text("id\tinput\texpected_tool\nc\tHens.\tfeed\n", encoding="utf-16")
    _, out, err = fctrain("eval", str(folder), "--predictions", predictions, "--json")
    assert "b.tsv is skipped" in err and "a.csv is skipped" not in err
    assert [result["failure"] for result in json.loads(out)["models"][0]["results"]] == [None, "false_call"]


def test_a_case_with_too_many_calls_is_refused(tmp_path):
    case = {"test_id": "a", "input": "Feed all.", "expected_calls": [{"tool": "feed", "params": {"pen": "a"}}] * 257}
    with pytest.raises(FctrainError, match="expects 257 calls, and the limit is 256"):
        read(write_rows(tmp_path / "a.jsonl", [case]), tools=TOOLS)
