"""The terminal interface of `fctrain chat`. Answers go to stdout. Calls, results and notices go to stderr."""

import io
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.api.agent import Agent
from fctrain.chat.conversation import ToolCall
from fctrain.cli.output import print_json
from fctrain.console import escape_controls, log, stderr
from fctrain.errors import FctrainError
from fctrain.rollout.guards import StopReason
from fctrain.tools.failures import is_error_result

HELP = "/new begins a new conversation. Ctrl-C stops an answer. /exit or Ctrl-D leaves."


def print_step(message: dict[str, Any]) -> None:
    """Prints the tool calls or the tool result in one of the agent's messages to stderr, so the user sees it work."""
    if message["role"] == "tool":
        failed = is_error_result(message["content"])
        stderr.print(escape_controls(f"  ← {message['content']}"), style="yellow" if failed else "dim")
    elif calls := [entry["function"] for entry in message.get("tool_calls", ())]:
        lines = [message["content"].strip(), *(f"→ {ToolCall.of(call['name'], call['arguments'])}" for call in calls)]
        stderr.print(escape_controls("\n".join(f"  {line}" for line in lines if line)), style="cyan")


@dataclass(frozen=True)
class ChatSession:
    """Passes a user's requests to an agent, prints the answers, and saves each conversation to the log file."""

    agent: Agent
    as_json: bool
    log_file: Path | None

    def __post_init__(self) -> None:
        # A byte or a character that the locale's encoding lacks must not end the chat with an exception.
        for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors=errors)

    def answer_all(self, requests: Sequence[str]) -> int:
        """Answers the requests as one conversation, and returns the exit code.

        That is 1 if a limit such as --max-turns stopped the agent before it answered any one of them, and otherwise 0.
        """
        with self._saving_on_exit():
            return max(map(self._answer, requests))

    def read_stdin(self) -> int:
        """Answers each line of stdin as a request to the agent, and returns the exit code.

        At a terminal an error is printed, the user can try again, and the code is 0. With a pipe an error ends the
        chat, and the code is 1 if a limit such as --max-turns stopped the agent.
        """
        at_terminal = sys.stdin.isatty()
        if at_terminal:
            stderr.print(HELP, style="dim")
        lines = _typed_lines() if at_terminal else (line.lstrip("\ufeff").strip() for line in sys.stdin)
        code = 0
        with self._saving_on_exit():
            for line in lines:
                try:
                    if line in ("/exit", "/quit"):
                        break
                    code = max(code, self._handle_line(line))
                except (FctrainError, KeyboardInterrupt) as error:
                    if not at_terminal:
                        raise
                    if isinstance(error, FctrainError):
                        log.error("%s", error)
                    else:
                        stderr.print(" Interrupted.")
        return 0 if at_terminal else code

    def _handle_line(self, line: str) -> int:
        if line == "/new":
            self._save()
            self.agent.reset()
        elif re.fullmatch("/[a-z]+", line):
            stderr.print(HELP, style="dim")
        elif line:
            return self._answer(line)
        return 0

    def _answer(self, request: str) -> int:
        with redirect_stdout(sys.stderr):  # keeps what a tool prints out of the answer
            outcome = self.agent.ask(request)
        stopped = outcome.stop_reason != StopReason.ANSWERED
        if stopped:
            log.warning("The agent was stopped: %s.", outcome.stop_reason)
        if self.as_json:
            print_json(outcome.as_dict())
        else:
            print(escape_controls(outcome.answer.strip()))
        sys.stdout.flush()
        return 1 if stopped else 0

    @contextmanager
    def _saving_on_exit(self) -> Iterator[None]:
        """Saves the conversation to the --log file however the `with` block ends, even if the terminal is closed."""
        self._save()  # there is nothing to save yet, but this fails early if the file cannot be written
        signals = (signal.SIGHUP, signal.SIGTERM) if self.log_file else ()
        old_handlers = {name: signal.signal(name, lambda number, _: sys.exit(128 + number)) for name in signals}
        try:
            yield
        finally:
            self._save()
            for name, handler in old_handlers.items():
                signal.signal(name, handler)

    def _save(self) -> None:
        if self.log_file:
            self.agent.save(self.log_file)


def _typed_lines() -> Iterator[str]:
    """Yields each line that the user types at the `>` prompt, until Ctrl-D. Ctrl-C only discards the current line."""
    with suppress(ImportError):  # not every Python build has readline
        import readline  # noqa: F401 (importing it gives `input` line editing and history)

    while True:
        try:
            # If stdout is redirected to a file, the prompt goes to stderr, because `input` would write it to the file.
            stderr.print("" if sys.stdout.isatty() else "> ", end="")
            yield input("> " if sys.stdout.isatty() else "").strip()
        except KeyboardInterrupt:
            stderr.print("\n/exit or Ctrl-D leaves.", style="dim")
        except EOFError:
            stderr.print()
            return
