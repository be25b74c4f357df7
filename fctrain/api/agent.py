"""`Agent`: a model, its tools, and one conversation. It stands above the other folders, since it opens runs too."""

import json
import os
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fctrain.agent.guards import Guards, StopReason, fallback_reply
from fctrain.agent.history import recent
from fctrain.agent.loop import Episode, run_episodes
from fctrain.agent.prompt import DEFAULT_SYSTEM, TrainedPrompt, trained_list
from fctrain.agent.results import TURN_TOKENS
from fctrain.agent.routing import Groups, Router, check_groups
from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolCall, ToolSpec, User, untrained
from fctrain.chat.dialect import inert
from fctrain.chat.model import ChatModel, Request
from fctrain.chat.wire import message_dicts, row_dict
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.models.settings import ModelSettings
from fctrain.tools.decorator import Tool
from fctrain.tools.toolbox import Toolbox, invalid_call_result, specs_of

Folder = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Outcome:
    answer: str  # the model's, or the fallback reply
    stop_reason: str  # "answered", or the guard that stopped it
    messages: list[dict[str, Any]]  # the whole conversation so far, in OpenAI's shapes with `arguments` as objects


class Agent:
    """Lets a model run tools until it can answer, and remembers the conversation. It is for one thread at a time.

    `model` is what `--model` takes, or another agent's `model`, to share its weights.
    """

    def __init__(
        self,
        model: Folder | ChatModel,
        tools: Toolbox | Iterable[Tool[..., Any]],
        *,
        system: str | None = None,
        prompt_from: Folder | None = None,
        guards: Guards | None = None,
        groups: Groups | None = None,
        embedder: Folder | None = None,
        route_anyway: bool = False,
        temperature: float = 0.0,
        max_new_tokens: int = ModelSettings().max_new_tokens,
        on_message: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self._toolbox = tools if isinstance(tools, Toolbox) else Toolbox(tools)
        self._guards, self._temperature, self._on_message = guards or Guards(), temperature, on_message
        check_groups(groups or {}, specs := specs_of(self._toolbox))
        if isinstance(model, str | os.PathLike):
            from fctrain.models.specs import open_chat_model, read_spec

            model = open_chat_model(read_spec(os.fspath(model)), ModelSettings(max_new_tokens))
        self.model = model

        trained = _trained_prompt(prompt_from, getattr(model, "folder", None))
        system = next(text for text in (system, trained.system, DEFAULT_SYSTEM) if text is not None)
        self._preamble = (System(_checked(system, "system prompt")),) if system.strip() else ()
        fixed = () if route_anyway else trained_list(trained.tools, specs)
        self._tools, self._router = fixed or specs, None
        if not fixed and len(specs) > (self._guards.max_tools or len(specs)):
            self._router = _router(specs, self._guards, groups, embedder)
        elif groups or embedder:
            log.warning("The model is shown all of its %d tools, so nothing is routed.", len(self._tools))
        self.reset()

    def reset(self) -> None:
        """Begin a new conversation."""
        self._history: tuple[Message, ...] = self._preamble
        self._shown: set[ToolSpec] = set()
        self._stop_reasons: list[StopReason] = []

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The whole conversation, even what the model is no longer shown."""
        return message_dicts(self._history)

    def ask(self, text: str) -> Outcome:
        """Raises FctrainError if the model cannot be asked. Calls that were made by then stay in the conversation."""
        prompt = Conversation((*self._history, User(_checked(text, "request"))), self._tools)
        if self._router:
            prompt = replace(prompt, tools=self._router.choose(recent(prompt, self._guards.max_history_chars)))

        def run(call: ToolCall) -> str:
            return invalid_call_result(call, prompt.tools) or self._toolbox.run(call.name, call.arguments)

        def show(_: Message) -> None:
            self._tell(episode.conversation.messages)

        opening = Request(prompt, self._temperature, secrets.token_hex(8) if self._temperature else "")
        episode = Episode(opening, run, self._guards, on_message=show)
        try:
            run_episodes(self.model, [episode])
        finally:
            if episode.stop_reason or episode.added:
                self._keep(episode, text)
        if episode.stop_reason != StopReason.ANSWERED:
            self._tell(self._history)
        return Outcome(self._history[-1].content, str(episode.stop_reason), self.messages)

    def save(self, path: Folder) -> None:
        """Append the conversation to a JSON Lines file, as one row of training data. An empty one adds nothing."""
        row = row_dict(Conversation(self._history, tuple(tool for tool in self._tools if tool in self._shown)))
        line = json.dumps(row | {"stop_reasons": self._stop_reasons}, ensure_ascii=False).encode() + b"\n"
        (path := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            if self._stop_reasons:
                file.seek(max(0, file.tell() - 1))  # an editor may have saved the last row without its line break
                file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)

    def _keep(self, episode: Episode, request: str) -> None:
        """Nothing of a request that failed is fit to train on until someone has corrected it."""
        reason, added = episode.finish(), tuple(episode.added)
        if reason != StopReason.ANSWERED:
            added = untrained([*added, Assistant(fallback_reply(self._guards, reason, episode.culprit, request))])
        self._history = episode.opening.prompt.messages + added
        self._shown.update(episode.opening.prompt.tools)
        self._stop_reasons.append(reason)

    def _tell(self, messages: tuple[Message, ...]) -> None:
        if self._on_message:
            self._on_message(message_dicts(messages)[-1])


def _checked(text: str, what: str) -> str:
    """A server renders the prompt itself, and would take a marker in the text for the end of a turn."""
    if not text.strip():
        raise FctrainError(f"The {what} is empty.")
    if text != text.encode(errors="replace").decode():
        raise FctrainError(f"The {what} is not UTF-8 text.")
    return inert(TURN_TOKENS, text)


def _trained_prompt(named: Folder | None, own: Path | None) -> TrainedPrompt:
    if not (folder := named or own):
        return TrainedPrompt()
    from fctrain.training.prompt import PROMPT_FILE, read_prompt

    if not (found := read_prompt(Path(folder))) and named:
        raise FctrainError(f"{named} is not a run, and has no {PROMPT_FILE}.")
    return found or TrainedPrompt()


def _router(tools: tuple[ToolSpec, ...], guards: Guards, groups: Groups | None, embedder: Folder | None) -> Router:
    assert guards.max_tools
    if not embedder:
        return Router(tools, guards.max_tools, groups)
    from fctrain.models.local.embedder import Embedder

    return Router(tools, guards.max_tools, groups, Embedder(os.fspath(embedder)))
