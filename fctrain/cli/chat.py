"""`fctrain chat`: its flags, and the agent that they describe."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from fctrain.agent.guards import Guards
from fctrain.agent.routing import Groups, check_groups
from fctrain.api.agent import Agent
from fctrain.cli import terminal
from fctrain.cli.options import add_limit, add_local_flags, add_request_flags, add_tool_limits, number_within, positive
from fctrain.data.sources.tools import load_toolbox
from fctrain.errors import FctrainError
from fctrain.files import open_text, read_json_or_yaml
from fctrain.models.settings import ModelSettings
from fctrain.tools.toolbox import Toolbox, merge_toolboxes, specs_of

DEMO_TOOLS = "fctrain.tools.demo"


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "chat",
        help="talk to a model that runs your tools",
        description='Example: fctrain chat --model runs/quickstart --ask "How warm is it in Oslo?". '
        "The tools really run. With --ask, exit 1 means that a guard stopped the agent.",
    )
    add, guards = parser.add_argument, Guards()
    kinds = "a Hub name, a model, adapter or run folder, or openai:, glm: or minimax:NAME[@URL][#KEY_VARIABLE]"
    add("--model", required=True, metavar="M", help=kinds)
    tools = "Python files or modules with @tool functions (default: the demo tools)"
    add("--tools", nargs="+", action="extend", metavar="T", help=tools)
    add("--ask", action="append", metavar="TEXT", help="answer this and end; repeat it for a conversation")
    add("--json", action="store_true", help="a line for each request: {answer, stop_reason, messages}")
    add("--log", type=Path, metavar="FILE", help="append each conversation to this JSON Lines file, as training data")
    system = parser.add_mutually_exclusive_group().add_argument
    system("--system", metavar="TEXT", help="default: a run's own, or else one that says to ask when unsure")
    system("--system-file", type=Path, metavar="FILE")
    add("--prompt-from", metavar="RUN", help="for a served model: use this run's system prompt and tool list")

    add = (group := parser.add_argument_group("guards")).add_argument
    turns, width = guards.max_turns, guards.max_parallel_calls
    add("--max-turns", type=positive, default=turns, metavar="N", help="for one request (default: %(default)s)")
    add_limit(group, "--max-repeats", "consecutive turns that call one tool")
    add("--max-parallel-calls", type=positive, default=width, metavar="N", help="default: %(default)s")
    add_tool_limits(group)
    add_limit(group, "--max-history-chars", "older exchanges are not shown to the model")
    add_limit(group, "--max-tools", "with more, the agent routes")
    add("--stop-on-invalid", dest="retry_invalid", action="store_false", help="at an unknown tool or bad arguments")
    add("--stop-on-malformed", dest="retry_malformed", action="store_false", help="at a call that cannot be read")
    add("--fallback", metavar="TEXT", help="the reply when a guard stops the agent")

    add = parser.add_argument_group("routing").add_argument
    add("--groups", type=Path, metavar="FILE", help="a JSON or YAML map from each group's name to its tools' names")
    add("--embedder", metavar="M", help="a sentence-embedding model, to route by meaning as well as by words")
    add("--route-anyway", action="store_true", help="even a run that was trained on one fixed tool list")

    group = parser.add_argument_group("the model")
    add = group.add_argument
    add("--temperature", type=number_within(0, 2), default=0.0, metavar="X", help="default: 0, which is greedy")
    longest = ModelSettings().max_new_tokens
    add("--max-new-tokens", type=positive, default=longest, metavar="N", help="default: %(default)s")
    add("--base-url", metavar="URL", help="a served model's")
    add_request_flags(group)
    add_local_flags(group)
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.cli.options import settings_of
    from fctrain.models.specs import open_chat_model, specs_named

    # All else is read first, so that a typo need not wait for a model's download.
    guards = Guards(**{field.name: getattr(options, field.name) for field in fields(Guards)})
    toolbox = _toolbox(options.tools or [DEMO_TOOLS])
    groups = _groups(options.groups.expanduser(), toolbox) if options.groups else None
    system = _text(options.system_file.expanduser()) if options.system_file else options.system
    if options.log and options.log.suffix.lower() != ".jsonl":
        raise FctrainError(f"--log {options.log}: rows are appended as JSON Lines, so name a .jsonl file.")
    [spec] = specs_named([options.model], [options.base_url] if options.base_url else [], options.temperature)
    agent = Agent(
        open_chat_model(spec, settings_of(options)),
        toolbox,
        system=system,
        prompt_from=options.prompt_from,
        guards=guards,
        groups=groups,
        embedder=options.embedder,
        route_anyway=options.route_anyway,
        temperature=options.temperature,
        on_message=terminal.show_step,
    )
    chat = terminal.Chat(agent, options.json, options.log)
    return chat.answer_all(options.ask) if options.ask else chat.converse()


def _toolbox(names: list[str]) -> Toolbox:
    try:
        return merge_toolboxes(map(load_toolbox, dict.fromkeys(names)))
    except ValueError as error:
        raise FctrainError(f"In {' and '.join(names)}, {error}.") from error


def _groups(path: Path, toolbox: Toolbox) -> Groups:
    found = read_json_or_yaml(path)
    if not isinstance(found, dict) or not found:
        raise FctrainError(f"{path} must map each group's name to a list of its tools' names.")
    try:
        check_groups(groups := {str(name): tools for name, tools in found.items()}, specs_of(toolbox))
    except FctrainError as error:
        raise FctrainError(f"{path}: {error}") from error
    return groups


def _text(path: Path) -> str:
    with open_text(path) as file:
        return file.read().strip()
