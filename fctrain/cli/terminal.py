"""The chat in a terminal. Answers go to stdout; calls, results and notices go to stderr."""

import io
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fctrain.agent.guards import StopReason
from fctrain.api.agent import Agent
from fctrain.chat.conversation import ToolCall
from fctrain.cli.output import print_json
from fctrain.console import log, stderr
from fctrain.errors import FctrainError
from fctrain.tools.failures import is_error_result

HELP = "/new begins a new conversation. Ctrl-C stops an answer. /exit or Ctrl-D leaves."

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show_step(message: dict[str, Any]) -> None:
    if message["role"] == "tool":
        failed = is_error_result(message["content"])
        stderr.print(_visible(f"  ← {message['content']}"), style="yellow" if failed else "dim")
    elif calls := [entry["function"] for entry in message.get("tool_calls", ())]:
        lines = [message["content"].strip(), *(f"→ {ToolCall.of(call['name'], call['arguments'])}" for call in calls)]
        stderr.print(_visible("\n".join(f"  {line}" for line in lines if line)), style="cyan")


def _visible(text: str) -> str:
    """A terminal would obey the control characters in a model's or a tool's text."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


@dataclass(frozen=True)
class Chat:
    agent: Agent
    as_json: bool
    log_file: Path | None

    def __post_init__(self) -> None:
        """A byte or a character that the locale lacks must not end the chat."""
        for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors=errors)

    def answer_all(self, requests: Sequence[str]) -> int:
        with self._logged():
            return max(map(self._answer, requests))

    def converse(self) -> int:
        """A person can try again after an error. Lines from a pipe are as --ask."""
        if at_terminal := sys.stdin.isatty():
            stderr.print(HELP, style="dim")
        code = 0
        with self._logged():
            for line in _typed() if at_terminal else (line.lstrip("\ufeff").strip() for line in sys.stdin):
                try:
                    if line in ("/exit", "/quit"):
                        break
                    code = max(code, self._obey(line))
                except (FctrainError, KeyboardInterrupt) as error:
                    if not at_terminal:
                        raise
                    log.error("%s", error) if isinstance(error, FctrainError) else stderr.print(" Interrupted.")
        return 0 if at_terminal else code

    def _obey(self, line: str) -> int:
        if line == "/new":
            self._save()
            self.agent.reset()
        elif re.fullmatch("/[a-z]+", line):
            stderr.print(HELP, style="dim")
        elif line:
            return self._answer(line)
        return 0

    def _answer(self, request: str) -> int:
        with redirect_stdout(sys.stderr):  # what a tool prints is not the answer
            outcome = self.agent.ask(request)
        if stopped := outcome.stop_reason != StopReason.ANSWERED:
            log.warning("The agent was stopped: %s.", outcome.stop_reason)
        print_json(asdict(outcome)) if self.as_json else print(_visible(outcome.answer.strip()))
        sys.stdout.flush()
        return int(stopped)

    @contextmanager
    def _logged(self) -> Iterator[None]:
        """The conversation is saved however it ends, even when the terminal's window is closed."""
        self._save()  # which is empty, and so only shows that the file can be written
        endings = (signal.SIGHUP, signal.SIGTERM) if self.log_file else ()
        before = {ending: signal.signal(ending, lambda number, _: sys.exit(128 + number)) for ending in endings}
        try:
            yield
        finally:
            self._save()
            for ending, handler in before.items():
                signal.signal(ending, handler)

    def _save(self) -> None:
        if self.log_file:
            self.agent.save(self.log_file)


def _typed() -> Iterator[str]:
    with suppress(ImportError):  # not every Python has it
        import readline  # noqa: F401 (it gives `input` line editing, and the earlier lines)

    while True:
        try:
            # With stdout in a file, `input` would write its prompt there.
            stderr.print("" if sys.stdout.isatty() else "> ", end="")
            yield input("> " if sys.stdout.isatty() else "").strip()
        except KeyboardInterrupt:
            stderr.print("\n/exit or Ctrl-D leaves.", style="dim")
        except EOFError:
            stderr.print()
            return
