"""Each assistant turn of a conversation is a case, given the true history before it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from fctrain.chat.conversation import Assistant, Conversation, ToolResult
from fctrain.data.rows import Row
from fctrain.data.stages import Stage, stage_of


class Kind(StrEnum):
    CALL = "call"
    DECLINE = "decline"  # or ask back: words are due, in answer to the user
    REPLY = "reply"  # words are due, after a tool's result


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    stage: Stage
    prompt: Conversation
    expected: Assistant

    @property
    def kind(self) -> Kind:
        if self.expected.calls:
            return Kind.CALL
        return Kind.REPLY if isinstance(self.prompt.messages[-1], ToolResult) else Kind.DECLINE


def cases_of(
    rows: Iterable[Row[Conversation]], fits: Callable[[Conversation], bool], limit: int | None = None
) -> tuple[list[Case], Counter[str]]:
    """The first `limit` cases, and a count of the turns that are not cases, by reason."""
    cases: dict[tuple[Conversation, Assistant], Case] = {}
    skipped: Counter[str] = Counter()
    for row in rows:
        for index, turn in row.item.trained_turns():
            prompt = row.item.before(index)
            if not prompt.tools or prompt.messages == prompt.preamble:
                skipped["no tool to decide on"] += 1
            elif (prompt, turn) in cases:
                skipped["repeated"] += 1
            elif limit is not None and len(cases) >= limit:
                skipped["over the cap"] += 1
            elif not fits(prompt):
                skipped["longer than the window"] += 1
            else:
                cases[prompt, turn] = Case(f"{row.file}:{row.number}#{index + 1}", stage_of(row.item), prompt, turn)
    return list(cases.values()), skipped
