"""An export's folder never mixes two exports, whether processes compete for it or are killed while they write."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from fctrain.errors import FctrainError
from fctrain.exporting.folder import publishing
from tests.trainers import read

# Starts an export, and then waits: with `writing` in the middle of it, and with `moving` after it has moved one file.
STALLED_EXPORT = """
import sys
from pathlib import Path
from fctrain.exporting.folder import publishing

def stall():
    print("stalled", flush=True)
    sys.stdin.read()

def move_or_stall(path, target, move=Path.replace):
    return stall() if path.name == "stalled.2" else move(path, target)

Path.replace = move_or_stall
with publishing(Path(sys.argv[1]), overwrite=True) as scratch:
    for name in ("stalled.1", "stalled.2", "export.json"):
        (scratch / name).write_text("stalled")
    if sys.argv[2] == "writing":
        stall()
"""


def publish(out, name, *, overwrite=False):
    """Publishes a stand-in for an export, whose files are NAME.1, NAME.2 and export.json."""
    files = ["export.json", f"{name}.1", f"{name}.2"]
    with publishing(out, overwrite=overwrite) as scratch:
        for file in files:
            (scratch / file).write_text(json.dumps({"format_version": 1, "to": name, "files": files}))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("moment", ["writing", "moving"])
def test_another_process_holds_the_folder_until_it_is_killed(tmp_path, moment):
    command = [sys.executable, "-c", STALLED_EXPORT, tmp_path, moment]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        assert first.stdout.readline() == "stalled\n"
        with pytest.raises(FctrainError, match="Another export or review is writing"):
            publish(tmp_path, "second", overwrite=True)
        first.kill()
        assert first.wait() == -signal.SIGKILL
    assert "export.json" not in names_in(tmp_path)
    publish(tmp_path, "third")
    assert names_in(tmp_path) == ["export.json", "third.1", "third.2"]


def test_an_overwrite_that_is_interrupted_at_any_step_leaves_a_whole_export_or_none(tmp_path, monkeypatch):
    def interrupting(operation, steps, last_step):
        def step(*arguments, **keywords):
            if next(steps) == last_step:
                raise KeyboardInterrupt
            return operation(*arguments, **keywords)

        return step

    for last_step in count():
        out, steps = tmp_path / str(last_step), count()
        publish(out, "old")
        (out / "notes.txt").write_text("mine")
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", interrupting(Path.replace, steps, last_step))
            patch.setattr(Path, "unlink", interrupting(Path.unlink, steps, last_step))
            publish(out, "new", overwrite=True)
            break
        is_whole = (out / "export.json").exists()
        if is_whole:
            visible = [name for name in names_in(out) if not name.startswith(".")]
            assert visible == sorted([*read(out / "export.json")["files"], "notes.txt"])
        publish(out, "third", overwrite=is_whole)
        assert names_in(out) == ["export.json", "notes.txt", "third.1", "third.2"]
    assert last_step > 6  # Three files were removed and three were moved.


def test_exports_that_race_for_a_folder_leave_exactly_one_of_them(tmp_path):
    def compete(number):
        try:
            publish(tmp_path, f"racer{number}", overwrite=True)
        except FctrainError as error:
            assert "Another export or review is writing" in str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compete, range(200)))
    assert names_in(tmp_path) == read(tmp_path / "export.json")["files"]
