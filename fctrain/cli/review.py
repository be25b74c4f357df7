"""`fctrain review`."""

import shlex
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fctrain.chat.conversation import Conversation
from fctrain.chat.dialects import DIALECTS
from fctrain.cli.options import add_reading_flags, number_within, positive, reading_of
from fctrain.cli.output import print_json, quiet_libraries
from fctrain.console import log
from fctrain.data.rows import Problem, Row, read_rows
from fctrain.models.settings import ModelSettings

if TYPE_CHECKING:
    from fctrain.review.folder import ReviewFolder
    from fctrain.runs.run import Run

PROBLEMS_SHOWN = 5


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "review",
        help="make a page on which people rate a run's prose, and take their ratings",
        description="Example: fctrain review runs/mine, and later fctrain review runs/mine --ratings FILE. "
        "Exit 1 means that there was no pair to rate, or no preference among the ratings.",
    )
    add = parser.add_argument
    add("run_dir", type=Path, metavar="RUN", help="a finished run's folder")
    add("--ratings", nargs="+", type=Path, metavar="FILE", help="turn files that the page saved into preference pairs")
    add("--out", type=Path, metavar="DIR", help="the review's folder (default: RUN/review)")
    add("--overwrite", action="store_true", help="replace an earlier page in DIR")
    add("--json", action="store_true", help="{page, pairs, prompts, samples}, or {file, preferences, command, …}")

    add = parser.add_argument_group("sampling").add_argument
    add("--pairs", type=positive, default=100, metavar="N", help="to make, at most (default: 100)")
    add("--samples", type=number_within(2, 1000, int), default=4, metavar="N", help="for each prompt (default: 4)")
    add("--temperature", type=number_within(0.01, 2), default=1.0, metavar="X", help="default: 1")
    add("--seed", type=int, default=0)
    add("--max-new-tokens", type=positive, metavar="N", help="default: the run's eval.max_new_tokens")
    add("--generation-tokens", type=positive, metavar="N", help="cached at once (default: the run's)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")

    group = parser.add_argument_group("conversations")
    group.add_argument("--data", nargs="+", metavar="FILE", help="to sample on (default: the run's training rows)")
    add_reading_flags(group)
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.review.folder import ReviewFolder
    from fctrain.runs.run import open_run

    finished = open_run(options.run_dir)
    folder = ReviewFolder((options.out or finished.path / "review").expanduser())
    return (_take_ratings if options.ratings else _make_page)(options, finished, folder)


def _make_page(options: Namespace, finished: "Run", folder: "ReviewFolder") -> int:
    from fctrain.review.pairs import Sampling
    from fctrain.review.sampling import make_page, own_rows, shuffled

    if not options.overwrite:
        folder.require_unused()
    quiet_libraries()
    config = finished.record.config
    rows = (
        shuffled(_given_rows(options, finished), options.seed)
        if options.data
        else own_rows(finished, options.seed, reading_of(options).tools)
    )
    settings = ModelSettings(
        options.max_new_tokens or config.eval.max_new_tokens,
        device=options.device,
        generation_tokens=options.generation_tokens or config.runtime.generation_tokens,
    )
    sampling = Sampling(options.pairs, options.samples, options.temperature, options.seed)
    sampled = make_page(finished, rows, sampling, settings, folder)

    pairs, samples = len(sampled.pairs), +sampled.samples
    log.info("Samples on %d prompts: %s.", sampled.prompts, _listed(samples))
    if pairs < options.pairs:
        log.warning(
            "%d of the %d pairs were found. More --samples or --data find more, and so does a higher --temperature "
            "where samples are repeated.", pairs, options.pairs,
        )  # fmt: skip
    if options.json:
        page = str(folder.page) if pairs else None
        print_json({"page": page, "pairs": pairs, "prompts": sampled.prompts, "samples": samples})
    elif pairs:
        words = ["fctrain", "review", finished.path, *(["--out", folder.path] if options.out else [])]
        print(f"Rate {pairs} pair(s) in a browser: {folder.page.resolve().as_uri()}")
        print(f"Then: {shlex.join(map(str, words))} --ratings FILE")
    return 0 if pairs else 1


def _given_rows(options: Namespace, finished: "Run") -> list[Row[Conversation]]:
    rows: list[Any] = []
    problems = []
    reading, dialect = reading_of(options), DIALECTS[finished.record.config.model.dialect]
    for row in (row for source in options.data for row in read_rows(source, reading, dialect)):
        if isinstance(row, Problem):
            problems.append(row)
        elif isinstance(row.item, Conversation):
            rows.append(row)
        else:
            problems.append(row.problem("wrong_kind", "the row is a preference pair, not a conversation"))
    if problems:
        shown = "".join(f"\n  {problem}" for problem in problems[:PROBLEMS_SHOWN])
        log.warning("%d row(s) are left out, such as:%s", len(problems), shown)
    return rows


def _take_ratings(options: Namespace, finished: "Run", folder: "ReviewFolder") -> int:
    from fctrain.review.round import take_ratings

    found = take_ratings(finished, [path.expanduser() for path in options.ratings], folder)
    count, run_dir = len(found.preferences), finished.path.resolve()
    command = shlex.join(["fctrain", "train", f"recipe={folder.recipe}", f"run_dir={run_dir}-rated"])
    if not count:
        log.warning("No reply was preferred (%s), so nothing was written.", _listed(+found.left_out))
    if options.json:
        written = {"file": str(folder.preferences) if count else None, "command": command if count else None}
        print_json({"raters": found.raters, "preferences": count, **found.left_out, **written})
    elif count:
        print(f"{count} preference(s) from {found.raters} rater(s): {folder.preferences}")
        print(f"Left out: {_listed(+found.left_out) or 'none'}.\nTo train on them: {command}")
    return 0 if count else 1


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
