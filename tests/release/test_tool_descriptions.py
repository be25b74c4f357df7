"""Earlier releases read less of a tool's docstring. A run that one of them began continues with what it read."""

import json
from typing import Annotated

import pytest

import fctrain
from fctrain.runs.record import ENVIRONMENT_REPLAYS, ENVIRONMENT_TOOLS
from fctrain.tools.earlier_descriptions import with_earlier_descriptions
from tests.orders import CANCEL_TASK, Orders
from tests.samples import FEEDINGS

SETTINGS = {"data.validation_size": 0, "data.test_size": 1, "dpo.rounds": 0, "eval.max_new_tokens": 2}
SETTINGS |= {"data.train": [], "curriculum": "mixed", "sft.epochs": 1}
NOTE = "Not at night."


def feed(pen: Annotated[str, "As on the gate."]) -> str:
    """Feeds one pen.

    Args:
        pen: Its name.

    Note:
        Not at night.
    """
    return "done"


def test_the_earlier_descriptions_are_those_of_the_releases():
    today = fctrain.tool(feed)
    assert today.schema["function"]["description"] == f"Feeds one pen. Note: {NOTE}"
    earlier = with_earlier_descriptions(today).schema["function"]
    pen = {"type": "string", "description": "Its name."}
    parameters = {"type": "object", "properties": {"pen": pen}, "required": ["pen"]}
    assert json.dumps(earlier) == json.dumps(
        {"name": "feed", "description": "Feeds one pen.", "parameters": parameters}
    )


def docstring(summary, note):
    """A release read nothing after `Args`, so a run without the note has the data that it stored with it."""
    return f"{summary}\n\nArgs:\n    pen: Its name.\n\n{note}"


def with_tools(summary, note):
    def feed(pen: str) -> str:
        return "done"

    feed.__doc__ = docstring(summary, note)
    return {"tools": [fctrain.tool(feed)], "data": [{"messages": row["messages"]} for row in FEEDINGS]}


def with_environment(summary, note):
    class Farm(Orders):
        def feed(self, pen: str) -> str:
            return "done"

        feed.__doc__ = docstring(summary, note)

    first, second = CANCEL_TASK["turns"]
    turns = [[first | {"user": f"Cancel A1, {word}."}, second] for word in ("now", "today", "kindly")]
    return {"env": Farm, "tasks": [CANCEL_TASK | {"id": str(n), "turns": t} for n, t in enumerate(turns)]}


@pytest.mark.parametrize("arguments", [with_tools, with_environment])
def test_a_run_keeps_its_descriptions_unless_the_user_has_edited_them(arguments, tmp_path):
    def train(summary, note):
        return fctrain.train("smoke", tmp_path, settings=SETTINGS, **arguments(summary, note))

    run = train("Feeds one pen.", "")
    prompt = (tmp_path / "trained_prompt.json").read_text()
    record = json.loads(run.folder.record.read_text())
    for name in (ENVIRONMENT_TOOLS, ENVIRONMENT_REPLAYS):
        record["fingerprints"].pop(name, None)
    run.folder.record.write_text(json.dumps(record))
    run.folder.tools.unlink(missing_ok=True)
    run.folder.metrics.unlink()

    for _ in range(2):  # The second time, today's release has written run.json.
        assert train("Feeds one pen.", NOTE).accuracy == run.accuracy
    assert (tmp_path / "trained_prompt.json").read_text() == prompt
    assert not [path for path in tmp_path.rglob("*.json*") if NOTE in path.read_text()]
    with pytest.raises(fctrain.FctrainError, match="holds a different run"):
        train("Feeds one pen. Twice.", NOTE)
