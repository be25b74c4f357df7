"""`data synth` with a scripted teacher."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

from fctrain import FctrainError, synthesize
from fctrain.synth.kinds import ConversationKind
from tests.samples import FEED, ONE_CALL, checked, json_lines, write_rows
from tests.servers import completion, serving

# What the teacher writes when its prompt contains the key.
REQUESTS = {
    "Now the user answers": "Pen {n}.",
    "something more": "And pen {n}.",
    "two independent": "Feed pen {n} and pen {n}1.",
    "two steps": "Feed pen {n} and its neighbour.",
    "arithmetic": "Feed pen {n} and double what is left.",
    "forgets": "Feed them, said farmer {n}.",
    "none of these": "Sing song {n} for me.",
    "exactly one": "Feed pen {n} now.",
    "Make up": '```json\n{{"left": 21, "neighbour": "north"}}\n```',
    "reason": "They are hungry.",
}


def competent(body):
    """Answers a request as a teacher that follows every instruction would."""
    messages = body["messages"]
    if "tools" not in body:
        return completion(
            next(text for cue, text in REQUESTS.items() if cue in messages[0]["content"]).format(n=body["seed"])
        )
    request, last = [m["content"] for m in messages if m["role"] == "user"][-1], messages[-1]["content"]
    pens = re.findall(r"[Pp]en (\d+)", request)
    if messages[-1]["role"] == "tool" and '"retryable": true' not in last:
        pens = ["north"] if "neighbour" in request and len(messages) == 4 else []
    if pens:
        return completion("Let me see.", *(("feed", json.dumps({"pen": pen})) for pen in pens))
    return completion(
        "Which pen?" if "farmer" in last else "That makes 42." if "double" in request else "Sorry, that is all."
    )


@pytest.fixture
def synth(fctrain, tmp_path):
    def run(teacher, *flags):
        tools, out = write_rows(tmp_path / "tools.json", [FEED]), tmp_path / "out.jsonl"
        with serving(teacher) as (url, seen):
            command = ["data", "synth", "--tools", tools, "--out", out, "--teacher", "openai:t", "--base-url", url]
            code, report, err = fctrain(*command, "--json", *flags)
        rows = list(map(checked, json_lines(out.read_text()))) if out.exists() else []
        return code, json.loads(report or "null"), rows, err, seen

    return run


def test_a_competent_teacher_makes_every_kind(synth):
    code, report, rows, err, _ = synth(competent, "--rows", 22, "--system", "You run a farm.", "--thoughts")
    assert (code, report["dropped"], len(rows), set(report["kinds"])) == (0, {}, 22, set(ConversationKind)), err
    assert {row.messages[0].content for row in rows} == {"You run a farm."}
    assert {turn.content for row in rows for _, turn in row.trained_turns() if turn.calls} == {"They are hungry."}


@pytest.mark.parametrize(
    ("answer", "flags", "code"),
    [
        (completion(None, ("feed", '{"pen": 1}')), ["--kinds", "call"], "invalid_arguments"),
        (completion(None, ("starve", "{}")), ["--kinds", "call"], "unknown_tool"),
        (completion(None, ("feed", "{")), ["--kinds", "call"], "malformed"),
        (completion(None, ("feed", '{"pen": "x"}')), ["--kinds", "call"], "ungrounded_argument"),
        (completion(None, ("feed", '{"pen": "x"}')), ["--kinds", "decline"], "off_script"),
        (completion("Done, it is booked!"), ["--kinds", "decline"], "off_script"),
        (completion('Sorry. {"name": "feed"}'), ["--kinds", "decline"], "call_as_text"),
        (completion("I will not."), ["--kinds", "call"], "off_script"),
        (completion("I will not."), ["--kinds", "decline", "--language", "zh"], "wrong_language"),
        ((400, {"error": "too long"}), [], "request_failed"),
    ],
)
def test_a_conversation_that_is_not_what_was_asked_for_is_dropped(synth, answer, flags, code):
    def teacher(body):
        return answer if "tools" in body and len(body["messages"]) == 2 else competent(body)

    assert synth(teacher, "--rows", 3, *flags)[:3] == (
        1,
        {"attempts": 3, "rows": 0, "kinds": {}, "dropped": {code: 3}},
        [],
    )


@pytest.mark.parametrize(
    ("written", "dropped"),
    [
        ('{"left": 21}', {}),
        ('Here it is:\n\n```json\n{"left": 21}\n```\n\nThat is all.', {}),
        ("There are 21 left.", {"result_not_json": 1}),
    ],
)
def test_a_made_up_result_is_extracted_from_a_code_block_or_dropped(synth, written, dropped):
    def teacher(body):
        return completion(written) if "Make up" in body["messages"][0]["content"] else competent(body)

    _, report, rows, _, _ = synth(teacher, "--rows", 1, "--kinds", "call")
    assert report["dropped"] == dropped
    assert [row.messages[2].content for row in rows] == ([] if dropped else ['{"left": 21}'])


def test_a_repeated_call_ends_the_attempt_before_it_runs_again(synth):
    def stuck(body):
        return completion(None, ("feed", '{"pen": "x"}')) if "tools" in body else competent(body)

    _, report, _, _, seen = synth(stuck, "--rows", 1, "--kinds", "call")
    assert report["dropped"] == {"off_script": 1}
    assert sum("Make up" in request.body["messages"][0]["content"] for request in seen) == 1


def test_a_wrong_sum_is_dropped(synth):
    def careless(body):
        return json.loads(json.dumps(competent(body)).replace("makes 42", "makes 71"))

    assert synth(careless, "--rows", 2, "--kinds", "compute")[1]["dropped"] == {"off_script": 2}


def test_an_interrupted_run_resumes_and_makes_the_same_rows(synth, tmp_path):
    *_, whole, _, all_requests = synth(competent, "--rows", 11)
    for path in tmp_path.glob("out.*"):
        path.unlink()
    budget = iter(range(25))
    code, _, rows, err, _ = synth(
        lambda body: (402, {}) if next(budget, None) is None else competent(body), "--rows", 11, "--concurrency", 1
    )
    assert (code, rows) == (2, []) and "HTTP 402" in err
    with (tmp_path / "out.jsonl.progress").open("ab") as journal:
        journal.write('\n{"number": 9, "row": "长'.encode()[:-1])

    code, _, rows, _, later_requests = synth(competent, "--rows", 11)
    assert (code, rows) == (0, whole) and len(later_requests) <= len(all_requests) - 15
    assert synth(competent, "--rows", 12)[2][:11] == whole
    write_rows(tmp_path / "out.jsonl", [ONE_CALL])
    assert "has been edited" in synth(competent, "--rows", 12)[3]
    assert "begun with another seed" in synth(competent, "--seed", 1)[3]


def test_a_teacher_name_may_include_its_url_which_is_not_stored(fctrain, tmp_path):
    tools = write_rows(tmp_path / "tools.json", [FEED])
    with serving(competent) as (url, _):
        words = "--tools", tools, "--out", tmp_path / "out.jsonl", "--rows", 1, "--teacher", f"openai:t@{url}"
        assert fctrain("data", "synth", *words)[0] == 0
    assert json_lines((tmp_path / "out.jsonl.progress").read_text())[0]["teacher"] == "openai:t"


def test_a_journal_that_release_6d3b1a7_left_unfinished_resumes(synth, tmp_path):
    """The journal holds three attempts, one of them dropped. The release made 10 more requests, and this file."""
    shutil.copy(Path(__file__).with_name("journal_format_1.jsonl"), tmp_path / "out.jsonl.progress")
    code, report, _, _, seen = synth(competent, "--rows", 5)
    assert (code, report["rows"], report["dropped"], len(seen)) == (0, 4, {"off_script": 1}, 10)
    digest = hashlib.sha256((tmp_path / "out.jsonl").read_bytes()).hexdigest()
    assert digest == "d02d27b46ff20416c3f7725e33ef8206755ba8aad77cc90001f4cd25c2507abf"


def test_a_python_caller_needs_no_file_and_resumes_with_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(competent) as (url, seen):
        in_memory = synthesize([FEED], teacher="openai:t", base_url=url, rows=4)
        assert len(in_memory.rows) == 4 and not list(tmp_path.iterdir())
        assert synthesize([FEED], teacher=f"openai:t@{url}", rows=4, out="rows.jsonl") == in_memory
        seen.clear()
        assert synthesize([FEED], teacher=f"openai:t@{url}", rows=4, out="rows.jsonl") == in_memory
        assert not seen


def test_a_python_caller_gets_a_refused_key_as_an_error():
    with serving(lambda _: (401, {})) as (url, _), pytest.raises(FctrainError, match="HTTP 401"):
        synthesize([FEED], teacher=f"openai:t@{url}", rows=1)
