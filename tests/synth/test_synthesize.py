"""`fctrain.synthesize` and `fctrain.starter_phrasebook`, as Python callers use them."""

import asyncio
import copy
import datetime
import json
from pathlib import Path

import pytest
import yaml

from fctrain import FctrainError, Toolbox, check_data, starter_phrasebook, synthesize, tool
from tests.samples import json_lines

EXAMPLE = Path(__file__).parents[2] / "examples" / "desk_en.yaml"
BOOK = {
    "values": {"pen": ["goats", "hens", "山羊"], "kilos": {"low": 1, "high": 99}},
    "results": {"feed": {"fed": True}},
    "requests": {
        "feeding": {
            "say": "Feed the {pen} {kilos} kilos.",
            "call": {"feed": {"pen": "{pen}", "kilos": "{kilos}"}},
            "reply": "Done.",
        }
    },
}


@tool
def feed(pen: str, kilos: int) -> str:
    """Feed the animals in a pen."""
    return "really fed"


def test_the_result_matches_what_the_command_writes_and_prints(fctrain, tmp_path, capsys):
    result = synthesize("fctrain.demo.desk_tools", phrasebook=EXAMPLE, rows=30, seed=2, thoughts=True)
    assert capsys.readouterr().out == ""
    flags = ["--phrasebook", EXAMPLE, "--rows", 30, "--seed", 2, "--thoughts", "--out", tmp_path / "out.jsonl"]
    _, printed, _ = fctrain("data", "synth", "--tools", "fctrain.demo.desk_tools", "--json", *flags)
    assert result.as_dict() == json.loads(printed)
    assert result.rows == json_lines((tmp_path / "out.jsonl").read_text(encoding="utf-8"))
    assert check_data(result.rows).as_dict()["usable"] == 30


def test_tools_and_phrasebook_give_the_same_rows_in_every_form(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([feed.schema]))
    (tmp_path / "book.yaml").write_text(yaml.safe_dump(BOOK, sort_keys=False))
    book = copy.deepcopy(BOOK)
    expected = synthesize(tmp_path / "tools.json", phrasebook=str(tmp_path / "book.yaml"), rows=10)
    assert len(expected.rows) == 10
    for tools in ([feed.schema], [feed], iter([feed]), Toolbox([feed])):
        assert synthesize(tools, phrasebook=book, rows=10) == expected
    assert book == BOOK


@pytest.mark.parametrize(("run_tools", "result"), [(False, '{"fed": true}'), (True, '"really fed"')])
def test_functions_run_only_with_run_tools(run_tools, result):
    [row] = synthesize([feed], phrasebook=BOOK, rows=1, kinds="call", run_tools=run_tools).rows
    assert row["messages"][2]["content"] == result


def test_it_works_in_a_running_event_loop_and_on_other_threads():
    def generate():
        return synthesize([feed], phrasebook=BOOK, rows=5, run_tools=True)

    async def generate_everywhere():
        return [generate(), *await asyncio.gather(asyncio.to_thread(generate), asyncio.to_thread(generate))]

    assert asyncio.run(generate_everywhere()) == [generate()] * 3


def test_an_existing_file_is_replaced_only_with_overwrite(tmp_path):
    out = tmp_path / "new" / "rows.jsonl"
    synthesize([feed], phrasebook=BOOK, rows=2, out=out)
    with pytest.raises(FctrainError, match="overwrite=True"):
        synthesize([feed], phrasebook=BOOK, rows=3, out=out)
    result = synthesize([feed], phrasebook=BOOK, rows=3, out=out, overwrite=True)
    assert json_lines(out.read_text(encoding="utf-8")) == result.rows


def test_when_every_attempt_is_dropped_the_result_says_why(tmp_path):
    book = BOOK | {"values": {"pen": ["goats"], "kilos": ["lots"]}}
    result = synthesize([feed], phrasebook=book, rows=2, kinds=["call"], out=tmp_path / "rows.jsonl")
    assert (result.rows, result.attempts, result.dropped) == ([], 10, {"invalid_arguments": 10})
    assert "kilos must be an integer" in result.drop_examples["invalid_arguments"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"phrasebook": None}, "Say where the conversations come from"),
        ({"teacher": "openai:t"}, "either a phrasebook"),
        ({"phrasebook": None, "teacher": "gpt"}, "openai:NAME"),
        ({"phrasebook": None, "teacher": "openai:t", "split": "test"}, "needs a phrasebook"),
        ({"phrasebook": [BOOK]}, "must be a path or a dict"),
        ({"phrasebook": "no/such/book.yaml"}, "no/such/book.yaml"),
        ({"phrasebook": {}}, "phrasebook: requests"),
        ({"phrasebook": BOOK | {"values": {"pen": [datetime.date(2031, 1, 1)]}}}, "only JSON values"),
        ({"phrasebook": BOOK | {"values": {"pen": [float("nan")]}}}, "only JSON values"),
        ({"tools": []}, "No tools"),
        ({"tools": [print]}, "is not a tool"),
        ({"tools": [{"name": "feed", "parameters": {"type": "text"}}]}, "tools lint"),
        ({"tools": [feed.schema], "run_tools": True}, "cannot be run"),
        ({"rows": 0}, "rows must be"),
        ({"rows": "5"}, "rows must be"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"seed": None}, "seed must be"),
        ({"system": None}, "system must be"),
        ({"kinds": ["calls"]}, "must be one of call, parallel"),
        ({"kinds": []}, "kinds is empty"),
        ({"dialect": "gemma"}, "dialect must be one of"),
        ({"dialect": "llama3", "kinds": ["parallel"]}, "no parallel calls"),
        ({"dialect": "llama3", "thoughts": True}, "thoughts=True"),
        ({"split": "dev"}, "split must be one of"),
        ({"language": "fr"}, "language must be one of"),
        ({"language": "zh"}, "is not translated"),
        ({"out": "."}, "is a folder"),
        ({"out": EXAMPLE / "rows.jsonl"}, "desk_en.yaml"),
    ],
)
def test_bad_input_raises_fctrain_error(arguments, message):
    with pytest.raises(FctrainError, match=message):
        synthesize(**{"tools": [feed], "phrasebook": BOOK, "rows": 2} | arguments)


def test_a_starter_phrasebook_makes_rows_once_it_is_filled_in(tmp_path):
    book = starter_phrasebook([feed], out=tmp_path / "book.yaml")
    assert book == yaml.safe_load((tmp_path / "book.yaml").read_text()) == starter_phrasebook([feed])
    book["values"] = {"pen": ["goats"], "kilos": [2]}
    book["requests"]["feed"]["say"] = ["Give the {pen} {kilos} kilos."]
    book["requests"]["out_of_scope"] = {"say": ["Sing."], "reply": ["I cannot."]}
    assert synthesize([feed], phrasebook=book, rows=2, kinds=["call", "decline"]).kinds == {"call": 1, "decline": 1}
