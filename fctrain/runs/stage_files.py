"""Reading and writing a stage's results.jsonl (a verdict for each held-out case) and history.json (its losses)."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fctrain.chat import strict_json
from fctrain.files import open_text, read_json, write_json_lines
from fctrain.runs.metrics import HeldOutSplit
from fctrain.runs.typed_json import parse_as
from fctrain.verify.verdict import Failure

History = list[dict[str, float]]  # what the trainer logged at each step


@dataclass(frozen=True, slots=True)
class StoredVerdict:
    """One line of results.jsonl: a held-out case, the model's output, and the verdict on it."""

    split: HeldOutSplit
    id: str
    stage: str  # the structure of the conversation, such as multi_turn
    kind: str  # call, decline, reply or task
    passed: bool
    failure: Failure | None
    message: str
    after: str  # the last message of the prompt
    expected: str
    output: str
    attempt: dict[str, Any] | None = None  # for a task, the whole answer, with its transcript
    case_digest: str | None = None  # of the case's messages and expected turn; earlier releases did not store it

    @property
    def case_key(self) -> tuple[str, str, str]:
        """A key by which the same case is found in two runs: its id, the prompt's last message and the expected turn.

        The data file's name is cut from the id, since the file may have moved between the runs.
        """
        return self.id.rpartition(":")[2], self.after, self.expected


def write_verdicts(path: Path, verdicts: Iterable[StoredVerdict]) -> None:
    rows, optional = (asdict(verdict) for verdict in verdicts), ("attempt", "case_digest")
    write_json_lines(path, ({key: value for key, value in row.items() if value or key not in optional} for row in rows))


def read_verdicts(path: Path) -> list[StoredVerdict]:
    with open_text(path) as file:
        return parse_as(list[StoredVerdict], [strict_json.parsed(line) for line in file], path)


def read_history(path: Path) -> History:
    return parse_as(History, read_json(path), path)
