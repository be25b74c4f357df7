"""The flags that several commands share, and what they stand for."""

import sys
import tempfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from fctrain.agent.guards import MIN_RESULT_CHARS, Guards
from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolSpec
from fctrain.chat.dialect import Dialect
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.data.rows import ReadOptions
from fctrain.data.sources.tools import load_tools
from fctrain.models.settings import ModelSettings
from fctrain.runs.record import read_record, run_of

TOOLS_HELP = "a JSON or YAML file of schemas, or a Python file or module with @tool functions"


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


def add_reading_flags(parser: ArgumentParser | _ArgumentGroup) -> None:
    many: dict[str, Any] = {"type": _assignment, "action": "append", "default": []}
    parser.add_argument("--tools", metavar="T", help=f"for rows that list none: {TOOLS_HELP}")
    parser.add_argument("--field", metavar="OURS=THEIRS", help="where a field is, as in messages=traj", **many)
    parser.add_argument("--where", metavar="KEY=VALUE", help="read only such rows, as in reward=1", **many)
    parser.add_argument("--split", default="train", help="of a data set (default: train)")
    parser.add_argument("--reasoning", choices=["drop", "text"], default="drop", help="as data.reasoning in training")


def reading_of(options: Namespace, tools: tuple[ToolSpec, ...] = ()) -> ReadOptions:
    """`tools` are those of --tools, where the caller has loaded them already."""
    where: dict[str, list[Any]] = {}
    for key, text in options.where:
        where.setdefault(key, []).extend([text] if (value := strict_json.parsed(text, text)) == text else [value, text])
    tools = tools or (load_tools(options.tools) if options.tools else ())
    return ReadOptions(options.split, tools, dict(options.field), where, reasoning_as_text=options.reasoning == "text")


def add_model_flags(parser: ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--model", required=required, metavar="M", help="a Hub name, a model folder or a run folder")
    parser.add_argument("--dialect", choices=DIALECTS, help="default: a run folder's own, or else qwen")
    parser.add_argument("--max-length", type=positive, default=sys.maxsize, metavar="N", help="the window, in tokens")


def add_limit(
    group: _ArgumentGroup, flag: str, about: str, kind: Callable[[str], float] = positive, metavar: str = "N"
) -> None:
    """One of the agent's guards that the word `none` lifts."""

    def limit(text: str) -> float | None:
        return None if text.lower() == "none" else kind(text)

    default = getattr(Guards(), flag.removeprefix("--").replace("-", "_"))
    group.add_argument(
        flag, type=limit, default=default, metavar=f"{metavar}|none", help=f"{about} (default: {default:g})"
    )


def add_tool_limits(group: _ArgumentGroup) -> None:
    add_limit(group, "--tool-timeout", "for one call", number_within(0.001, 86400), "SECONDS")
    add_limit(group, "--max-result-chars", "a longer result is cut", number_within(MIN_RESULT_CHARS, 10**9, int))


def add_request_flags(group: _ArgumentGroup) -> None:
    add, defaults = group.add_argument, ModelSettings()
    add("--timeout", type=number_within(0.01, 86400), default=defaults.timeout, metavar="SECONDS", help="default: 120")
    add("--retries", type=number_within(0, 100, int), default=defaults.retries, metavar="N", help="default: 4")


def add_local_flags(group: _ArgumentGroup) -> None:
    add, defaults = group.add_argument, ModelSettings()
    add("--dialect", choices=DIALECTS, help="default: a trained model's own, or else qwen")
    add("--max-length", type=positive, metavar="N", help="the window, in tokens (default: the run's or the model's)")
    add("--dtype", choices=["auto", "fastest", "float32", "bfloat16"], help="default: the run's, or else auto")
    add("--device", choices=["auto", "cpu", "cuda"], default=defaults.device)
    add("--generation-tokens", type=positive, default=defaults.generation_tokens, metavar="N", help="cached at once")


def settings_of(options: Namespace) -> ModelSettings:
    return ModelSettings(**{field.name: getattr(options, field.name) for field in fields(ModelSettings)})


def dialect_of(options: Namespace) -> Dialect:
    if not options.dialect and options.model and (run := run_of(Path(options.model))):
        return DIALECTS[read_record(run).config.model.dialect]
    return DIALECTS[options.dialect or QWEN.name]


def encoder_of(options: Namespace) -> Encoder:
    import transformers

    from fctrain.config.settings import TINY_MODEL
    from fctrain.demo.tiny_model import save_tiny_model
    from fctrain.models.local.tokenizer import open_tokenizer

    transformers.logging.disable_progress_bar()
    model, dialect = options.model, dialect_of(options)
    with tempfile.TemporaryDirectory() as scratch:
        if model == TINY_MODEL:
            save_tiny_model(Path(model := scratch))
        elif (final := Path(model).expanduser() / "final").is_dir():
            model = str(final)
        return Encoder(dialect, open_tokenizer(model, None, dialect)[0].backend_tokenizer)
