"""A model's answer to a query, and the file that saves each answer as it arrives so that generation can resume."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import Reply, Usage
from fctrain.console import log
from fctrain.errors import FctrainError, RequestError
from fctrain.files import append_json_line, write_text
from fctrain.rollout.outcome import AttemptOutcome

FORMAT_VERSION = 1


class Resume(StrEnum):
    """The values of `--resume`, which says when a model's saved answers are reused and not generated again.

    `fctrain eval` reuses only an unfinished evaluation's by default. A server's model can change under the same name,
    and a regression test that answered from a cache would never notice.
    """

    UNFINISHED = "unfinished"
    ALWAYS = "always"
    NEVER = "never"


@dataclass(frozen=True, slots=True)
class Answer:
    """Everything that a model produced for one query, or the error of a request that failed."""

    replies: tuple[Reply, ...] = ()  # one reply, or one for each turn of an episode
    tool_results: tuple[str, ...] = ()  # the results of an episode's calls, in order
    intent: str | None = None  # a classifier's label
    usage: Usage = field(default_factory=Usage)
    error: RequestError | None = None
    outcome: AttemptOutcome | None = None  # of an attempt at a task, which is judged while it is played


@dataclass(frozen=True)
class AnswerFile:
    """The JSONL file to which one model's answers are appended, so that an interrupted evaluation can resume.

    It has a header line, a line for each answer, and a last line once the evaluation has finished.
    """

    path: Path
    saved: dict[str, Answer]  # the answers that it held when it was opened, by `Query.key`

    def save(self, key: str, answer: Answer) -> None:
        append_json_line(self.path, _entry_of(key, answer))

    def mark_finished(self) -> None:
        append_json_line(self.path, {"finished": True})


def open_answers(path: Path, model_name: str, resume: Resume = Resume.ALWAYS) -> AnswerFile:
    """Opens a model's file of saved answers for appending, and keeps the intact ones that `resume` allows to be reused.

    Only one process may have a file open. Processes that share the work each open a file of their own in one folder.
    """
    saved: dict[str, Answer] = {}
    if resume != Resume.NEVER and path.exists():
        saved, finished = _read_file(path)
        if finished and resume == Resume.UNFINISHED:
            saved = {}
    entries = [{"format_version": FORMAT_VERSION, "model": model_name}]
    entries += [_entry_of(key, answer) for key, answer in saved.items()]
    write_text(path, "\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries))
    return AnswerFile(path, saved)


def read_answer_folder(folder: Path) -> dict[str, Answer]:
    """Returns the undamaged answers saved in a folder's JSONL files, or {} if the folder is missing.

    They are keyed by `Query.key`, the digest of what the model was asked. A multi-GPU run has a file for each process.
    """
    answers: dict[str, Answer] = {}
    for path in sorted(folder.glob("*.jsonl")):
        saved, _ = _read_file(path)
        answers |= saved
    return answers


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _read_file(path: Path) -> tuple[dict[str, Answer], bool]:
    """Returns a file's intact answers, and whether its last line says that the evaluation finished."""
    answers: dict[str, Answer] = {}
    finished, damaged = False, 0
    lines = [line for line in path.read_bytes().splitlines() if line.strip()]
    for line in lines:
        finished = False
        try:
            match json.loads(line):
                case {"format_version": int(version)}:
                    if version > FORMAT_VERSION:
                        raise FctrainError(f"{path} is in format {version}. Upgrade fctrain, or delete the file.")
                case {"finished": True}:
                    finished = True
                case {"key": str(key)} as entry:
                    answers[key] = answer_from_dict(entry)
                case _:
                    damaged += 1
        except (ValueError, KeyError, RecursionError):
            damaged += 1
    if damaged:
        log.warning("%s has %d damaged line(s). The answers that they held are generated again.", path, damaged)
    elif not lines:
        log.warning("%s is empty. The answers that it held are generated again.", path)
    return answers, finished


def _entry_of(key: str, answer: Answer) -> dict[str, Any]:
    entry = {"key": key} | answer_dict(answer)
    return entry | {"checksum": digest(json.dumps(entry))}


def answer_dict(answer: Answer) -> dict[str, Any]:
    """Returns an answer as JSON values, which `answer_from_dict` reads back."""
    entry: dict[str, Any] = {
        "replies": [_reply_entry(reply) for reply in answer.replies],
        "results": answer.tool_results,
        "intent": answer.intent,
        "usage": asdict(answer.usage),
    }
    return entry | {"outcome": answer.outcome.as_dict()} if answer.outcome else entry


def _reply_entry(reply: Reply) -> dict[str, Any]:
    entry: dict[str, Any] = {"text": reply.text, "cut_off": reply.cut_off}
    if isinstance(reply.turn, Malformed):
        return entry | {"malformed": reply.turn.reason}
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.turn.calls]
    entry |= {"content": reply.turn.content, "calls": calls}
    return entry | {"reasoning": reply.turn.reasoning} if reply.turn.reasoning else entry


def answer_from_dict(entry: dict[str, Any]) -> Answer:
    """Returns the answer in one parsed line of an answer file, or raises ValueError if the line is damaged.

    Lines that fctrain 0.1.0 wrote have no checksum, and are accepted without one.
    """
    checksum = entry.pop("checksum", None)
    if checksum is not None and checksum != digest(json.dumps(entry)):
        raise ValueError("the checksum does not match")
    match entry:
        case {
            "replies": list(replies),
            "results": list(results),
            "intent": str() | None as intent,
            "usage": {
                "seconds": float() | int() | None as seconds,
                "tokens": int() | None as tokens,
                "output_tokens": int() | None as output_tokens,
            },
        } if replies or intent is not None:
            usage = Usage(seconds, tokens, output_tokens)
            outcome = AttemptOutcome.from_dict(entry["outcome"]) if "outcome" in entry else None
            return Answer(tuple(map(_reply_of, replies)), tuple(results), intent, usage, outcome=outcome)
    raise ValueError("not an answer")


def _reply_of(entry: Any) -> Reply:
    match entry:
        case {"text": str(text), "cut_off": bool(cut_off), "malformed": str(reason)}:
            return Reply(text, Malformed(reason), cut_off)
        case {"text": str(text), "cut_off": bool(cut_off), "content": str(content), "calls": list(calls)}:
            turn = Assistant(content, tuple(map(_call_of, calls)), reasoning=entry.get("reasoning", ""))
            return Reply(text, turn, cut_off)
    raise ValueError("not a reply")


def _call_of(entry: Any) -> ToolCall:
    match entry:
        case {"name": str(name), "arguments": dict(arguments)}:
            return ToolCall.of(name, arguments)
    raise ValueError("not a call")
