"""What a release stored must open in every later one. format_1/ is part of a real run: never regenerate it."""

import shutil
from pathlib import Path

from fctrain.config.compose import load_config
from fctrain.runs.folder import RunFolder
from fctrain.training.corpus import load_corpus


def test_a_format_1_run_is_still_the_same_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run"))
    folder = RunFolder(Path())
    (folder.stage("base").path).mkdir(parents=True)
    (folder.stage("base").path / "results.jsonl").touch()
    config = load_config(["recipe=config.yaml"])
    folder.check_settings(config)
    stored = {name: digest for name, digest in folder.record().fingerprints.items() if name.startswith("data")}
    assert load_corpus(config).fingerprints() == stored
