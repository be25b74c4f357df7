"""The second half of `fctrain review`: turns people's ratings into DPO pairs, and a recipe that trains on them."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fctrain.config.overrides import literal
from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.data.sources.tools import runs_code
from fctrain.files import write_json_lines, write_text
from fctrain.review.folder import ReviewFolder
from fctrain.review.ratings import count_votes
from fctrain.runs.run import Run


@dataclass(frozen=True)
class RatingsResult:
    """How many DPO pairs people's ratings gave, the file that holds them, and the command that trains on them."""

    raters: int
    preferences: int
    left_out: Counter[str]  # how many pairs were tied, disputed or unrated
    file: Path | None = None  # None, like the command, if there is no preference
    command: str | None = None

    def as_dict(self) -> dict[str, Any]:
        counts = {"raters": self.raters, "preferences": self.preferences, **self.left_out}
        return {**counts, "file": str(self.file) if self.file else None, "command": self.command}


def prepare_dpo_round(run: Run, folder: ReviewFolder, ratings_files: Sequence[Path]) -> RatingsResult:
    """Turns the ratings files that people saved from the review page into the inputs of a DPO round.

    It writes the pairs to preferences.jsonl in `folder`, and a recipe that trains on them to round.yaml. Nothing is
    written if no reply was preferred.
    """
    with folder.locked():
        votes = count_votes(folder.read_review(run), ratings_files)
        if not votes.preferences:
            return RatingsResult(votes.raters, 0, votes.left_out)
        write_json_lines(folder.preferences, votes.preferences)
        write_text(folder.recipe, _recipe(run, folder.preferences))
    if sources := _sources_that_run_code(run.record.config):
        log.warning("Training with %s will run the code in %s.", folder.recipe, ", ".join(sources))
    command = shlex.join(["fctrain", "train", f"recipe={folder.recipe}", f"run_dir={run.path.resolve()}-rated"])
    return RatingsResult(votes.raters, len(votes.preferences), votes.left_out, folder.preferences, command)


def _recipe(run: Run, preferences: Path) -> str:
    """Returns the YAML of a recipe that continues `run` with one DPO round on the pairs in `preferences`.

    It keeps the run's data and seed, so the new run is scored on the same held-out cases.
    """
    settings = run.record.config.model_dump(mode="json", exclude={"run_dir", "resume_from"})
    settings["init_from"] = str(run.path.resolve())
    settings["curriculum"] = []
    settings["data"]["preferences"] = str(preferences.resolve())
    settings["dpo"]["rounds"] = 1
    settings["dpo"]["mining"]["max_prompts"] = 0
    heading = "# One DPO round on a review's ratings, on top of the run that was reviewed.\n"
    return heading + yaml.safe_dump(literal(settings), allow_unicode=True, sort_keys=False)


def _sources_that_run_code(config: Config) -> list[str]:
    """Returns the Python files, modules and MCP configurations that training with `config` would run for its tools.

    The run may be someone else's, so the user is warned before being told to run its code.
    """
    data = config.data
    names = [data.tools, config.augment.distractor_tools]
    names += [source.tools for source in (*data.train, *data.validation, *data.test)]
    return sorted({name for name in names if name and runs_code(name)})
