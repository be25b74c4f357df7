"""A review's second half: from the ratings to a preference file, and the recipe that trains on it."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from fctrain.files import write_json_lines, write_text
from fctrain.review.folder import ReviewFolder
from fctrain.review.ratings import Tally, tally
from fctrain.runs.run import Run


def take_ratings(run: Run, files: Sequence[Path], folder: ReviewFolder) -> Tally:
    """Nothing is written if there is no preference."""
    found = tally(folder.read(run), files)
    if found.preferences:
        write_json_lines(folder.preferences, found.preferences)
        write_text(folder.recipe, _recipe(run, folder.preferences))
    return found


def _recipe(run: Run, preferences: Path) -> str:
    """It keeps the run's data and seed, so that the round is judged on the same held-out cases."""
    settings = run.record.config.model_dump(mode="json", exclude={"run_dir", "curriculum", "resume_from"})
    settings["init_from"] = str(run.path.resolve())
    settings["data"]["preferences"] = str(preferences.resolve())
    settings["dpo"]["rounds"], settings["dpo"]["mining"]["max_prompts"] = 1, 0
    recipe = {**settings, "curriculum": []}
    heading = "# One DPO round on a review's ratings, on top of the run that was reviewed.\n"
    return heading + yaml.safe_dump(recipe, allow_unicode=True, sort_keys=False)
