"""`fctrain chat`: builds an `Agent` from the flags, and hands it to the terminal session in `terminal.py`."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from fctrain.agent.routing import load_groups
from fctrain.api.agent import Agent
from fctrain.cli import terminal
from fctrain.cli.options import add_limit, add_local_flags, add_request_flags, add_tool_limits, number_within, positive
from fctrain.data.sources.tools import load_toolbox
from fctrain.errors import FctrainError
from fctrain.files import open_text
from fctrain.models.settings import ModelSettings
from fctrain.rollout.guards import Guards
from fctrain.tools.toolbox import specs_of

DEMO_TOOLS = "fctrain.demo.tools"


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
    tools = "Python tools, MCP configurations, or OpenAPI files as FILE@BASE_URL (default: the demo tools)"
    add("--tools", nargs="+", action="extend", metavar="T", help=tools)
    add("--ask", action="append", metavar="TEXT", help="answer this request and exit; can be repeated")
    add("--json", action="store_true", help="print a line for each request: {answer, stop_reason, messages}")
    add("--log", type=Path, metavar="FILE", help="append each conversation to this JSON Lines file, as training data")
    system = parser.add_mutually_exclusive_group().add_argument
    system("--system", metavar="TEXT", help="the system prompt (default: the run's, or a general one)")
    system("--system-file", type=Path, metavar="FILE", help="read the system prompt from this file")
    add("--prompt-from", metavar="RUN", help="for a served model: use this run's system prompt and tool list")

    group = parser.add_argument_group("guards")
    add = group.add_argument
    about = "the model's turns for one request (default: %(default)s)"
    add("--max-turns", type=positive, default=guards.max_turns, metavar="N", help=about)
    add_limit(group, "--max-repeats", "consecutive turns that may make the same call")
    about = "calls that run at the same time (default: %(default)s)"
    add("--max-parallel-calls", type=positive, default=guards.max_parallel_calls, metavar="N", help=about)
    add_tool_limits(group)
    add_limit(group, "--max-history-chars", "how much of the conversation the model is shown")
    add_limit(group, "--max-tools", "with more tools than this, the model is shown those that fit the request")
    add("--stop-on-invalid", dest="retry_invalid", action="store_false", help="do not retry after an invalid call")
    add("--stop-on-malformed", dest="retry_malformed", action="store_false", help="do not retry an unreadable call")
    add("--fallback", metavar="TEXT", help="the reply when a guard stops the agent")

    add = parser.add_argument_group("routing").add_argument
    add("--groups", type=Path, metavar="FILE", help="a JSON or YAML map from each group's name to its tools' names")
    add("--embedder", metavar="M", help="a sentence-embedding model, to route by meaning as well as by words")
    add("--route-anyway", action="store_true", help="route even if the run was trained on one fixed tool list")

    group = parser.add_argument_group("the model")
    add = group.add_argument
    add("--temperature", type=number_within(0, 2), default=0.0, metavar="X", help="default: 0, which is greedy")
    longest = ModelSettings().max_new_tokens
    add("--max-new-tokens", type=positive, default=longest, metavar="N", help="default: %(default)s")
    add("--base-url", metavar="URL", help="the URL of a served model")
    add_request_flags(group)
    add_local_flags(group)
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.cli.options import settings_of
    from fctrain.models.specs import open_chat_model, specs_named

    # The files are read before the model is opened, so that a typo is reported before a long download.
    guards = Guards(**{field.name: getattr(options, field.name) for field in fields(Guards)})
    toolbox = load_toolbox(dict.fromkeys(options.tools or [DEMO_TOOLS]).keys())  # a file named twice is loaded once
    groups = load_groups(options.groups.expanduser(), specs_of(toolbox)) if options.groups else None
    system = options.system
    if options.system_file:
        with open_text(options.system_file.expanduser()) as file:
            system = file.read().strip()
    if options.log and options.log.suffix.lower() != ".jsonl":
        raise FctrainError(f"--log {options.log}: rows are appended as JSON Lines, so name a .jsonl file.")
    [spec] = specs_named(
        [options.model],
        [options.base_url] if options.base_url else [],
        options.temperature,
        extra_body=options.extra_body,
        extra_headers=options.extra_headers,
    )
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
        on_message=terminal.print_step,
    )
    session = terminal.ChatSession(agent, as_json=options.json, log_file=options.log)
    return session.answer_all(options.ask) if options.ask else session.read_stdin()
