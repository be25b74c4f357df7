"""`fctrain review`: writes a page on which people rate a run's replies, or turns their ratings into DPO pairs."""

import shlex
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fctrain.cli.options import add_reading_flags, number_within, positive, reading_of
from fctrain.cli.output import print_json
from fctrain.console import log
from fctrain.runs.run import Run, open_run

if TYPE_CHECKING:
    from fctrain.review.folder import ReviewFolder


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
    add("--pairs", type=positive, default=100, metavar="N", help="make at most N pairs (default: 100)")
    add("--samples", type=number_within(2, 1000, int), default=4, metavar="N", help="replies per prompt (default: 4)")
    add("--temperature", type=number_within(0.01, 2), default=1.0, metavar="X", help="default: 1")
    add("--seed", type=int, default=0)
    add("--max-new-tokens", type=positive, metavar="N", help="default: the run's eval.max_new_tokens")
    add("--generation-tokens", type=positive, metavar="N", help="the KV cache's size (default: the run's)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")

    group = parser.add_argument_group("conversations")
    group.add_argument(
        "--data", nargs="+", metavar="FILE", help="the prompts' source (default: the run's training rows)"
    )
    add_reading_flags(group)
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.review.folder import ReviewFolder

    reviewed = open_run(options.run_dir)
    folder = ReviewFolder((options.out or reviewed.path / "review").expanduser())
    if options.ratings:
        return _take_ratings(options, reviewed, folder)
    return _make_page(options, reviewed, folder)


def _make_page(options: Namespace, reviewed: Run, folder: "ReviewFolder") -> int:
    from fctrain.review.pairs import PairSettings
    from fctrain.review.sampling import make_page

    settings = PairSettings(
        max_pairs=options.pairs, samples_per_prompt=options.samples, temperature=options.temperature, seed=options.seed
    )
    result = make_page(
        reviewed,
        folder,
        settings,
        data=options.data or (),
        reading=reading_of(options),
        max_new_tokens=options.max_new_tokens,
        generation_tokens=options.generation_tokens,
        device=options.device,
        overwrite=options.overwrite,
    )
    log.info("Samples on %d prompts: %s.", result.prompts, _counts_text(result.samples))
    if options.json:
        print_json(result.as_dict())
    elif result.page:
        command = ["fctrain", "review", str(reviewed.path)]
        if options.out:
            command += ["--out", str(folder.path)]
        print(f"Rate {result.pairs} pair(s) in a browser: {result.page.resolve().as_uri()}")
        print(f"Then: {shlex.join(command)} --ratings FILE")
    return 0 if result.pairs else 1


def _take_ratings(options: Namespace, reviewed: Run, folder: "ReviewFolder") -> int:
    from fctrain.review.dpo_round import prepare_dpo_round

    result = prepare_dpo_round(reviewed, folder, [path.expanduser() for path in options.ratings])
    if not result.preferences:
        log.warning("No reply was preferred (%s), so nothing was written.", _counts_text(result.left_out))
    if options.json:
        print_json(result.as_dict())
    elif result.preferences:
        print(f"{result.preferences} preference(s) from {result.raters} rater(s): {result.file}")
        print(f"Left out: {_counts_text(result.left_out) or 'none'}.")
        print(f"To train on them: {result.command}")
    return 0 if result.preferences else 1


def _counts_text(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common() if count)
