"""Publishing a run's result, so that final/, report.html and metrics.json always describe the same model."""

import filecmp
import shutil
from collections.abc import Callable
from pathlib import Path

from fctrain.console import log
from fctrain.files import write_json, write_text
from fctrain.runs.folder import RunFolder
from fctrain.runs.metrics import RunMetrics


def publish(folder: RunFolder, metrics: RunMetrics, report: str, write_model: Callable[[Path], None] | None) -> None:
    """`write_model` fills a new folder with the final model. It is None if no stage was promoted.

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
    """Replace only the files that differ, which leaves alone any that the user has added."""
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
