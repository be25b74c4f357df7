"""Handling SIGTERM, which is how a scheduler or a launcher asks a run to stop.

Training saves a checkpoint, as trainers/interruption.py describes. Other work is saved as it goes, so it stops at once.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGTERM_EXIT_CODE = 128 + signal.SIGTERM


class Terminated(SystemExit):
    """Raised to stop a run that has received SIGTERM. It ends the process with that signal's usual exit code.

    `saved` is a sentence that tells the user which work was saved.
    """

    def __init__(self, saved: str) -> None:
        super().__init__(SIGTERM_EXIT_CODE)
        self.saved = saved

    def __str__(self) -> str:
        return self.saved


def stop_now() -> None:
    raise Terminated("Finished work is saved.")


@contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` if the process receives SIGTERM inside a `with` block, and then restores the earlier handler.

    Python lets only the main thread handle signals, so on any other thread this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)
