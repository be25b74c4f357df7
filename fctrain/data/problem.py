"""What is wrong with a row of data, and where it is."""

from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that is wrong with a row. An "error" makes the row unusable, and a "warning" does not."""

    file: str  # `<rows>` for rows in memory
    row: int  # counts rows from 1
    code: str  # the kind of problem, such as "invalid_arguments"
    message: str
    line: int | None = None  # only JSON Lines has one
    severity: Severity = "error"

    @property
    def place(self) -> str:
        """The row's location for error messages, as in `orders.jsonl:41`. Outside JSON Lines, it counts rows."""
        return f"{self.file}:{self.line or self.row}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    def as_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("file", "row", "severity", "code", "message")}
