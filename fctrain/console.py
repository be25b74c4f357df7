"""Notices, warnings and progress bars. All go to stderr, which leaves stdout to results."""

import logging
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from typing import Generic, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_COUNTS = 10
ITEMS_PER_UPDATE = 2000

T = TypeVar("T")

log = logging.getLogger("fctrain")
# In a notebook, rich would otherwise send each line to the page as a block of HTML.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Writes control characters as escapes, so that text from a model, tool or server cannot command the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


class _Shared(Generic[T]):
    """A context manager that overlapping `with` blocks can share, on any threads, such as one display for several bars.

    The first block to enter opens the underlying context, and the last to leave closes it.
    """

    def __init__(self, open_context: Callable[[], AbstractContextManager[T]]) -> None:
        self._open_context = open_context
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._users = 0

    def __enter__(self) -> T:
        with self._lock:
            if not self._users:
                self._value = self._stack.enter_context(self._open_context())
            self._users += 1
            return self._value

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = escape_controls(record.getMessage())
        if record.levelno >= logging.WARNING:
            stderr.print(f"{record.levelname.lower()}: {message}", style="yellow")
        else:
            stderr.print(message)


def show_log() -> None:
    """Sends fctrain's log to stderr for the rest of the process. It is for commands and scripts, not the library."""
    log.handlers = [_Handler()]
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def _temporary_handler() -> Iterator[None]:
    if log.hasHandlers():
        yield
        return
    handler, level, propagate = _Handler(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    log.propagate = False  # a library may give the root logger a handler meanwhile, which would repeat each line
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


_NOTICES = _Shared(_temporary_handler)


@contextmanager
def show_notices() -> Iterator[None]:
    """Shows fctrain's log on stderr while a public function runs, unless the caller has configured logging.

    The logger is left as it was found. This also works as a decorator.
    """
    with _NOTICES:
        yield


def _open_display() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=600,
        redirect_stdout=False,  # what the caller prints must stay on stdout
    )


_DISPLAY = _Shared(_open_display)  # a terminal has room for one live display, so each bar is a line of this one


def progress(title: str, total: int, done: int = 0) -> AbstractContextManager[Callable[..., None]]:
    """Returns a context manager that shows progress towards `total`, starting from `done`.

    It yields `advance(count=1, note="")`, to be called as work is finished. A terminal shows a bar. A log file or a
    notebook gets a line every 30 seconds.
    """
    # A notebook sets FORCE_COLOR, which rich takes for a terminal, so the stream itself is asked too.
    if stderr.is_terminal and stderr.file.isatty() and log.isEnabledFor(logging.INFO):
        return _progress_bar(title, total, done)
    return _progress_lines(title, total, done)


def tracked(title: str, items: Collection[T]) -> Iterator[T]:
    """Yields the items, and shows the progress through them if there are enough to keep a person waiting."""
    if len(items) < ITEMS_PER_UPDATE:
        yield from items
        return
    with progress(title, len(items)) as advance:
        for count, item in enumerate(items, 1):
            yield item
            if count % ITEMS_PER_UPDATE == 0:
                advance(ITEMS_PER_UPDATE)


def counted(title: str, items: Iterable[T]) -> Iterator[T]:
    """Yields items whose number is not known beforehand, and logs now and then how many there have been."""
    printed = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - printed >= SECONDS_BETWEEN_COUNTS:
            printed = time.monotonic()
            log.info("%s: %d so far.", title, count)


@contextmanager
def _progress_bar(title: str, total: int, done: int) -> Iterator[Callable[..., None]]:
    with _DISPLAY as display:
        task = display.add_task(title, total=total, completed=done, note="")

        def advance(count: int = 1, note: str = "") -> None:
            display.update(task, advance=count, note=note)

        try:
            yield advance
        finally:
            display.remove_task(task)


@contextmanager
def _progress_lines(title: str, total: int, done: int) -> Iterator[Callable[..., None]]:
    started = printed = time.monotonic()
    advanced = 0

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal advanced, printed
        advanced += count
        now = time.monotonic()
        if advanced and now - printed >= SECONDS_BETWEEN_LINES:
            printed = now
            left = timedelta(seconds=round((now - started) / advanced * (total - done - advanced)))
            log.info("%s", f"{title}: {done + advanced}/{total}, {left} left. {note}".strip())

    yield advance
