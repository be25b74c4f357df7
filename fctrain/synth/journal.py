"""Saves each conversation that a teacher model writes, so that an interrupted job does not pay for it again.

The journal is a JSON Lines file beside the output. Its first line holds the settings. Every later line is one attempt:
`{number, kind, row}` if it made a row, or `{number, kind, code, message}` if it was dropped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fctrain.chat import strict_json
from fctrain.errors import FctrainError
from fctrain.files import append_json_line, read_appended_lines
from fctrain.synth.kinds import ConversationKind

JOURNAL_FORMAT = 1


@dataclass(frozen=True, slots=True)
class SynthesisAttempt:
    """One try at generating a conversation: either the row that it made, or the reason why it was dropped."""

    kind: ConversationKind
    row: dict[str, Any] | None = None
    code: str = ""
    message: str = ""


@dataclass(frozen=True)
class Journal:
    """The file in which a teacher's attempts at conversations are saved, so that generation can be resumed.

    `saved` holds the attempts that were in the file when it was opened, by their number.
    """

    path: Path
    saved: dict[int, SynthesisAttempt]

    def save(self, number: int, attempt: SynthesisAttempt) -> None:
        details = {"row": attempt.row} if attempt.row else {"code": attempt.code, "message": attempt.message}
        append_json_line(self.path, {"number": number, "kind": attempt.kind, **details})

    def has_all_rows_of(self, output: Path) -> bool:
        """Whether every row of the `output` file was generated as it stands, so overwriting it loses no edits."""
        saved_rows = {strict_json.dumps(attempt.row).encode() for attempt in self.saved.values() if attempt.row}
        return saved_rows.issuperset(output.read_bytes().splitlines())


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.progress")


@contextmanager
def open_journal(path: Path, settings: dict[str, Any]) -> Iterator[Journal]:
    """Opens and locks the file that saves a teacher's generated conversations for resuming, and creates it if needed.

    Raises FctrainError if it holds attempts that were made with other `settings`, or if another process has it open.
    """
    header = {"format_version": JOURNAL_FORMAT, **settings}
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout as error:
        raise FctrainError(f"Another process is writing {path}.") from error
    with lock:
        saved_header, *entries = read_appended_lines(path) or [header]
        if not entries:
            path.write_text(strict_json.dumps(header), encoding="utf-8")
        elif changed := [key for key in header if saved_header.get(key) != header[key]]:
            raise FctrainError(
                f"{path} was begun with another {', '.join(changed)}. Delete it, or choose another output file."
            )
        yield Journal(path, {entry["number"]: _read_attempt(entry) for entry in entries})


def _read_attempt(entry: dict[str, Any]) -> SynthesisAttempt:
    kind = ConversationKind(entry["kind"])
    return SynthesisAttempt(kind, entry.get("row"), entry.get("code", ""), entry.get("message", ""))
