"""`fctrain data synth`: generates training conversations for a set of tools."""

from argparse import Namespace
from pathlib import Path
from typing import Any, get_args

from fctrain.api.synthesis import SynthesisResult, starter_phrasebook, synthesize
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.cli.options import (
    ENVIRONMENT_HELP,
    TOOLS_HELP,
    add_extra_flags,
    add_where_flag,
    number_within,
    positive,
    where_argument,
)
from fctrain.cli.output import print_json
from fctrain.console import log
from fctrain.data.language import Language
from fctrain.errors import FctrainError
from fctrain.synth.attempts import REQUEST_FAILED
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.slots import Split


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("synth", help="generate verified conversations for a set of tools, or from tasks")
    add = parser.add_argument
    subject = parser.add_mutually_exclusive_group(required=True).add_argument
    subject("--tools", metavar="T", help=TOOLS_HELP)
    subject("--env", metavar="E", help=f"{ENVIRONMENT_HELP}. Its tasks become conversations")
    add("--out", required=True, type=Path, metavar="FILE", help="the file to write")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--phrasebook", type=Path, metavar="YAML", help="templates of requests and calls; needs no model")
    source("--teacher", "--model", metavar="openai:NAME", help="a model behind an OpenAI-compatible server")
    source("--starter", action="store_true", help="write a phrasebook to fill in, instead of conversations")
    rows_help = "how many rows to make, or for a teacher how many to attempt (default: 500)"
    add("--rows", type=positive, default=500, metavar="N", help=rows_help)
    kinds = [str(kind) for kind in ConversationKind]
    add("--kinds", nargs="+", choices=kinds, metavar="KIND", help=f"make only some of these: {', '.join(kinds)}")
    add("--thoughts", action="store_true", help="put a short thought before each call")
    add("--run-tools", action="store_true", help="get results by really running the tools, side effects included")
    add("--system", default="", metavar="TEXT", help="the system prompt of every conversation")
    add("--dialect", choices=DIALECTS, default=QWEN.name, help="make only conversations that this dialect can express")
    add("--seed", type=int, default=0, help="decides every random choice (default: 0)")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add("--json", action="store_true", help="print {attempts, rows, kinds, dropped}")

    add = parser.add_argument_group("with --phrasebook or --env").add_argument
    add("--split", choices=get_args(Split), help="use only this split's phrasings and values, or generate its tasks")

    group = parser.add_argument_group("with --env")
    add = group.add_argument
    add("--tasks", nargs="+", metavar="TASKS", help="files of tasks (default: the class generates --rows of them)")
    add_where_flag(group)
    about = "the probability that a call first meets a timeout or an error, and is made again (default: 0)"
    add("--failure-rate", type=number_within(0, 1), default=0.0, metavar="X", help=about)

    group = parser.add_argument_group("with --teacher; the key is read from OPENAI_API_KEY")
    add = group.add_argument
    add("--base-url", metavar="URL", help="the teacher's server, such as http://localhost:8000/v1")
    add("--language", choices=get_args(Language), help="the language to write in (default: en)")
    add("--concurrency", type=positive, default=8, metavar="N", help="conversations written at once (default: 8)")
    add("--timeout", type=positive, default=120, metavar="SECONDS", help="the limit for one request (default: 120)")
    add("--max-new-tokens", type=positive, default=1024, metavar="N", help="the limit for one reply (default: 1024)")
    add_extra_flags(group)
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    if options.starter:
        if options.env:
            raise FctrainError("--starter writes a phrasebook for --tools. An environment needs none.")
        starter_phrasebook(options.tools, out=options.out, overwrite=options.overwrite)
        print(f"Fill in {options.out}, and give it as --phrasebook.")
        return 0
    result = synthesize(
        options.tools,
        env=options.env,
        tasks=options.tasks,
        where=where_argument(options),
        failure_rate=options.failure_rate,
        phrasebook=options.phrasebook,
        teacher=options.teacher,
        out=options.out,
        rows=options.rows,
        kinds=options.kinds,
        thoughts=options.thoughts,
        run_tools=options.run_tools,
        system=options.system,
        dialect=options.dialect,
        seed=options.seed,
        overwrite=options.overwrite,
        split=options.split,
        language=options.language,
        base_url=options.base_url,
        extra_body=options.extra_body,
        extra_headers=options.extra_headers,
        concurrency=options.concurrency,
        timeout=options.timeout,
        max_new_tokens=options.max_new_tokens,
    )
    _print_result(result, options)
    return 0 if result.rows and REQUEST_FAILED not in result.dropped else 1


def _print_result(result: SynthesisResult, options: Namespace) -> None:
    for code, count in result.dropped.items():
        log.info("Dropped %d as %s, such as: %s", count, code, result.drop_examples[code])
    if REQUEST_FAILED in result.dropped:
        log.warning("The same command tries the failed requests again.")
    if options.json:
        print_json(result.as_dict())
    elif result.rows:
        kinds = ", ".join(f"{count} {kind}" for kind, count in result.kinds.items())
        print(f"Wrote {len(result.rows)} rows of {result.attempts} attempts to {options.out}: {kinds}.")
    else:
        print(f"None of {result.attempts} attempts passed, so nothing was written.")
