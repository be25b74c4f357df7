"""`fctrain data check`."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from fctrain.chat import strict_json
from fctrain.cli.options import add_model_flags, add_reading_flags, dialect_of, encoder_of, reading_of
from fctrain.data.audit.audit import Audit
from fctrain.data.decontamination import questions_in
from fctrain.data.rows import Problem, read_rows
from fctrain.data.sources import files_of
from fctrain.data.token_cache import cached_encoder
from fctrain.errors import FctrainError

WARNINGS_SHOWN = 10  # of each code
TOOLS_SHOWN = 12


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("check", help="find what is wrong with data, and count what it holds")
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file, or a data set's folder or Hub name")
    about = "BFCL questions, test cases or conversations: a row that asks the same is an error"
    parser.add_argument("--against", nargs="+", default=[], metavar="FILE", help=about)
    add_reading_flags(parser)
    add_model_flags(parser, required=False)
    parser.add_argument(
        "--all", action="store_true", help=f"list every warning, not only {WARNINGS_SHOWN} of each code"
    )
    parser.add_argument("--json", action="store_true", help="{rows, usable, stages, …, problems}")
    parser.set_defaults(run=check)


def check(options: Namespace) -> int:
    if options.max_length != sys.maxsize and not options.model:
        raise FctrainError("--max-length needs --model, whose tokenizer counts the tokens.")
    reading = reading_of(options)
    for source in options.files:
        files_of(source, reading.split)  # a missing last file should not wait for the first to be read
    with cached_encoder(encoder_of(options)) if options.model else nullcontext() as encoder:
        audit = Audit(dialect_of(options), encoder, options.max_length, questions_in(options.against))

        def problems() -> Iterator[Problem]:
            for number, source in enumerate(options.files, 1):
                yield from audit.check(read_rows(source, reading), is_last=number == len(options.files))
            yield from audit.finish()

        if options.json:
            _print_json(problems(), audit)
        else:
            _print_summary(_print_problems(problems(), options.all), audit.summary())
    return int(audit.usable < audit.rows)


def _print_json(problems: Iterator[Problem], audit: Audit) -> None:
    """There may be millions of problems, so they wait on disk for the counts."""
    with tempfile.SpooledTemporaryFile(1 << 22) as spool:
        for index, problem in enumerate(problems):
            spool.write(f"{',' * bool(index)}\n{strict_json.dumps(problem.as_dict())}".encode())
        spool.seek(0)
        sys.stdout.buffer.write(f'{strict_json.dumps(audit.summary())[:-1]}, "problems": ['.encode())
        shutil.copyfileobj(spool, sys.stdout.buffer)
    sys.stdout.buffer.write(b"\n]}\n")


def _print_problems(problems: Iterator[Problem], everything: bool) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for problem in problems:
        counts[key := (problem.severity, problem.code)] += 1
        if everything or problem.severity == "error" or counts[key] <= WARNINGS_SHOWN:
            print(f"{problem.place}: {problem.severity}: {problem.message} [{problem.code}]")
    if not everything and any(severity == "warning" and n > WARNINGS_SHOWN for (severity, _), n in counts.items()):
        print("There are more warnings; --all lists them.")
    return counts


def _print_summary(counts: Counter[tuple[str, str]], summary: dict[str, Any]) -> None:
    def listed(tally: dict[str, int], limit: int | None = None) -> str:
        shown = [f"{count} {name}" for name, count in tally.items()][:limit]
        return ", ".join(shown + [f"and {len(tally) - len(shown)} more tools"] * (len(shown) < len(tally))) or "none"

    turns = summary["turns"]
    decided = turns["call"] + turns["decline"]
    lines = {
        "Rows": f"{summary['rows']}, of which {summary['usable']} are usable",
        "Stages": listed(summary["stages"] | ({"pairs": summary["pairs"]} if summary["pairs"] else {})),
        "Turns": listed(turns) + (f"; {turns['call'] / decided:.0%} of the decisions are calls" if decided else ""),
        "Calls": listed(summary["tools"], TOOLS_SHOWN),
    }
    if tokens := summary.get("tokens"):
        spread = "median {median}, 95th percentile {p95}, longest {max}; {trained_share:.1%} of {total} are trained"
        lines["Tokens"] = spread.format(**tokens)
    for severity in ("error", "warning"):
        lines[f"{severity.title()}s"] = listed({code: n for (s, code), n in counts.most_common() if s == severity})
    print("\n" * bool(counts) + "\n".join(f"{title:9}{text}" for title, text in lines.items()))
