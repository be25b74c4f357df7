"""The errors that a user can do something about. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class FctrainError(Exception):
    """fctrain cannot go on. The message says where, what, and what to do."""


class RequestError(FctrainError):
    """One request to a model failed. Others may succeed, and this one is worth sending again if it is `retryable`."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class PromptTooLong(RequestError):
    """A prompt does not fit the model's context window, even without its earlier exchanges."""


class RowError(FctrainError):
    """One row of data is unusable. `code` names the kind of error, so that reports can count each kind."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def wrap_os_errors() -> Iterator[None]:
    """A context manager and decorator that turns any OSError, such as a missing file, into a FctrainError.

    The public functions use it, so that their callers have one exception to catch.
    """
    try:
        yield
    except BrokenPipeError:  # stdout was closed early, as by `head`, which the command line treats as success
        raise
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename and error.strerror else str(error)
        raise FctrainError(message) from error
