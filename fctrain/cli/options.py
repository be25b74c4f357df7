"""The flags that several commands share."""

from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace, _ArgumentGroup
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.dialects import DIALECT_NAMES
from fctrain.data.rows import ReadOptions, read_options
from fctrain.models.settings import ModelSettings
from fctrain.rollout.guards import MIN_RESULT_CHARS, Guards

ENVIRONMENT_HELP = "FILE.py:Class, module:Class, or a built-in environment: shop or bfcl"
TOOLS_HELP = "a file of schemas, a Python file or module, an MCP configuration or an OpenAPI file; T:NAMES picks some"


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def number_within(lowest: float, highest: float, kind: Callable[[str], float] = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not lowest <= (value := kind(text)) <= highest:
            raise ArgumentTypeError(f"{text} is not from {lowest:g} to {highest:g}")
        return value

    return number


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"{text} is not KEY=VALUE")
    return key, value


_ASSIGNMENTS: dict[str, Any] = {"type": _assignment, "action": "append", "default": []}


def add_where_flag(parser: ArgumentParser | _ArgumentGroup) -> None:
    parser.add_argument("--where", metavar="KEY=VALUE", help="read only such rows, as in reward=1", **_ASSIGNMENTS)


def add_reading_flags(parser: ArgumentParser | _ArgumentGroup) -> None:
    parser.add_argument("--tools", metavar="T", help=f"for rows that list none: {TOOLS_HELP}")
    parser.add_argument("--field", metavar="OURS=THEIRS", help="where a field is, as in messages=traj", **_ASSIGNMENTS)
    add_where_flag(parser)
    about = "a key that does not matter, whatever it holds"
    parser.add_argument("--ignore-key", metavar="KEY", action="append", default=[], help=about)
    about = "whether the rows are a per-request log, to be joined into conversations (default: told from the rows)"
    parser.add_argument("--join", action=BooleanOptionalAction, help=about)
    parser.add_argument("--split", default="train", help="of a data set (default: train)")
    parser.add_argument(
        "--reasoning", choices=["drop", "text", "native"], default="drop", help="as data.reasoning in training"
    )


def where_argument(options: Namespace) -> dict[str, list[Any]]:
    """Returns the values that --where accepts under each key."""
    where: dict[str, list[Any]] = {}
    for key, text in options.where:
        # A flag has no types, so `--where reward=1` matches both the number 1 and the string "1".
        value = strict_json.parsed(text, text)
        where.setdefault(key, []).extend([text] if value == text else [value, text])
    return where


def reading_arguments(options: Namespace) -> dict[str, Any]:
    """Returns the flags of `add_reading_flags` as the keywords that `check_data` takes."""
    return {
        "tools": options.tools or None,
        "split": options.split,
        "fields": dict(options.field),
        "where": where_argument(options),
        "reasoning": options.reasoning,
        "ignore_keys": options.ignore_key,
        "join": options.join,
    }


def reading_of(options: Namespace) -> ReadOptions:
    """Returns the options for reading data rows that the flags of `add_reading_flags` give."""
    return read_options(**reading_arguments(options))


class _AddTemplateOption(Action):
    """Collects KEY=VALUE flags into a dict. A value is read as JSON if it can be, so that `false` is no string."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None) -> None:
        key, text = values
        value = strict_json.parsed(text.lower() if text in ("True", "False") else text, text)
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | {key: value})


def add_dialect_flags(parser: ArgumentParser | _ArgumentGroup) -> None:
    default = "a trained model's own; else native, if the model's template handles tools; else qwen"
    parser.add_argument("--dialect", choices=DIALECT_NAMES, help=f"default: {default}")
    parser.add_argument(
        "--template-option",
        dest="template_options",
        type=_assignment,
        action=_AddTemplateOption,
        metavar="KEY=VALUE",
        help="a variable of the model's own chat template, as in enable_thinking=false",
    )


def add_model_flags(parser: ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--model", required=required, metavar="M", help="a Hub name, a model folder or a run folder")
    add_dialect_flags(parser)
    parser.add_argument("--max-length", type=positive, metavar="N", help="the window, in tokens")


def add_limit(
    group: _ArgumentGroup, flag: str, about: str, kind: Callable[[str], float] = positive, metavar: str = "N"
) -> None:
    """Adds a flag for one of the agent's limits, such as `--tool-timeout`, whose value `none` turns the limit off.

    `about` is its help text, and `kind` parses its value. The default is that of the `Guards` field of the same name.
    """

    def limit(text: str) -> float | None:
        return None if text.lower() == "none" else kind(text)

    default = getattr(Guards(), flag.removeprefix("--").replace("-", "_"))
    group.add_argument(
        flag, type=limit, default=default, metavar=f"{metavar}|none", help=f"{about} (default: {default:g})"
    )


def add_tool_limits(group: _ArgumentGroup) -> None:
    add_limit(group, "--tool-timeout", "for one call", number_within(0.001, 86400), "SECONDS")
    add_limit(group, "--max-result-chars", "a longer result is cut", number_within(MIN_RESULT_CHARS, 10**9, int))


def _json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := strict_json.parsed(text), dict):  # The text may hold a key, so it is not quoted.
        raise ArgumentTypeError("""it is not a JSON object, such as '{"name": "value"}'""")
    return value


def add_extra_flags(group: _ArgumentGroup) -> None:
    """Adds the flags that change every request to a served model."""
    repeatable: dict[str, Any] = {"type": _json_object, "action": "append", "metavar": "JSON"}
    about = 'fields for each request, as in \'{"reasoning_effort": "low"}\'; null removes one'
    group.add_argument("--extra-body", help=about, **repeatable)
    about = 'headers for each request, as in \'{"api-key": "${KEY_VARIABLE}"}\'; null removes one'
    group.add_argument("--extra-headers", help=about, **repeatable)


def add_request_flags(group: _ArgumentGroup) -> None:
    add, defaults = group.add_argument, ModelSettings()
    add("--timeout", type=number_within(0.01, 86400), default=defaults.timeout, metavar="SECONDS", help="default: 120")
    add("--retries", type=number_within(0, 100, int), default=defaults.retries, metavar="N", help="default: 4")
    add_extra_flags(group)


def add_local_flags(group: _ArgumentGroup) -> None:
    add, defaults = group.add_argument, ModelSettings()
    add_dialect_flags(group)
    add("--max-length", type=positive, metavar="N", help="the window, in tokens (default: the run's or the model's)")
    add("--dtype", choices=["auto", "fastest", "float32", "bfloat16"], help="default: the run's, or else auto")
    add("--device", choices=["auto", "cpu", "cuda"], default=defaults.device)
    add("--generation-tokens", type=positive, default=defaults.generation_tokens, metavar="N", help="cached at once")


def settings_of(options: Namespace) -> ModelSettings:
    return ModelSettings(**{field.name: getattr(options, field.name) for field in fields(ModelSettings)})
