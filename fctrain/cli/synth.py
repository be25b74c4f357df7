"""`fctrain data synth`."""

import hashlib
import random
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fctrain.chat.conversation import ToolSpec
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.cli.options import TOOLS_HELP, positive
from fctrain.cli.output import print_json
from fctrain.console import log
from fctrain.data.language import SENTENCES
from fctrain.data.sources.tools import load_toolbox, load_tools
from fctrain.errors import FctrainError
from fctrain.files import write_text
from fctrain.synth.kinds import ConversationKind
from fctrain.tools.schema import schema_error
from fctrain.tools.toolbox import Toolbox, specs_of

if TYPE_CHECKING:
    from fctrain.synth.batch import Batch


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("synth", help="make verified conversations for a toolbox")
    add = parser.add_argument
    add("--tools", required=True, metavar="T", help=TOOLS_HELP)
    add("--out", required=True, type=Path, metavar="FILE")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--phrasebook", type=Path, metavar="YAML", help="example phrasings and values; needs no model")
    source("--teacher", "--model", metavar="openai:NAME", help="a model behind an OpenAI-compatible server")
    source("--starter", action="store_true", help="write a phrasebook to fill in, and no conversations")
    add("--rows", type=positive, default=500, metavar="N", help="to make, or for a teacher to attempt (default: 500)")
    add(
        "--kinds",
        nargs="+",
        choices=list(map(str, ConversationKind)),
        metavar="KIND",
        help=f"some of {', '.join(ConversationKind)}",
    )
    add("--thoughts", action="store_true", help="put a short thought before each call")
    add("--run-tools", action="store_true", help="really run the Python tools, side effects and all, for their results")
    add("--system", default="", metavar="TEXT", help="the system prompt of every conversation")
    add("--dialect", choices=DIALECTS, default=QWEN.name, help="make only what it can express")
    add("--seed", type=int, default=0)
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add("--json", action="store_true", help="{attempts, rows, kinds, dropped}")
    add = parser.add_argument_group("with --phrasebook").add_argument
    add("--split", choices=["train", "validation", "test"], help="use only this split's phrasings and values")
    add = parser.add_argument_group("with --teacher; a key is read from OPENAI_API_KEY").add_argument
    add("--base-url", metavar="URL", help="such as http://localhost:8000/v1")
    add("--language", choices=SENTENCES, help="default: en")
    add("--concurrency", type=positive, default=8, metavar="N", help="conversations at once (default: 8)")
    add("--timeout", type=positive, default=120, metavar="SECONDS", help="of one request (default: 120)")
    add("--max-new-tokens", type=positive, default=1024, metavar="N", help="of one reply (default: 1024)")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    toolbox = load_toolbox(options.tools) if options.run_tools else None
    tools = specs_of(toolbox) if toolbox else load_tools(options.tools)
    if fault := next(filter(None, map(schema_error, tools)), None):
        raise FctrainError(f"{options.tools}: {fault}. `fctrain tools lint` lists all faults.")
    _check_flags(options)
    if options.starter:
        from fctrain.synth.phrasebook import starter

        write_text(options.out, starter(tools))
        print(f"Fill in {options.out}, and give it as --phrasebook.")
        return 0

    parallel = DIALECTS[options.dialect].parallel_calls
    kinds = [
        kind
        for kind in ConversationKind
        if kind in (options.kinds or ConversationKind) and (parallel or kind != ConversationKind.PARALLEL)
    ]
    batch = (_from_teacher if options.teacher else _from_phrasebook)(options, tools, toolbox, kinds)
    if batch.rows:
        write_text(options.out, "".join(f"{line}\n" for line in batch.rows))
    _report(batch, options)
    return int(not batch.rows or "request_failed" in batch.dropped)


def _check_flags(options: Namespace) -> None:
    dialect = DIALECTS[options.dialect]
    resumes = options.teacher and _journal_of(options.out).exists()
    faults = {
        "Say where the conversations come from: --phrasebook YAML (--starter writes one to fill in), or "
        "--teacher openai:NAME with --base-url.": not (options.phrasebook or options.teacher or options.starter),
        f"{options.out} is a folder.": options.out.is_dir(),
        f"{options.out} exists. Choose another --out, or add --overwrite.": options.out.exists()
        and not (options.overwrite or resumes),
        f"--teacher takes openai:NAME, not {options.teacher}.": not (options.teacher or "openai:").startswith(
            "openai:"
        ),
        "--split divides a phrasebook's lists, so it needs --phrasebook.": options.split and not options.phrasebook,
        f"The {dialect.name} dialect has no text beside a call, so no --thoughts.": options.thoughts
        and not dialect.text_beside_calls,
        f"The {dialect.name} dialect has no parallel calls.": ConversationKind.PARALLEL in (options.kinds or ())
        and not dialect.parallel_calls,
    }
    if fault := next((message for message, applies in faults.items() if applies), None):
        raise FctrainError(fault)


def _journal_of(out: Path) -> Path:
    return out.with_name(f"{out.name}.progress")


def _from_phrasebook(
    options: Namespace, tools: tuple[ToolSpec, ...], toolbox: Toolbox | None, kinds: list[ConversationKind]
) -> "Batch":
    from fctrain.synth.batch import from_phrasebook
    from fctrain.synth.offline import Author
    from fctrain.synth.phrasebook import load_phrasebook

    book = load_phrasebook(options.phrasebook, tools)
    if options.language not in (None, book.language):
        raise FctrainError(f"{options.phrasebook} is not in {options.language}, and a phrasebook is not translated.")
    author = Author(
        book, tools, random.Random(f"{options.seed} {options.split}"), options.split, toolbox, options.thoughts
    )
    batch = from_phrasebook(author, kinds, options.rows, options.system, DIALECTS[options.dialect])
    if 0 < len(batch.rows) < options.rows:
        log.warning("The phrasebook gave only %d different rows. Add phrasings or values.", len(batch.rows))
    return batch


def _from_teacher(
    options: Namespace, tools: tuple[ToolSpec, ...], toolbox: Toolbox | None, kinds: list[ConversationKind]
) -> "Batch":
    from fctrain.models.settings import ModelSettings
    from fctrain.models.specs import served_model, service_of, specs_named
    from fctrain.synth.batch import from_teacher, open_journal
    from fctrain.synth.teacher import Teacher

    [spec] = specs_named([options.teacher], [options.base_url] if options.base_url else [], temperature=1.0)
    settings = {name: getattr(options, name) for name in ("seed", "system", "thoughts", "run_tools", "dialect")}
    settings |= {"teacher": str(spec), "language": options.language or "en", "kinds": kinds}
    settings["tools"] = hashlib.sha256("".join(tool.definition_json for tool in tools).encode()).hexdigest()
    limits = ModelSettings(options.max_new_tokens, options.timeout)
    service = service_of(spec, limits)
    model = served_model(spec, service, limits)
    teacher = Teacher(model, tools, settings["language"], toolbox, options.thoughts, options.system)
    with closing(service), open_journal(_journal_of(options.out), settings) as journal:
        if options.out.exists() and not options.overwrite and not journal.made(options.out):
            raise FctrainError(f"{options.out} has been edited. Choose another --out, or add --overwrite.")
        dialect = DIALECTS[options.dialect]
        return from_teacher(teacher, kinds, options.rows, options.seed, dialect, journal, options.concurrency)


def _report(batch: "Batch", options: Namespace) -> None:
    summary = batch.summary()
    for code, count in summary["dropped"].items():
        log.info("Dropped %d as %s, such as: %s", count, code, batch.examples[code])
    if "request_failed" in batch.dropped:
        log.warning("The same command tries the failed requests again.")
    if options.json:
        print_json(summary)
    elif batch.rows:
        kinds = ", ".join(f"{count} {kind}" for kind, count in summary["kinds"].items())
        print(f"Wrote {summary['rows']} rows of {summary['attempts']} attempts to {options.out}: {kinds}.")
    else:
        print(f"None of {summary['attempts']} attempts passed, so nothing was written.")
