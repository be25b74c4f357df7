"""`data check`, and the flags of `data convert` that repair and filter rows."""

import json

import pytest

from tests.samples import END, ONE_CALL, PARALLEL, call, feeds, json_lines, result, row, says, tool_of, user, write_rows

DECLINE = row(user("Sing."), says("I cannot."))


def calling(*arguments, request="Feed the goats 2 kilos.", **extra):
    return row(user(request), says("", tool_calls=[call(each) for each in arguments]), **extra)


@pytest.fixture
def check(fctrain, tmp_path):
    def run(*files, flags=()):
        paths = [write_rows(tmp_path / f"{number}.jsonl", rows) for number, rows in enumerate(files)]
        code, out, _ = fctrain("data", "check", *paths, "--json", *flags)
        report = json.loads(out)
        return code, report, [(p["row"], p["severity"], p["code"]) for p in report["problems"]]

    return run


def test_valid_rows_are_counted_and_have_no_problem(check):
    code, report, found = check([ONE_CALL, DECLINE, calling({"pen": "Goats", "kilos": 2.0, "wet": True})])
    assert (code, found, report["rows"], report["usable"], report["tools"]) == (0, [], 3, 3, {"feed": 2})
    assert report["stages"] == {"single_turn": 3, "multi_turn": 0, "multi_step": 0}
    assert report["turns"] == {"call": 2, "decline": 1, "other": 0}


def test_every_problem_names_its_row_and_cause(check):
    rows = [
        calling({"pen": 1}, {"kilos": 2}),
        ONE_CALL | {"tools": [tool_of("other", {})]},
        row(user("a"), says("b"), result("c")),
        row(user(f"a{END}"), says("b")),
        PARALLEL,
        calling({"pen": "llamas", "kilos": 20}),
        ONE_CALL,
        ONE_CALL,
    ]
    code, report, found = check(rows)
    assert (code, report["usable"]) == (1, 4)
    assert found == [
        (1, "error", "invalid_arguments"),
        (1, "error", "invalid_arguments"),
        (2, "error", "unknown_tool"),
        (3, "error", "result_without_call"),
        (4, "error", "control_token"),
        (5, "warning", "result_not_json"),
        (6, "warning", "ungrounded_argument"),
        (8, "warning", "duplicate"),
        (8, "warning", "no_declines"),
    ]
    assert 'feed.pen="llamas", feed.kilos="20"' in report["problems"][6]["message"]
    assert report["problems"][7]["message"].endswith("0.jsonl:7")


@pytest.mark.parametrize(
    ("request_", "arguments"),
    [
        ("2.50 for pen 50万", {"pen": "500000", "kilos": 2.5}),
        ("给山羊喂两公斤", {"pen": "山羊", "kilos": 2}),
        ("1,200kg for pen A-7, May 4 2031", {"pen": "2031-05-04", "kilos": 1200}),
    ],
)
def test_an_argument_that_the_user_spelled_differently_counts_as_mentioned(check, request_, arguments):
    assert check([calling(arguments, request=request_), DECLINE])[2] == []


@pytest.mark.parametrize(
    "text", ['<functioncall> {"name"', '{"name": "feed", "arguments": {}}', 'Sure.\n[feed(pen="a")]']
)
def test_a_call_that_is_only_text_gets_a_warning(check, text):
    assert check([row(user("Feed a."), says(text))])[2] == [(1, "warning", "call_as_text")]


def test_a_request_that_is_in_two_files_is_an_overlap(check):
    code, report, found = check([DECLINE, ONE_CALL], [row(user("feed the  goats."), says("No."))])
    assert (code, found) == (1, [(1, "error", "overlap")])
    assert report["problems"][0]["file"].endswith("1.jsonl") and "0.jsonl:2" in report["problems"][0]["message"]


def test_a_model_adds_token_counts_and_the_window(check, tiny_folder):
    long = row(user("Sing. " * 400), says("No."))
    tokens = check([DECLINE, long], flags=["--model", tiny_folder])[1]["tokens"]
    assert tokens["max"] > 800 and 0 < tokens["trained_share"] < 0.05
    assert check([DECLINE, long], flags=["--model", tiny_folder, "--max-length", 800])[2] == [(2, "error", "too_long")]


def test_the_text_report_lists_problems_and_then_counts(fctrain, tmp_path):
    code, out, _ = fctrain("data", "check", write_rows(tmp_path / "a.jsonl", [calling({}), *[DECLINE] * 20]))
    assert code == 1 and "a.jsonl:1: error: feed() — pen is required [invalid_arguments]" in out
    assert out.count("[duplicate]") == 10 and "19 duplicate" in out and "21, of which 20 are usable" in out


def test_repair_makes_only_certain_repairs_and_lists_them(fctrain, tmp_path):
    types = {"n": {"type": "integer"}, "s": {"type": "string"}, "b": {"anyOf": [{"type": "boolean"}, {"type": "null"}]}}
    types |= {
        "l": {"type": "array", "items": {"type": "number"}},
        "e": {"enum": ["hay"]},
        "u": {"type": ["string", "integer"]},
    }
    certain = {"n": "2", "s": 7, "b": "True", "l": '["1.5"]', "e": "Hay", "u": "3"}
    doubtful = [
        {"n": "007"},
        {"n": "2.5"},
        {"n": "two"},
        {"n": True},
        {"s": 1.10},
        {"b": "yes"},
        {"b": "1"},
        {"l": "1"},
    ]
    rows = [calling(arguments, tools=[tool_of("feed", types)]) for arguments in (certain, *doubtful)]
    _, out, err = fctrain("data", "convert", write_rows(tmp_path / "a.jsonl", rows), "--repair")
    mended, *others = (line["messages"][1]["tool_calls"][0]["function"]["arguments"] for line in json_lines(out))
    assert (mended, others) == ({"n": 2, "s": "7", "b": True, "l": [1.5], "e": "hay", "u": "3"}, doubtful)
    assert err.count("repaired:") == 5 and 'a.jsonl:1: repaired: feed.n was "2", and is now 2' in err


def test_a_mapping_and_a_filter_read_a_custom_format(fctrain, tmp_path):
    rows = [
        {"log": {"traj": [user(f"{n}"), feeds("goats")]}, "reward": n / 1, "tools": ONE_CALL["tools"]} for n in (0, 1)
    ]
    convert = ["data", "convert", write_rows(tmp_path / "a.jsonl", rows)]
    assert "--field messages=KEY" in fctrain(*convert)[2]
    code, out, err = fctrain(*convert, "--field", "messages=log.traj", "--where", "reward=1")
    assert (code, [line["messages"][0]["content"] for line in json_lines(out)]) == (0, ["1"]) and "1 of 2 rows" in err
    assert fctrain(*convert, "--where", "reward=2")[0] == 2
    assert "score is missing" in fctrain(*convert, "--where", "score=1")[2]


@pytest.mark.parametrize(
    ("words", "rows", "refused"),
    [
        ("glaive/glaive_toolcall_en_demo.json", 300, 0),
        ("glaive/glaive_toolcall_zh_demo.json", 300, 2),
        ("glaive/raw_chat_data.jsonl", 5, 0),
        ("openai/stock-train-hallucination.jsonl", 96, 0),
        (
            "tau-bench/gpt-4o-airline.json --field messages=traj --where reward=1 --tools tau-bench/airline_tools.json",
            84,
            0,
        ),
        ("seal-tools/dev.jsonl --tools seal-tools/tool.jsonl", 700, 28),
        ("xlam-layout/toolalpaca.json", 114, 0),
        ("ms-swift/agent_en.jsonl", 2, 1),
        ("ms-swift/preference_en.jsonl", 1, 0),
    ],
)
def test_public_files_convert_and_converting_twice_changes_nothing(
    fctrain, public_data, tmp_path, monkeypatch, words, rows, refused
):
    monkeypatch.chdir(public_data)
    code, out, _ = fctrain("data", "convert", *words.split())
    assert (code, len(json_lines(out))) == (bool(refused), rows - refused)
    (tmp_path / "once.jsonl").write_text(out, encoding="utf-8")
    assert fctrain("data", "convert", tmp_path / "once.jsonl")[:2] == (0, out)


@pytest.mark.parametrize(("language", "calls"), [("en", 1), ("zh", 8)])
def test_the_glaive_calls_that_break_their_schema_are_all_found(fctrain, public_data, language, calls):
    out = fctrain("data", "check", public_data / f"glaive/glaive_toolcall_{language}_demo.json", "--json")[1]
    faults = [p["message"] for p in json.loads(out)["problems"] if p["code"] == "invalid_arguments"]
    # Three more in the Chinese file break `format: date`, which a validator checks only when it is asked to.
    assert sum("must be a date" not in fault for fault in faults) == calls


def test_a_row_that_asks_a_benchmarks_question_is_an_error_whatever_its_tools(check, tmp_path):
    questions = [
        {"id": "multi_turn_0", "question": [[user("Sing.")], [user("feed the  GOATS 2 kilos, now.")]]},
        {"test_id": "t", "input": "今天下午记得喂山羊", "expected_tool": None},
    ]
    rows = [DECLINE, *(row(user(text), says("No.")) for text in ("Feed the goats 2 kilos, now.", "今天下午记得喂山羊"))]
    code, report, found = check(rows, flags=["--against", write_rows(tmp_path / "bench.json", questions)])
    assert (code, found) == (1, [(2, "error", "overlap"), (3, "error", "overlap")])
    assert report["problems"][1]["message"].endswith("bench.json:2 asks the same")


@pytest.mark.parametrize("message", [{"role": "caller", "content": "Sing me a song of the goats."}, {"role": "user"}])
def test_a_benchmark_question_that_cannot_be_read_is_not_passed_over(fctrain, tmp_path, message):
    questions = write_rows(tmp_path / "bench.json", [{"id": "a", "question": [[message]]}])
    code, _, err = fctrain("data", "check", write_rows(tmp_path / "rows.jsonl", [DECLINE]), "--against", questions)
    assert code == 2
    assert "bench.json:1: no question can be read" in err


@pytest.mark.parametrize("role", ["developer", "function", "tool", "User"])
def test_a_benchmark_question_may_have_any_role_that_a_row_may(check, tmp_path, role):
    request = "Sing me a song of the goats."
    messages = [{"role": role, "name": "feed", "content": "Be brief."}, user(request)]
    questions = write_rows(tmp_path / "bench.json", [{"id": "a", "question": [messages]}])
    code, _, found = check([DECLINE, row(user(request), says("No."))], flags=["--against", questions])
    assert (code, found) == (1, [(2, "error", "overlap")])
