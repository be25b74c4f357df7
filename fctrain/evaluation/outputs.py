"""The folder that an evaluation writes to: results.json, junit.xml, report.html and the saved answers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.report.html import report_html
from fctrain.evaluation.report.junit import junit_xml
from fctrain.files import write_json, write_text
from fctrain.runs.folder import RECORD

RESULTS, JUNIT, REPORT, ANSWERS = OUTPUT_NAMES = ("results.json", "junit.xml", "report.html", "answers")


@contextmanager
def claim_output_folder(folder: Path, inputs: Iterable[Path]) -> Iterator[None]:
    """Locks an evaluation's output folder for the `with` block, and waits if another evaluation is using it.

    The last evaluation's reports are removed, so that CI cannot show them if this one stops early. It raises if the
    folder is a training run, or if the results would overwrite one of the `inputs`.
    """
    for path in inputs:
        if path.expanduser().resolve() == (folder / RESULTS).resolve():
            raise FctrainError(f"The results would overwrite {path}. Choose another --out.")
    if (folder / RECORD).exists():
        raise FctrainError(f"{folder} is a training run, and has a report of its own. Choose another --out.")
    if folder.exists() and not folder.is_dir():
        raise FctrainError(f"{folder} is a file. --out takes a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".eval.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another evaluation that is using %s.", folder)
        held = lock.acquire()
    with held:
        for name in (RESULTS, JUNIT, REPORT):
            (folder / name).unlink(missing_ok=True)
        yield


def write_reports(evaluation: Evaluation, folder: Path) -> None:
    write_json(folder / RESULTS, evaluation.as_dict())
    write_text(folder / JUNIT, junit_xml(evaluation))
    write_text(folder / REPORT, report_html(evaluation))
