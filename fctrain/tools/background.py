"""Runs a function on a daemon thread.

A tool that hangs must not keep the process from exiting, which it would on a `ThreadPoolExecutor`.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

R = TypeVar("R")


def in_background(work: Callable[[], R]) -> Future[R]:
    """Starts `work` on a new thread that sees the caller's context variables, and returns a future of its result."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 (future.result() raises it again)
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future
