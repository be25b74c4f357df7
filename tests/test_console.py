import importlib
import io
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from rich.console import Console

from fctrain import console
from fctrain.console import log, progress, show_notices


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_notices_are_shown_until_the_last_of_two_calls_ends_and_the_logger_is_restored(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    log.setLevel(logging.NOTSET)
    first, second = show_notices(), show_notices()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        log.info("Reading.")
        log.warning("Odd.")
    assert capsys.readouterr() == ("", "Reading.\nwarning: Odd.\n")
    assert (log.handlers, log.level, log.propagate) == ([], logging.NOTSET, True)


def test_a_caller_who_has_configured_logging_gets_the_records_instead(caplog, capsys):
    with show_notices():
        log.warning("Odd.")
    assert caplog.messages == ["Odd."] and capsys.readouterr() == ("", "")


def test_two_threads_share_the_terminal_and_leave_stdout_alone(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "stderr", Console(file=(terminal := Terminal()), force_terminal=True))
    both, streams = Barrier(2), (sys.stdout, sys.stderr)

    def work(title):
        with progress(title, 2) as advance:
            both.wait(60)
            advance()
            return sys.stdout

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, ["Scoring", "Mining"])) == [sys.stdout] * 2
    assert "Scoring" in terminal.getvalue() and "Mining" in terminal.getvalue()
    assert (sys.stdout, sys.stderr) == streams


def test_a_notebook_gets_lines_in_place_of_a_bar(monkeypatch, caplog):
    monkeypatch.setattr(console, "stderr", Console(file=(page := io.StringIO()), force_terminal=True))
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0)
    with progress("Scoring", 2) as advance:
        advance()
    assert caplog.messages[0].startswith("Scoring: 1/2") and not page.getvalue()


def test_a_caller_is_not_warned_of_a_cpu_kernel_that_fctrain_does_not_use(caplog):
    importlib.import_module("fctrain.models.local")
    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")
    with caplog.at_level(logging.WARNING, logger.name):
        logger.warning("Failed to load CPU gemm_4bit_forward from kernels-community: %s.", "offline")
        logger.warning("Something else.")
    assert caplog.messages == ["Something else."]
