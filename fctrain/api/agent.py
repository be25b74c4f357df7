"""`Agent` and `Outcome`: the public interface to the agent loop, which `fctrain chat` also uses."""

import json
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fctrain.agent.prompt import DEFAULT_SYSTEM, fixed_tool_list
from fctrain.agent.routing import Groups, Router, check_groups
from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolCall, ToolSpec, User, untrained
from fctrain.chat.dialect import inert
from fctrain.chat.model import ChatModel, Request
from fctrain.chat.wire import message_dicts, row_dict
from fctrain.console import log
from fctrain.data.sources.tools import ToolSource, load_toolbox
from fctrain.errors import FctrainError
from fctrain.models.remote.extras import Extras
from fctrain.models.settings import ModelSettings
from fctrain.rollout.episode import Episode, run_episode
from fctrain.rollout.execution import TURN_TOKENS
from fctrain.rollout.guards import Guards, StopReason, fallback_reply
from fctrain.rollout.history import truncate_history
from fctrain.runs.prompt import PROMPT_FILE, TrainedPrompt, read_prompt
from fctrain.tools.toolbox import Toolbox, invalid_call_result, specs_of

Folder = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What `Agent.ask` returns for one request."""

    answer: str  # the model's answer, or the fallback reply if the agent was stopped
    stop_reason: str  # "answered", or the reason why the agent was stopped
    messages: list[dict[str, Any]]  # the whole conversation so far, in OpenAI's format but with `arguments` as objects

    def as_dict(self) -> dict[str, Any]:
        """Return what `fctrain chat --json` prints."""
        return asdict(self)


class Agent:
    """Lets a model run tools until it can answer, and remembers the conversation. Use it from one thread at a time.

    Args:
        model: A run folder, a model folder, a Hub name, or a served model such as `openai:NAME@URL`. Passing another
            agent's `model` attribute shares its weights.
        tools: A `Toolbox`, a list of `@tool` functions, or anything else that `load_toolbox` takes.
        system: The system prompt. The default is the one that the run was trained with, or else a general one.
        prompt_from: A run folder to take the system prompt and the tool list from. A served model needs this, because
            a server cannot say what its model was trained on.
        guards: The limits that stop the agent.
        groups: Maps each group's name to its tools' names. Routing then shows the model whole groups.
        embedder: A sentence-embedding model. Routing then compares meanings as well as words.
        route_anyway: Whether to route even if the run was trained on one fixed tool list.
        temperature: The sampling temperature. 0 is greedy decoding.
        max_new_tokens: The length limit of one turn of the model.
        extra_body, extra_headers: Fields and headers to add to each request to a server. A value of None removes one.
        on_message: A function that is called with each assistant and tool message as it is added.
        template_options: Variables of a local model's own chat template, as in `{"enable_thinking": False}`.
    """

    def __init__(
        self,
        model: Folder | ChatModel,
        tools: ToolSource,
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
        extra_body: Extras = None,
        extra_headers: Extras = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._toolbox = _toolbox_of(tools)
        self._guards = guards or Guards()
        self._temperature = temperature
        self._on_message = on_message
        specs = specs_of(self._toolbox)
        check_groups(groups or {}, specs)
        if isinstance(model, str | os.PathLike):
            from fctrain.models.specs import open_chat_model, specs_named

            settings = ModelSettings(max_new_tokens, template_options=template_options)
            [spec] = specs_named([os.fspath(model)], [], 0, extra_body=extra_body, extra_headers=extra_headers)
            model = open_chat_model(spec, settings)
        elif extra_body or extra_headers:
            raise FctrainError("extra_body and extra_headers go with a model's name. An open model keeps its own.")
        self.model = model

        trained = _trained_prompt(prompt_from, getattr(model, "folder", None))
        if system is None:
            system = DEFAULT_SYSTEM if trained.system is None else trained.system
        self._preamble = (System(_clean_text(system, "system prompt")),) if system.strip() else ()
        fixed = () if route_anyway else fixed_tool_list(trained.tools, specs)
        self._tools = fixed or specs
        self._router = None
        max_tools = self._guards.max_tools
        if not fixed and max_tools is not None and len(specs) > max_tools:
            self._router = _make_router(specs, max_tools, groups, embedder)
        elif groups or embedder:
            log.warning("The model is shown all of its %d tools, so nothing is routed.", len(self._tools))
        self.reset()

    def reset(self) -> None:
        """Forget the conversation, and begin a new one."""
        self._history: tuple[Message, ...] = self._preamble
        self._shown: set[ToolSpec] = set()
        self._stop_reasons: list[StopReason] = []

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The whole conversation, including old exchanges that the model is no longer shown."""
        return message_dicts(self._history)

    def ask(self, text: str) -> Outcome:
        """Send a user message, and run the model's calls until it answers or a guard stops it.

        Raises FctrainError if the text is empty or a request to the model fails. Any calls that were made before the
        failure stay in the conversation, which can be continued.
        """
        prompt = Conversation((*self._history, User(_clean_text(text, "request"))), self._tools)
        if self._router:
            visible = truncate_history(prompt, self._guards.max_history_chars)
            prompt = replace(prompt, tools=self._router.choose(visible))

        def run_call(call: ToolCall) -> str:
            # The toolbox also holds the tools that routing has hidden, and those must not run.
            return invalid_call_result(call, prompt.tools) or self._toolbox.run(call.name, call.arguments)

        def on_message(_: Message) -> None:
            self._report_last_message(episode.conversation.messages)

        request = Request(prompt, self._temperature, secrets.token_hex(8) if self._temperature else "")
        episode = Episode(self.model, request, run_call, self._guards, on_message=on_message)
        try:
            run_episode(episode)
        finally:
            if episode.stop_reason or episode.added:
                self._add_to_history(episode, text)
        if episode.stop_reason != StopReason.ANSWERED:
            self._report_last_message(self._history)
        return Outcome(self._history[-1].content, str(episode.stop_reason), self.messages)

    def save(self, path: Folder) -> None:
        """Append the conversation to a JSON Lines file as one row of training data, unless it is empty."""
        row = row_dict(Conversation(self._history, tuple(tool for tool in self._tools if tool in self._shown)))
        line = json.dumps(row | {"stop_reasons": self._stop_reasons}, ensure_ascii=False).encode() + b"\n"
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            if self._stop_reasons:
                file.seek(max(0, file.tell() - 1))  # an editor may have saved the last row without its line break
                file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)

    def _add_to_history(self, episode: Episode, request: str) -> None:
        """Add an episode's messages to the conversation.

        If the episode was stopped, the fallback reply is added too, and all of its turns get weight 0. They should not
        be trained on until someone has corrected them.
        """
        reason, added = episode.finish(), tuple(episode.added)
        if reason != StopReason.ANSWERED:
            fallback = Assistant(fallback_reply(self._guards, reason, episode.offending_tool, request))
            added = untrained([*added, fallback])
        self._history = episode.first_request.prompt.messages + added
        self._shown.update(episode.first_request.prompt.tools)
        self._stop_reasons.append(reason)

    def _report_last_message(self, messages: tuple[Message, ...]) -> None:
        if self._on_message:
            self._on_message(message_dicts(messages)[-1])


def _toolbox_of(tools: Any) -> Toolbox:
    """Loads files and configurations. A mistake in a list of functions raises what `Toolbox` raises for it."""
    sources = tools if isinstance(tools, list | tuple) else [tools]
    needs_loading = any(isinstance(source, str | os.PathLike | Mapping | type) for source in sources)
    return load_toolbox(tools) if needs_loading else Toolbox(tools)


def _clean_text(text: str, what: str) -> str:
    """Check that a user's text is usable, and neutralize any special tokens in it.

    A server applies the chat template itself, and would read such a token as the end of the turn.
    """
    if not text.strip():
        raise FctrainError(f"The {what} is empty.")
    if text != text.encode(errors="replace").decode():
        raise FctrainError(f"The {what} is not UTF-8 text.")
    return inert(TURN_TOKENS, text)


def _trained_prompt(prompt_from: Folder | None, model_folder: Path | None) -> TrainedPrompt:
    """The prompt of the run that `prompt_from` names, or else the one that the model's own folder holds, if any."""
    folder = prompt_from or model_folder
    prompt = read_prompt(Path(folder)) if folder else None
    if prompt_from and not prompt:
        raise FctrainError(f"{prompt_from} is not a run, and has no {PROMPT_FILE}.")
    return prompt or TrainedPrompt()


def _make_router(tools: tuple[ToolSpec, ...], limit: int, groups: Groups | None, embedder: Folder | None) -> Router:
    if not embedder:
        return Router(tools, limit, groups)
    from fctrain.models.local.embedder import Embedder

    return Router(tools, limit, groups, Embedder(os.fspath(embedder)))
