"""Writing a run's last outputs, so that final/, report.html and metrics.json always describe the same model."""

import filecmp
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from fctrain.console import log
from fctrain.files import atomically, write_json, write_text
from fctrain.runs.folder import RunFolder
from fctrain.runs.metrics import RunMetrics


def publish(folder: RunFolder, metrics: RunMetrics, report: str, write_model: Callable[[Path], None] | None) -> None:
    """Finishes a run by writing its final/ folder, the HTML text `report` as report.html, and metrics.json.

    `write_model` saves the final adapter into the new folder that it is given. It is None if no stage was promoted, and
    the run then has no final/.

    metrics.json is removed before final/ changes and is written last, so an interruption leaves an unfinished run
    and never a mixture of two models.
    """
    if write_model and folder.final.exists():
        _restore_final(folder, write_model)
    elif write_model:
        folder.metrics.unlink(missing_ok=True)
        with atomically(folder.final) as scratch:
            write_model(scratch)
    elif folder.final.exists():
        folder.metrics.unlink(missing_ok=True)
        log.warning(
            "No stage is promoted, so the earlier %s is moved to %s.", folder.final, folder.set_aside(folder.final)
        )
    write_text(folder.report, report)
    write_json(folder.metrics, metrics.as_dict())


def _restore_final(folder: RunFolder, write_model: Callable[[Path], None]) -> None:
    """Replaces the files of final/ that are missing or differ from the final model's. Added files stay."""
    with tempfile.TemporaryDirectory(prefix=".final-", dir=folder.path) as scratch:
        expected = Path(scratch, "final")
        write_model(expected)
        names = sorted(path.name for path in expected.iterdir())
        _, different, missing = filecmp.cmpfiles(expected, folder.final, names, shallow=False)
        for name in different + missing:
            folder.metrics.unlink(missing_ok=True)
            path = folder.final / name
            if path.exists():
                log.warning(
                    "%s is not the final model's, and is written again. It is kept as %s.", path, folder.set_aside(path)
                )
            else:
                log.warning("%s is missing, and is written again.", path)
            with atomically(path) as copy:
                shutil.copyfile(expected / name, copy)
