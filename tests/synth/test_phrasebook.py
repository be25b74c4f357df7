"""`fctrain data synth` with a phrasebook."""

import hashlib
import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from fctrain.chat.conversation import Assistant, ToolResult
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.slots import Slots
from tests.samples import FEED, checked, json_lines, write_rows

EXAMPLES = Path(__file__).parents[2] / "examples"
DESK = ["--tools", "fctrain.demo.desk_tools"]
FEEDING = {"say": "Feed the {pen} {n} kilos.", "call": {"feed": {"pen": "{pen}", "kilos": "{n}"}}, "reply": "Fed."}
BOOK = {"values": {"pen": ["goats", 7], "n": {"low": 1, "high": 10**9}}, "requests": {"feeding": FEEDING}}


@pytest.fixture
def synth(fctrain, tmp_path):
    def run(*flags, book=None, tools=(FEED,)):
        if book:
            (tmp_path / "book.yaml").write_text(yaml.safe_dump(book))
            flags += ("--phrasebook", tmp_path / "book.yaml")
        flags += () if "--tools" in flags else ("--tools", write_rows(tmp_path / "tools.json", [list(tools)]))
        (out := tmp_path / "out.jsonl").unlink(missing_ok=True)
        code, report, err = fctrain("data", "synth", "--out", out, "--json", "--rows", 40, *flags)
        rows = list(map(checked, json_lines(out.read_text(encoding="utf-8")))) if out.exists() else []
        return code, json.loads(report or "null"), rows, err

    return run


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("flags", [(), ("--run-tools", "--thoughts")])
def test_the_examples_make_every_kind_and_pass_the_audit(synth, fctrain, tmp_path, language, flags):
    command = (*DESK, "--phrasebook", EXAMPLES / f"desk_{language}.yaml", "--rows", 120, *flags)
    code, report, rows, _ = synth(*command)
    assert (code, len(rows), set(report["kinds"])) == (0, 120, set(ConversationKind)) and set(report["dropped"]) <= {
        "duplicate"
    }
    assert {bool(turn.content) for row in rows for _, turn in row.trained_turns() if turn.calls} == {bool(flags)}
    audit = json.loads(fctrain("data", "check", tmp_path / "out.jsonl", "--json")[1])
    assert all(audit["stages"].values())
    assert [problem["code"] for problem in audit["problems"]] == ["personal_data"]  # the examples' mail addresses
    assert synth(*command)[2] == rows != synth(*command, "--seed", 1)[2]


def test_a_computed_reply_holds_the_right_number(synth):
    for row in synth(*DESK, "--phrasebook", EXAMPLES / "desk_en.yaml", "--kinds", "compute")[2]:
        assert row.messages[-1].content.endswith(f" {json.loads(row.messages[-2].content)['days_left'] * 24} hours.")


def test_values_take_the_schemas_types_and_no_result_is_invented(synth):
    _, _, rows, _ = synth("--kinds", "call", book=BOOK)
    assert {(call.arguments["pen"], type(call.arguments["kilos"])) for row in rows for call in row.calls()} == {
        ("goats", int),
        ("7", int),
    }
    assert {len(row.messages) for row in rows} == {2}


def test_recovery_rows_retry_correct_the_call_switch_tools_or_apologise(synth):
    by_hand = {"say": "Feed the {pen} by hand.", "call": {"hand": {"pen": "{pen}"}}, "reply": "Done by hand."}
    book = BOOK | {"results": {"feed": {}, "hand": {}}, "requests": {"a": FEEDING | {"fallback": "b"}, "b": by_hand}}
    ways = set()
    for row in synth("--kinds", "recovery", book=book, tools=(FEED, FEED["function"] | {"name": "hand"}))[2]:
        _, first, error, second, *_ = row.messages
        then = "words" if not second.calls else "again" if second.calls[0].name == first.calls[0].name else "other"
        ways.add((json.loads(error.content)["error"]["type"], first.trained, then))
        assert isinstance(row.messages[-1], Assistant) and not row.messages[-1].calls
    assert ways == {
        ("timeout", True, "again"),
        ("invalid_arguments", False, "again"),
        ("tool_error", True, "other"),
        ("tool_error", True, "words"),
    }


def test_python_tools_run_only_when_asked(synth, tmp_path):
    body = f"    open({str(tmp_path / 'ran')!r}, 'w').close()\n    return 'really fed'\n"
    (tmp_path / "t.py").write_text(f"from fctrain import tool\n@tool\ndef feed(pen: str, kilos: int):\n{body}")
    assert synth("--tools", tmp_path / "t.py", book=BOOK)[0] == 0 and not (tmp_path / "ran").exists()
    rows = synth("--tools", tmp_path / "t.py", "--run-tools", "--kinds", "call", book=BOOK)[2]
    assert rows[0].messages[2] == ToolResult('"really fed"') and (tmp_path / "ran").exists()


def test_rows_that_fail_the_verdict_are_dropped_and_counted(synth):
    book = BOOK | {"values": {"pen": ["goats"], "n": [1, "lots"]}}
    code, report, rows, err = synth("--kinds", "call", book=book)
    assert (code, len(rows), set(report["dropped"])) == (0, 1, {"invalid_arguments", "duplicate"})
    assert report["attempts"] == 200 and "kilos must be a number" in err and "only 1 different rows" in err


def test_a_phrasing_that_lacks_a_slot_of_its_call_is_dropped(synth):
    _, report, rows, err = synth("--kinds", "call", book=BOOK | {"requests": {"a": FEEDING | {"say": "Feed {pen}."}}})
    assert (rows, set(report["dropped"])) == ([], {"ungrounded_argument"}) and "uses {n}" in err


def test_a_dialect_without_parallel_calls_gets_no_such_rows(synth):
    assert (
        "parallel" in synth(book=BOOK)[1]["kinds"]
        and "parallel" not in synth("--dialect", "llama3", book=BOOK)[1]["kinds"]
    )


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"say": "{who}"}, (), "there is no value 'who'"),
        ({"say": [{"pen": None}]}, (), "in quotes"),
        ({"call": {"starve": {}}}, (), "no tool named starve"),
        ({"after": "other"}, (), "no request named other"),
        ({"after": "feeding"}, (), "comes after itself"),
        ({"replies": "a"}, (), "requests.feeding.replies"),
        ({}, ("--split", "test"), "needs 7 entries"),
        ({}, ("--kinds", "decline"), "no request that makes"),
        ({}, ("--run-tools",), "only schemas"),
    ],
)
def test_a_mistake_in_the_phrasebook_gets_a_clear_message(synth, change, flags, message):
    code, _, rows, err = synth(*flags, book=BOOK | {"requests": {"feeding": FEEDING | change}})
    assert (code, rows) == (2, []) and message in err


def test_a_starter_is_written_once_and_must_be_filled_in(fctrain, tmp_path):
    command = ["data", "synth", *DESK, "--out", book := tmp_path / "book.yaml"]
    assert "--starter" in fctrain(*command)[2]
    assert fctrain(*command, "--starter")[0] == 0 and "--overwrite" in fctrain(*command, "--starter")[2]
    assert "requests.search_news.say" in fctrain(*command[:-1], tmp_path / "out", "--phrasebook", book)[2]


def test_a_list_of_values_too_short_to_split_is_used_whole():
    book = SimpleNamespace(values={"size": ["S", "M", "L"], "day": list(range(7))})
    drawn = [Slots(book, "test", random.Random(seed)) for seed in range(20)]
    assert ({slots["size"] for slots in drawn}, {slots["day"] for slots in drawn}) == ({"S", "M", "L"}, {6})


@pytest.mark.parametrize(
    ("language", "digest"),
    [
        ("en", "903948f2959b4b75d508fc57d88a48686b6bd4b796240069b10d5f1881551e8d"),
        ("zh", "32fcd53fe020e519a821525ad88655356617ec70e460231d84d37d171c448bf0"),
    ],
)
def test_a_seed_gives_the_file_that_release_6d3b1a7_wrote(synth, tmp_path, language, digest):
    synth(*DESK, "--phrasebook", EXAMPLES / f"desk_{language}.yaml", "--rows", 60, "--seed", 3)
    assert hashlib.sha256((tmp_path / "out.jsonl").read_bytes()).hexdigest() == digest


def test_unrelated_scenarios_are_joined_with_values_of_their_own(synth):
    asking = {"say": "Feed them.", "reply": "Which pen?"}
    book = BOOK | {"unrelated": 1, "results": {"feed": {}}, "requests": {"feeding": FEEDING, "asking": asking}}
    code, _, rows, _ = synth("--kinds", "call", "ask_back", book=book)
    requests = [[row.messages[exchange.start].content for exchange in row.exchanges()] for row in rows]
    assert code == 0 and {2, 3} <= set(map(len, requests)) <= {1, 2, 3}
    assert all(len(set(asked)) == len(asked) and "Feed them." not in asked[1:] for asked in requests)


def test_a_near_twin_begins_with_a_phrasing_of_the_request_that_it_extends(synth):
    twice = {"extends": "feeding", "say": "Do it twice.", "steps": [FEEDING["call"]] * 2, "reply": "Fed twice."}
    book = BOOK | {"results": {"feed": {}}, "requests": {"feeding": FEEDING, "twice": twice}}
    _, _, rows, _ = synth("--kinds", "dependent", book=book)
    first = rows[0].calls()[0].arguments
    assert rows[0].messages[0].content == f"Feed the {first['pen']} {first['kilos']} kilos. Do it twice."
