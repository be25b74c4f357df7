"""The lock that lets only one export or review write to a folder at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fctrain.errors import FctrainError

LOCK_FILE = ".fctrain.lock"


@contextmanager
def locked_output_folder(folder: Path) -> Iterator[None]:
    """Creates the folder if needed and holds its lock. Another thread or process that wants the lock is refused.

    The lock file is removed afterwards, because the folder is meant to be handed on. So is a new folder that has stayed
    empty. If the process is killed the file remains, but the operating system releases the lock.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise FctrainError(
            f"Another export or review is writing to {folder}. Wait for it, or choose another --out."
        ) from error
    with lock:
        try:
            yield
        finally:
            # This is safe while the lock is held, because filelock never acquires a file that has been deleted.
            (folder / LOCK_FILE).unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):  # rmdir fails if the folder has files, which is as intended
                    folder.rmdir()
