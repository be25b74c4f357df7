"""The files in examples/support, which the tutorial starts from."""

import json
import runpy
import sys
from pathlib import Path

import fctrain

SUPPORT = Path(__file__).parents[2] / "examples/support"


def test_the_log_is_joined_into_its_conversations_and_redacted(tmp_path):
    log = tmp_path / "requests.jsonl.gz"
    runpy.run_path(str(SUPPORT / "make_log.py"))["main"](log)
    report = fctrain.check_data(log)
    assert (report.rows, report.usable) == (60, 60)
    assert report.personal_data == {"email": 19, "phone": 24, "card": 0, "chinese_id": 0, "api_key": 0}
    assert not any(fctrain.check_data(fctrain.convert_data(log, redact=True)).personal_data.values())


def test_the_server_runs_the_tools_that_the_log_lists():
    config = json.loads((SUPPORT / "mcp.json").read_text())
    config["mcpServers"]["shop"] |= {"command": sys.executable, "cwd": str(SUPPORT.parents[1])}
    (row,) = fctrain.synthesize(env="shop", rows=1).rows
    with fctrain.load_toolbox(config) as toolbox:
        assert toolbox.schemas == row["tools"]
        assert json.loads(toolbox.run("cancel_order", {"id": "A17"})) == {"refund": 40}
        assert json.loads(toolbox.run("get_order", {"id": "A17"}))["status"] == "cancelled"
