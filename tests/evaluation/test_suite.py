import gzip
import json

import pytest
import yaml

from fctrain.chat.conversation import ToolSpec
from fctrain.data.rows import ReadOptions
from fctrain.errors import FctrainError
from fctrain.evaluation.readers.suite import expand_folders, read_suite
from tests.samples import FEED, PARALLEL, TWO_REQUESTS, case_of, write_rows

CASES = [case_of("喂羊"), case_of("hello", None)]


def read(*paths, episodes=False, tools=()):
    suite = read_suite(expand_folders(list(map(str, paths)), []), ReadOptions(tools=tools), None, episodes=episodes)
    suite.raise_for_problems()
    return suite


def test_every_way_to_save_test_cases_reads_the_same(tmp_path):
    shared = {"tools": [FEED], "test_cases": [{k: v for k, v in case.items() if k != "tools"} for case in CASES]}
    expected = read(write_rows(tmp_path / "a.jsonl", CASES)).cases
    assert [(c.id, c.category, c.rules, c.kind) for c in expected] == [
        ("喂羊", "a", "lenient", "call"),
        ("hello", "a", "lenient", "decline"),
    ]
    for value in (CASES, shared):
        for name, text in (("a.json", json.dumps(value, indent=1)), ("a.YML", yaml.safe_dump(value, sort_keys=False))):
            (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
            assert read(tmp_path / name).cases == expected


def test_yaml_keeps_values_as_written_and_loses_no_case(tmp_path):
    entry = "test_id: 007\n  input: no\n  expected_tool: f\n  expected_params: {day: 2031-04-09, at: 12:30}\n"
    (path := tmp_path / "a.yaml").write_text(f"- {entry}")
    [case] = read(path).cases
    assert (case.id, case.prompt.requests(), str(case.expected.calls[0])) == (
        "007",
        ["no"],
        'f(day="2031-04-09", at="12:30")',
    )
    path.write_text(f"- {entry}  {entry}")
    with pytest.raises(FctrainError, match="'test_id' appears twice"):
        read(path)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (case_of("a"), "its id is also that of"),
        (case_of("b", input=" "), "input is blank"),
        ({"test_id": "b", "input": "Hi"}, "expected_tool is missing; write null"),
        (case_of("b", expected_param={}), "expected_param is not read; write expected_params"),
        (case_of("b", expected_tool="water"), "itself wrong: there is no tool named water"),
        (case_of("b", expected_tool="None"), "write null, without quotes"),
        (case_of("b", expected_tool=["feed", "feed"]), "several calls go in expected_calls"),
        (case_of("b", expected_params={"kilos": 1}), "pen is required"),
        (case_of("b", expected_tool=None), "expected_params belongs with"),
        (case_of("b", key_params=["pens"]), "key_params names 'pens'"),
        (case_of("b", tools=["water"]), "which --tools does not define"),
        (case_of("b", None, expected_steps=[{"tool": "feed", "after": 1}]), "numbers of earlier expected_steps"),
        (case_of("b", None, expected_calls=[{"tool": "feed", "args": {}}]), "args is not read"),
        ([], "must be an object"),
    ],
)
def test_an_invalid_case_is_named_with_its_row(tmp_path, case, message):
    with pytest.raises(FctrainError, match=f"a.jsonl:2: .*{message}"):
        read(write_rows(tmp_path / "a.jsonl", [case_of("a"), case]))


def test_a_spreadsheet_is_refused_with_advice():
    with pytest.raises(FctrainError, match="is a spreadsheet"):
        read("cases.XLSX")


def test_a_case_may_pick_among_the_given_tools(tmp_path):
    tools = (ToolSpec.of({"function": {"name": "other"}}), ToolSpec.of(FEED))
    cases = read(
        write_rows(tmp_path / "a.jsonl", [case_of("a", tools=["feed"]), case_of("b", tools=None)]), tools=tools
    )
    assert [case.prompt.tools for case in cases.cases] == [tools[1:], tools]


def test_a_folder_is_read_without_the_commands_other_files(tmp_path):
    for name in ("a.jsonl", "deep/b.json", "tools.json", ".git/c.json", "out/answers/d.jsonl", "README.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = expand_folders([str(tmp_path)], [tmp_path / "tools.json", tmp_path / "out" / "answers"])
    assert found == [str(tmp_path / "a.jsonl"), str(tmp_path / "deep" / "b.json")]


def test_a_folder_gives_its_gzipped_cases(fctrain, tmp_path):
    (folder := tmp_path / "cases").mkdir()
    (folder / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, CASES)).encode()))
    (folder / "b.tar.gz").touch()
    [found] = expand_folders([str(folder)])
    assert [case.category for case in read(found).cases] == ["a", "a"]
    assert "b.tar.gz is skipped" in fctrain("eval", str(folder), "--predictions", found)[2]


def test_a_conversation_gives_turns_or_episodes(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [TWO_REQUESTS, PARALLEL])
    turns, episodes = read(file), read(file, episodes=True)
    assert [case.id.removeprefix(file) for case in turns.cases] == [":1#2", ":1#4", ":1#6", ":2#2", ":2#5"]
    assert {case.rules for case in turns.cases} == {"strict"} and not turns.has_test_cases
    assert [(case.scope, len(case.expected_calls)) for case in episodes.cases] == [("episode", n) for n in (1, 1, 2)]


def test_bfcl_files_need_their_answers_and_a_python_category(tmp_path):
    question = {"question": [[{"role": "user", "content": "Hi"}]], "function": [FEED["function"]]}
    rows = [question | {"id": name} for name in ("live_simple_1-2-3", "live_irrelevance_0-0-0", "live_relevance_0-0-0")]
    file = write_rows(tmp_path / "BFCL.json", rows)
    with pytest.raises(FctrainError, match="possible_answer"):
        read(file)
    (tmp_path / "possible_answer").mkdir()
    answer = {"id": rows[0]["id"], "ground_truth": [{"feed": {"pen": ["a", "b"], "wet": ["", True]}}]}
    write_rows(tmp_path / "possible_answer" / "BFCL.json", [answer])
    cases = read(tmp_path).cases
    assert [(c.category, c.kind) for c in cases] == [
        ("live_simple", "call"),
        ("live_irrelevance", "decline"),
        ("live_relevance", "call"),
    ]
    assert str(cases[0].expected.calls[0]) == 'feed(pen="a")'
    with pytest.raises(FctrainError, match="simple_java"):
        read(write_rows(tmp_path / "java.json", [question | {"id": "simple_java_0"}]))


def test_every_public_bfcl_question_is_read(public_data):
    assert len(read(public_data / "bfcl").cases) == 1040
