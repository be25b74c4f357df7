"""The errors that a user can do something about. The command line prints them without a traceback."""


class FctrainError(Exception):
    """fctrain cannot go on. The message says where, what, and what to do."""


class RequestError(FctrainError):
    """One request to a server failed. Others may succeed."""


class RowError(FctrainError):
    """One row of data is unusable. `code` names the kind of fault, for counting."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
