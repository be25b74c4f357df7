"""The record of one finished attempt at a task, and its form as JSON in saved answers."""

from dataclasses import dataclass
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolSpec, untrained
from fctrain.chat.wire import message_dicts, message_from_dict
from fctrain.rollout.mistakes import Mistake
from fctrain.rollout.state import StateDifference
from fctrain.verify.verdict import Failure, Verdict


@dataclass(frozen=True, slots=True)
class AttemptOutcome:
    """How an attempt at a task went. An attempt ends with the first user turn that fails."""

    messages: tuple[Message, ...]  # the transcript, in which output that cannot be parsed stands as plain text
    verdict: Verdict
    last_turn: int  # the index of the task's turn in which it ended
    mistake: Mistake | None = None
    state_differences: tuple[StateDifference, ...] = ()
    reward: float | None = None

    def preference(self, tools: tuple[ToolSpec, ...]) -> Preference | None:
        """Returns the pair that prefers the correction to the first wrong action, or None if there is no correction."""
        if not self.mistake or not self.mistake.correction:
            return None
        wrong = self.messages[self.mistake.index]
        assert isinstance(wrong, Assistant)
        rejected = Assistant(wrong.content, wrong.calls)
        if rejected == self.mistake.correction:
            return None
        prompt = Conversation(untrained(self.messages[: self.mistake.index]), tools)
        return Preference(prompt, (self.mistake.correction,), (rejected,))

    def as_dict(self) -> dict[str, Any]:
        correction = self.mistake.correction if self.mistake else None
        return {
            "transcript": message_dicts(self.messages),
            "failure": str(self.verdict.failure) if self.verdict.failure else None,
            "message": self.verdict.message,
            "last_turn": self.last_turn,
            "first_wrong_action": self.mistake.index if self.mistake else None,
            "correction": message_dicts([correction])[0] if correction else None,
            "state_differences": [difference._asdict() for difference in self.state_differences],
            "reward": self.reward,
        }

    @staticmethod
    def from_dict(entry: dict[str, Any]) -> "AttemptOutcome":
        """Reads back what `as_dict` returned."""
        mistake = None
        if entry["first_wrong_action"] is not None:
            correction = message_from_dict(entry["correction"]) if entry["correction"] else None
            assert correction is None or isinstance(correction, Assistant)
            mistake = Mistake(entry["first_wrong_action"], correction)
        return AttemptOutcome(
            messages=tuple(map(message_from_dict, entry["transcript"])),
            verdict=Verdict(Failure(entry["failure"]) if entry["failure"] else None, entry["message"]),
            last_turn=entry["last_turn"],
            mistake=mistake,
            state_differences=tuple(StateDifference(**difference) for difference in entry["state_differences"]),
            reward=entry["reward"],
        )
