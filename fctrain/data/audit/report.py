"""The result of `fctrain.check_data`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fctrain.data.rows import Problem


@dataclass(frozen=True)
class TokenCounts:
    """Statistics of the lengths, in tokens, of the sequences that the rows would be trained as."""

    total: int
    median: int
    p95: int
    max: int
    trained_share: float  # the part of `total` that is in the loss mask, from 0 to 1


@dataclass(frozen=True)
class DataReport:
    """The statistics and problems that `fctrain data check` found. Most counts cover only the usable rows."""

    rows: int
    usable: int  # the rows without an error
    stages: dict[str, int]  # the conversations that are single_turn, multi_turn and multi_step
    pairs: int  # the preference pairs
    turns: dict[str, int]  # the trained turns that call, that decline the offered tools, and all other ones
    tools: dict[str, int]  # the calls of each tool, the most called first
    tokens: TokenCounts | None  # None unless a model was given
    problems: tuple[Problem, ...]
    # The distinct values of each kind, in usable and unusable rows: email, phone, card, chinese_id and api_key.
    personal_data: dict[str, int] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether every row is usable. There may still be warnings."""
        return self.usable == self.rows

    def as_dict(self) -> dict[str, Any]:
        """The JSON that `fctrain data check --json` prints."""
        return {
            "rows": self.rows,
            "usable": self.usable,
            "stages": dict(self.stages),
            "pairs": self.pairs,
            "turns": dict(self.turns),
            "tools": dict(self.tools),
            "personal_data": dict(self.personal_data),
            **({"tokens": asdict(self.tokens)} if self.tokens else {}),
            "problems": [problem.as_dict() for problem in self.problems],
        }

    def __repr__(self) -> str:
        """Shows only the number of problems, so that a notebook does not print thousands of them."""
        return (
            f"DataReport(rows={self.rows}, usable={self.usable}, stages={self.stages}, problems={len(self.problems)})"
        )
