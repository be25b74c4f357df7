"""Per-request logs are joined into conversations, in which each turn is trained once."""

import gzip
import json
import random
from collections import Counter

import pytest

import fctrain
from fctrain.chat.conversation import Conversation
from fctrain.cli.main import main
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.data import rows as rows_module
from fctrain.data.rows import Problem, ReadOptions, read_rows
from fctrain.data.sources import MemoryRows
from fctrain.data.splits import families_of, split_off_related
from fctrain.errors import FctrainError
from fctrain.training.corpus import load_corpus
from tests.data.layouts import LOGS, Writer, chat_completion, gen_ai_attributes, otlp_batch, written
from tests.samples import ONE_CALL, TWO_REQUESTS, checked, feeds, json_lines, result, row, says, user, write_rows


def chat(pen):
    """A conversation of four turns, of which the first is the same for everyone."""
    greeting = [user("Hi"), says("Hello.")]
    fed = [user(f"Feed the {pen}."), feeds(pen), result(f'{{"fed": "{pen}"}}'), says(f"The {pen} are fed.")]
    return [*greeting, *fed, user("Thanks."), says(f"Enjoy your {pen}.")]


def logged(messages, **extra):
    return row(*messages[:-1], response=chat_completion(messages[-1]), **extra)


def requests_of(messages, write=logged):
    return [write(messages[: index + 1]) for index, message in enumerate(messages) if message["role"] == "assistant"]


def read(rows, **options):
    return list(read_rows(MemoryRows(rows), ReadOptions(**options)))


def trained(rows):
    return Counter(turn.content or str(turn.calls[0]) for found in rows for _, turn in found.item.trained_turns())


PLANNED = {"name": "feed", "arguments": {"pen": "all"}}
PENS = ["goats", "hens", "pigs"]
WHOLE = [checked(row(*chat(pen))) for pen in PENS]
GOATS = chat("goats")
EACH_ONCE = trained(read([row(*GOATS)]))


@pytest.mark.parametrize("layout", [*LOGS, "openai"])
def test_a_log_in_any_order_gives_its_conversations(layout):
    log = [written(layout, whole.before(index + 1)) for whole in WHOLE for index, _ in whole.trained_turns()]
    random.Random(0).shuffle(log)
    found = read(log)
    assert Counter(one.item for one in found) == Counter(WHOLE)
    assert len(families_of(found)) == 3  # The greeting that they share does not tie them together.


def test_a_batch_of_spans_gives_rows_with_numbers_of_their_own(tmp_path):
    spans = [gen_ai_attributes(Writer(whole.before(end))) for whole in WHOLE[:2] for end in (4, 8)]
    broken = spans[0] | {"gen_ai.input.messages": '[{"role": "us'}
    path = write_rows(
        tmp_path / "otlp.json", [otlp_batch({"http.route": "/"}, *spans[:3], broken), otlp_batch(spans[3])]
    )
    problem, first, second = read_rows(path)
    assert (problem.row, problem.line) == (5, 1) and "scopeSpans[0].spans[4]: gen_ai.input.messages" in problem.message
    assert [(one.number, one.line, one.item.requests()[1]) for one in (first, second)] == [
        (3, 1, "Feed the goats."),
        (6, 2, "Feed the hens."),
    ]


def test_calls_that_litellm_numbers_beside_the_output_messages_are_read():
    attributes = gen_ai_attributes(Writer(checked(row(user("Go."), says("Now.")))))
    for index, pen in enumerate(PENS[:2]):
        attributes[f"gen_ai.completion.{index}.function_call.name"] = "feed"
        attributes[f"gen_ai.completion.{index}.function_call.arguments"] = json.dumps({"pen": pen})
    [found] = read([otlp_batch(attributes)])
    assert found.item == checked(row(user("Go."), feeds("goats", "hens", content="Now.")))


def test_reasoning_that_the_history_lacks_is_kept():
    first = logged([user("Go."), feeds("goats", reasoning_content="Hay.")])
    [found] = read([logged([user("Go."), feeds("goats"), result("ok"), says("Done.")]), first])
    assert [turn.reasoning for _, turn in found.item.trained_turns()] == ["Hay.", ""]


@pytest.mark.parametrize(
    "log",
    [
        requests_of(GOATS, lambda messages: logged(messages, system=f"It is {len(messages)} o'clock.")),
        requests_of(GOATS, lambda messages: logged(messages[2:] if len(messages) > 6 else messages)),
        requests_of(GOATS, lambda messages: logged(messages) | ({"tools": []} if len(messages) == 2 else {})),
    ],
    ids=["a changing system prompt", "a shortened history", "changing tools"],
)
def test_requests_that_cannot_be_joined_still_train_each_turn_once_and_in_one_split(log):
    found = read(log)
    assert len(found) > 1 and trained(found) == EACH_ONCE and len(families_of(found)) == 1


def test_an_answer_that_was_generated_again_is_a_branch_of_its_conversation():
    again = [logged([*GOATS[:5], says("All fed.")]), logged([GOATS[0], says("Yes?")])]
    found = read([*requests_of(GOATS), *again])
    assert trained(found) == EACH_ONCE + Counter(["All fed.", "Yes?"])
    assert len(families_of(found)) == 1 and len({one.branch_of for one in found} - {None}) == 1


def test_a_conversation_that_two_files_share_is_found():
    goats, hens = requests_of(GOATS), requests_of(chat("hens"))
    apart, related = split_off_related(read([*goats[:3], *hens]), read(goats[3:]))
    assert [one.item for one in apart] == [WHOLE[1]] and len(related) == 1


@pytest.mark.parametrize(("mark", "where"), [({"label": False}, {}), ({"stars": 1}, {"stars": 5})])
def test_an_answer_that_was_left_out_is_not_trained_as_history(mark, where):
    log = [request | {"stars": 5} | (mark if index == 1 else {}) for index, request in enumerate(requests_of(GOATS))]
    found = [one for one in read(log, where=where) if not isinstance(one, Problem)]
    assert trained(found) == EACH_ONCE - Counter(['feed(pen="goats")'])


def test_failed_requests_are_counted_and_passed_over(caplog):
    failed = [row(*GOATS[:3], response={"error": {"code": 429}}), row(*GOATS[:3], response=None, error="timeout")]
    with caplog.at_level("INFO", "fctrain"):
        assert [one.item for one in read([*failed, *requests_of(GOATS)])] == WHOLE[:1]
    assert "requests that failed or have no response (2)" in caplog.text
    assert "4 logged requests are joined into 1 conversation" in caplog.text
    with pytest.raises(FctrainError, match="has no conversations"):
        read(failed)


def test_rows_that_were_written_one_by_one_stay_as_they_are():
    rows = [ONE_CALL, TWO_REQUESTS, ONE_CALL]
    assert [one.item for one in read(rows)] == list(map(checked, rows))
    assert [one.item for one in read(rows, join=True)] == [checked(TWO_REQUESTS)]
    assert len(read(requests_of(GOATS), join=False)) == 4


def test_a_log_that_shows_only_late_gets_a_warning(monkeypatch):
    monkeypatch.setattr(rows_module, "ROWS_TO_TELL_A_LOG", 3)
    log = sorted(
        (r for pen in PENS for r in requests_of(chat(pen), lambda m: row(*m))), key=lambda r: len(r["messages"])
    )
    warnings = []
    assert len(list(read_rows(MemoryRows(log), on_warning=warnings.append))) == 12
    assert [warning.code for warning in warnings] == ["repeated_history"] and "9 rows repeat" in warnings[0].message


def test_gzip_is_read_and_a_broken_one_is_named(tmp_path):
    path, lines = tmp_path / "log.jsonl.gz", [json.dumps(request).encode() + b"\n" for request in requests_of(GOATS)]
    path.write_bytes(b"".join(map(gzip.compress, lines)))  # as `cat` joins them
    assert [one.item for one in read_rows(str(path))] == WHOLE[:1]
    for broken in (path.read_bytes()[:-20], lines[0], gzip.compress("羊".encode("gbk"))):
        path.write_bytes(broken)
        with pytest.raises(FctrainError, match="in a gzip file"):
            list(read_rows(str(path)))


def test_an_array_of_messages_is_one_conversation(tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(GOATS))
    assert [one.item for one in read_rows(str(tmp_path / "chat.json"))] == [Conversation(WHOLE[0].messages)]
    [problem] = read([message | {"chat_id": index // 4} for index, message in enumerate(GOATS)])
    assert "different values of chat_id" in problem.message


def test_the_commands_and_training_agree_on_a_log(tmp_path, capsys):
    log = [request | {"plan": [PLANNED]} for pen in PENS for request in requests_of(chat(pen))]
    path = write_rows(tmp_path / "log.jsonl", [*log, logged([*GOATS[:5], says("All fed.")], shop="north")])
    assert main(["data", "check", path, "--json"]) == 1
    assert "plan looks like a call" in capsys.readouterr().out

    assert main(["data", "check", path, "--json", "--ignore-key", "plan"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["rows"], sum(report["turns"].values())) == (4, 13)
    assert [problem["row"] for problem in report["problems"] if problem["code"] == "unread_key"] == [13]

    assert main(["data", "convert", path, "--ignore-key", "plan"]) == 0
    converted = json_lines(capsys.readouterr().out)
    assert [one.get("branch_of") for one in converted] == ["log.jsonl:4", None, None, "log.jsonl:4"]
    assert fctrain.convert_data(converted) == converted and len(families_of(read(converted))) == 3

    data = {"train": path, "ignore_keys": "plan", "test_size": 2, "validation_size": 0}
    model = {"name": TINY_MODEL, "dialect": "qwen"}
    for seed in range(4):
        corpus = load_corpus(Config(run_dir="run", model=model, data=data, seed=seed, dpo={"rounds": 0}))
        requests = [{one.item.requests()[1] for one in part} for part in (corpus.train, corpus.test)]
        assert all(requests) and requests[0].isdisjoint(requests[1])

    answers = write_rows(tmp_path / "answers.jsonl", [{"id": f"{path}:4#2", "output": "Hello."}])
    assert fctrain.evaluate(path, predictions=answers, ignore_keys="plan").models[0].cases == 11


def test_the_audit_finds_a_conversation_that_two_logs_share():
    goats = requests_of(GOATS)
    [overlap] = [found for found in fctrain.check_data([goats[:3], goats[3:]]).problems if found.code == "overlap"]
    assert "same logged conversation" in overlap.message
