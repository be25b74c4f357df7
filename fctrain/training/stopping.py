"""SIGTERM, which is how a scheduler or a launcher asks a run to make way.

Training finishes its step and saves a checkpoint. All other work is saved as it goes, and so stops at once.
"""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Terminated(BaseException):
    """Like KeyboardInterrupt, it passes through the libraries' handlers. The message says what was saved."""


def stop_now() -> None:
    raise Terminated("Finished work is saved.")


@contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
