"""What a model did with a case, and the file that keeps it as soon as it arrives.

Only an unfinished run's answers are used again. A server's model can change under the same name, and a regression
test that answered from a cache would never notice.
"""

import hashlib
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import Reply, Usage
from fctrain.errors import FctrainError, RequestError
from fctrain.files import append_json_line, read_appended_lines, write_text

FORMAT_VERSION = 1

_FINISHED = {"finished": True}


class Resume(StrEnum):
    UNFINISHED = "unfinished"
    ALWAYS = "always"
    NEVER = "never"


@dataclass(frozen=True, slots=True)
class Answer:
    replies: tuple[Reply, ...] = ()  # one, unless it is an episode
    results: tuple[str, ...] = ()  # of an episode's calls, in order
    intent: str | None = None  # from a classifier
    usage: Usage = field(default_factory=Usage)
    error: RequestError | None = None


@dataclass(frozen=True)
class AnswerFile:
    """JSON Lines: a heading, each answer under the key of its question, and a last line once the run is over."""

    path: Path
    saved: dict[str, Answer]

    def save(self, key: str, answer: Answer) -> None:
        replies = [_reply_dict(reply) for reply in answer.replies]
        entry = {"replies": replies, "results": answer.results, "intent": answer.intent, "usage": asdict(answer.usage)}
        append_json_line(self.path, {"key": key, **entry})

    def finish(self) -> None:
        append_json_line(self.path, _FINISHED)


def open_answers(folder: Path, name: str, identity: str, resume: Resume) -> AnswerFile:
    path = folder / f"{digest(identity)}.jsonl"
    entries = read_appended_lines(path)
    if resume == Resume.NEVER or not entries or (resume == Resume.UNFINISHED and entries[-1] == _FINISHED):
        write_text(path, strict_json.dumps({"format_version": FORMAT_VERSION, "model": name}))
        return AnswerFile(path, {})
    if entries[0].get("format_version") != FORMAT_VERSION:
        raise FctrainError(f"{path} is in a format that this fctrain does not know. Upgrade, or add --resume never.")
    return AnswerFile(path, {entry["key"]: _answer_of(entry) for entry in entries if "key" in entry})


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _reply_dict(reply: Reply) -> dict[str, Any]:
    entry = {"text": reply.text, "cut_off": reply.cut_off}
    if isinstance(turn := reply.turn, Malformed):
        return entry | {"malformed": turn.reason}
    return entry | {"content": turn.content, "calls": [{"name": c.name, "arguments": c.arguments} for c in turn.calls]}


def _answer_of(entry: dict[str, Any]) -> Answer:
    def turn_of(reply: dict[str, Any]) -> Assistant | Malformed:
        if "malformed" in reply:
            return Malformed(reply["malformed"])
        return Assistant(reply["content"], tuple(ToolCall.of(**call) for call in reply["calls"]))

    replies = tuple(Reply(reply["text"], turn_of(reply), reply["cut_off"]) for reply in entry["replies"])
    return Answer(replies, tuple(entry["results"]), entry["intent"], Usage(**entry["usage"]))
