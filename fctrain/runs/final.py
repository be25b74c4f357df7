"""Writing a run's last outputs, so that final/, report.html and metrics.json always describe the same model."""

import filecmp
import shutil
from collections.abc import Callable
from pathlib import Path

from fctrain.console import log
from fctrain.files import write_json, write_text
from fctrain.runs.folder import RunFolder
from fctrain.runs.metrics import RunMetrics


def publish(folder: RunFolder, metrics: RunMetrics, report: str, write_model: Callable[[Path], None] | None) -> None:
    """Finishes a run by writing its final/ folder, the HTML text `report` as report.html, and metrics.json.

    `write_model` saves the final adapter into the folder that it is given. It is None if no stage was promoted, and the
    run then has no final/.

    metrics.json is removed before final/ changes and is written last, so an interruption leaves an unfinished run
    and never a mixture of two models.
    """
    if write_model:
        _update_final(folder, write_model)
    elif folder.final.exists():
        folder.metrics.unlink(missing_ok=True)
        shutil.rmtree(folder.final)
    write_text(folder.report, report)
    write_json(folder.metrics, metrics.as_dict())


def _update_final(folder: RunFolder, write_model: Callable[[Path], None]) -> None:
    """Writes final/. If it exists, only missing or different files are replaced, so files that the user added stay."""
    scratch = folder.path / ".final.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    write_model(scratch)
    if not folder.final.exists():
        folder.metrics.unlink(missing_ok=True)
        scratch.replace(folder.final)
        return
    names = sorted(path.name for path in scratch.iterdir())
    _, different, missing = filecmp.cmpfiles(scratch, folder.final, names, shallow=False)
    for name in different + missing:
        log.warning("%s is missing or is not the final model's, and is written again.", folder.final / name)
        folder.metrics.unlink(missing_ok=True)
        (scratch / name).replace(folder.final / name)
    shutil.rmtree(scratch)
