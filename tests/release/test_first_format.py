"""The record of a run from the first release still matches its data. Never regenerate format_1/."""

import shutil
from pathlib import Path

from fctrain.config.changes import changed_settings
from fctrain.config.compose import load_config
from fctrain.runs.record import read_record
from fctrain.training.corpus import load_corpus


def test_a_format_1_run_is_still_the_same_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run"))
    record, config = read_record(Path()), load_config(["recipe=config.yaml"])
    assert changed_settings(record.config, config) == []
    stored = {name: digest for name, digest in record.fingerprints.items() if name.startswith("data")}
    assert load_corpus(config).fingerprints() == stored
