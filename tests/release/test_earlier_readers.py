"""Earlier releases took a row's messages as they stood. A run that one of them began keeps that reading."""

import json
import os
import re

import pytest

import fctrain
from fctrain.data.formats.earlier import earlier_reading
from fctrain.data.rows import read_item, read_rows
from fctrain.review.run_data import training_rows
from tests.release.test_runs import released  # noqa: F401

SETTINGS = {"data.validation_size": 0, "data.test_size": 2, "dpo.rounds": 0, "eval.max_new_tokens": 2}
SETTINGS |= {"curriculum": "mixed", "sft.epochs": 1}
PARAMETERS = {"type": "object", "properties": {"pen": {"type": "string"}}}
TOOL = {"name": "feed", "description": "Feeds a pen.", "parameters": PARAMETERS, "required": ["pen"]}


def row(pen):
    call = {"function": {"name": "feed", "arguments": {"pen": pen}}}
    messages = [
        {"role": "user", "content": f"Feed {pen}."},
        {"role": "assistant", "content": "<think>Hungry.</think>At once."},
        {"role": "assistant", "tool_calls": [call]},
    ]
    return {"messages": messages, "tools": [TOOL], "mask": [0, 1, 1]}


def as_released(run_json, **fingerprints):
    record = json.loads(run_json.read_text())
    record.pop("earlier_readers", None)
    record["fingerprints"] |= fingerprints
    run_json.write_text(json.dumps(record))


def test_the_earlier_reading_takes_messages_and_tools_as_they_stand(tmp_path):
    with earlier_reading():
        item = read_item(row("a"))
    assert [message.content for message in item.messages] == ["Feed a.", "<think>Hungry.</think>At once.", ""]
    assert item.tools[0].definition["function"] == TOOL
    today = read_item(row("a") | {"mask": None})
    assert len(today.messages) == 2 and today.tools[0].definition["function"]["parameters"]["required"] == ["pen"]

    turns = [{"role": role, "content": f"{role} {n}"} for n in range(4) for role in ("user", "assistant")]
    log = tmp_path / "log.jsonl"
    log.write_text("".join(json.dumps({"messages": turns[:end]}) + "\n" for end in (2, 4, 6, 8)))
    with earlier_reading():
        assert len(list(read_rows(str(log)))) == 4
    assert len(list(read_rows(str(log)))) == 1


def test_the_earlier_reading_keeps_the_call_schema_of_a_hermes_prompt():
    rest = 'Use this schema: {"title": "FunctionCall"}\nExample:'
    system = f'<tools>{json.dumps([TOOL])}</tools>\n{rest}\n<tool_call>\n{{"name": <name>}}\n</tool_call>'
    value = {"messages": [{"role": "system", "content": system}, *row("a")["messages"]]}
    with earlier_reading():
        assert read_item(value).messages[0].content == rest
    assert read_item(value).messages[0].content == "Feed a."


def test_a_run_keeps_its_reading_and_a_finished_one_outlasts_any_other(tmp_path):
    data, folder = tmp_path / "rows.jsonl", tmp_path / "run"
    data.write_text("".join(json.dumps(row(pen)) + "\n" for pen in "abcde"))

    def train():
        return fctrain.train("smoke", folder, data=data, settings=SETTINGS)

    with earlier_reading():
        run = train()
    as_released(run.folder.record)
    held_out = run.folder.held_out("test").read_text()
    run.folder.metrics.unlink()
    for _ in range(2):  # The second time, today's release has written run.json.
        assert train().metrics.adapter_sha256 == run.metrics.adapter_sha256
    assert run.folder.held_out("test").read_text() == held_out
    assert [len(found.item.messages) for found in training_rows(fctrain.load_run(folder), 0, ())] == [3, 3, 3]

    as_released(run.folder.record, **{"data (train rows)": "of rows that no reading gives"})
    assert train().metrics.adapter_sha256 == run.metrics.adapter_sha256
    os.utime(data, (0, run.folder.record.stat().st_mtime + 1))
    with pytest.raises(fctrain.FctrainError, match="looks like a loss mask"):
        train()


def test_a_run_that_cannot_continue_says_how_to_go_on_from_its_last_adapter(released):  # noqa: F811
    folder = released / "in_sft"
    as_released(folder / "run.json", **{"data (train rows)": "of rows that no reading gives"})
    with pytest.raises(fctrain.FctrainError, match="read or checked its data differently") as refusal:
        fctrain.train("smoke", folder)
    [start] = re.findall(r"init_from=(.*)\.$", str(refusal.value))
    assert start == str(folder / "stages/sft-multi_turn/checkpoints/checkpoint-2")
    settings = SETTINGS | {"init_from": start, "data.train": [{"path": "demo", "rows": 4}]}
    assert "init_from" in fctrain.train("smoke", released / "next", settings=settings).record.fingerprints
