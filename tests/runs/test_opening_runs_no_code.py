"""Opening a run never runs the Python files or MCP servers that its run.json names, and needs none of its data."""

import json
import shutil
import sys

import pytest

from fctrain import Agent, load_run
from fctrain.cli.main import main
from fctrain.demo.tools import DEMO_TOOLBOX
from tests.samples import FEEDINGS, ONE_CALL, write_rows
from tests.tools import mcp_server
from tests.trainers import read

# Importing this file leaves a marker beside it.
TOOLS_FILE = '''
from pathlib import Path
from fctrain import tool

Path(__file__).with_suffix(".imported").touch()

@tool
def {name}(pen: str) -> str:
    """Looks after one pen."""
    return "done"
'''
TOOL_OF_SETTING = {"data_tools": "feed", "source_tools": "feed", "distractor_tools": "sweep"}


def imported(folder):
    return sorted(path.stem for path in folder.glob("*.imported"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a run, and its data and tools files. The run names them by paths relative to the folder."""
    folder = tmp_path_factory.mktemp("python_tools")
    for setting, name in TOOL_OF_SETTING.items():
        (folder / f"{setting}.py").write_text(TOOLS_FILE.format(name=name))
    write_rows(folder / "train.jsonl", [{"messages": row["messages"]} for row in FEEDINGS])
    write_rows(folder / "test.jsonl", [{"messages": ONE_CALL["messages"]}])
    env = {"STARTS": "mcp.imported", "FARM_TOKEN": "never-stored"}
    server = {"command": sys.executable, "args": [mcp_server.__file__], "env": env}
    write_rows(folder / "mcp.json", [{"mcpServers": {"farm": server}}])
    greeting = [{"role": "user", "content": "Good day."}, {"role": "assistant", "content": "And to you."}]
    write_rows(folder / "chat.jsonl", [{"messages": greeting, "tools": ONE_CALL["tools"]}])
    settings = "data.train=[{path:train.jsonl,tools:source_tools.py},{path:chat.jsonl,tools:mcp.json}] "
    settings += "data.test=test.jsonl data.tools=data_tools.py "
    settings += "augment.distractors=1 augment.distractor_tools=distractor_tools.py "
    settings += "data.validation_size=0 dpo.rounds=0 eval.max_new_tokens=2"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["train", "recipe=smoke", "run_dir=run", *settings.split()]) == 0
    assert imported(folder) == sorted([*TOOL_OF_SETTING, "mcp"])
    assert not any(b"never-stored" in path.read_bytes() for path in (folder / "run").rglob("*") if path.is_file())
    return folder


@pytest.fixture(params=["current", "older"])
def run(request, trained, tmp_path, monkeypatch):
    """A copy of the run, in the working directory. The older one lacks two files, as a run of format 1 may."""
    folder = shutil.copytree(trained, tmp_path / "copy", ignore=shutil.ignore_patterns("*.imported", "__pycache__"))
    monkeypatch.chdir(folder)
    if request.param == "older":
        (folder / "run/loaded_tools.json").unlink()
        (folder / "run/trained_prompt.json").unlink()
    return folder / "run"


def export_and_chat(fctrain, run):
    code, out, _ = fctrain("export", run, "--to", "adapter", "--out", "exported", "--check", 1, "--json")
    assert (code, json.loads(out)["check"]["same_replies"]) == (0, 1)
    out = fctrain("chat", "--model", run, "--ask", "Hello", "--max-new-tokens", 2, "--json")[1]
    assert {"role": "user", "content": "Hello"} in json.loads(out)["messages"]
    assert Agent(run, DEMO_TOOLBOX, max_new_tokens=2).ask("Hello").messages[-1]["role"] == "assistant"


def test_reading_scoring_exporting_and_chatting_import_nothing(fctrain, run):
    assert load_run(run).stages[-1].name == "sft:single_turn"
    assert fctrain("compare", run)[0] == 0
    out = fctrain("eval", run / "held_out/test.jsonl", "--model", run, "--out", "scores", "--json")[1]
    assert json.loads(out)["models"][0]["cases"] == 1
    export_and_chat(fctrain, run)
    assert not imported(run.parent)


def test_export_and_chat_work_once_the_data_and_tools_files_are_gone(fctrain, run):
    for path in [*run.parent.glob("*.jsonl"), *run.parent.glob("*.py")]:
        path.unlink()
    export_and_chat(fctrain, run)
    code, _, err = fctrain("review", run)
    assert code == 2 and "--data" in err and not (run / "review").exists()


def test_review_imports_only_the_file_that_the_user_names(fctrain, run):
    review = ("review", run, "--samples", 2, "--json")
    code, out, err = fctrain(*review)
    assert not imported(run.parent)
    if not (run / "loaded_tools.json").exists():
        assert code == 2 and "add --tools source_tools.py" in err
        code, out, err = fctrain(*review, "--tools", "source_tools.py")
        assert imported(run.parent) == ["source_tools"]
    assert json.loads(out)["prompts"] == 3 and "The data has changed" not in err


def test_taking_ratings_imports_nothing_and_warns_that_the_recipe_will(fctrain, run):
    pair = {"id": "1", "prompt": [], "a": [], "b": [], "tools": []}
    (run / "review").mkdir()
    record = {"review": "r", "adapter": read(run / "metrics.json")["adapter_sha256"], "pairs": [pair]}
    write_rows(run / "review/review.json", [record])
    ratings = {"format_version": 1, "review": "r", "rater": "x", "saved": "2031-01-02T10:00Z", "choices": {"1": "a"}}
    code, _, err = fctrain("review", run, "--ratings", write_rows(run.parent / "ratings.json", [ratings]))
    assert code == 0 and not imported(run.parent)
    assert "will run the code in data_tools.py, distractor_tools.py, mcp.json, source_tools.py" in err
