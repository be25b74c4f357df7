import re
import runpy
from pathlib import Path

import fctrain

ROOT = Path(__file__).parents[2]


def test_the_example_script_goes_from_a_phrasebook_to_an_export(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/python_api.py"))["main"](tmp_path)
    out = capsys.readouterr().out
    assert "60 of 60 rows are usable" in out and "dpo:1: " in out
    assert re.search(r"reports ([\d.]+%), and evaluate gives \1", out)
    assert (tmp_path / "export/adapter_model.safetensors").exists()


def test_the_api_page_names_everything_that_is_public():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in fctrain.__all__ if not re.search(rf"`(fctrain\.)?{name}\b", page)] == []
