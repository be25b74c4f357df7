"""The errors that a user can do something about. The command line prints them without a traceback."""


class FctrainError(Exception):
    """fctrain cannot go on. The message says where, what, and what to do."""


class RequestError(FctrainError):
    """One request to a model failed. Others may succeed, and so may this one later if the fault is `retryable`."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class RowError(FctrainError):
    """One row of data is unusable. `code` names the kind of fault, for counting."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
