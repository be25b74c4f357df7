"""A review's folder. Only review.html goes to whoever rates; the tools, calls and results stay in review.json."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fctrain.chat import strict_json
from fctrain.chat.conversation import Preference
from fctrain.chat.wire import row_dict
from fctrain.config import Config
from fctrain.errors import FctrainError
from fctrain.files import read_json, write_json, write_json_lines, write_text
from fctrain.review.page import review_page
from fctrain.review.pairs import Pair

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ReviewFolder:
    path: Path

    @property
    def page(self) -> Path:
        return self.path / "review.html"

    @property
    def record(self) -> Path:
        return self.path / "review.json"

    @property
    def preferences(self) -> Path:
        return self.path / "preferences.jsonl"

    @property
    def recipe(self) -> Path:
        return self.path / "round.yaml"

    def require_unused(self) -> None:
        if self.path.is_file():
            raise FctrainError(f"{self.path} is a file. Choose another --out.")
        if used := [path for path in (self.page, self.record, self.preferences, self.recipe) if path.exists()]:
            raise FctrainError(
                f"{used[0]} exists. Choose another --out, or add --overwrite, which voids the old page's ratings."
            )

    def begin(self, pairs: Sequence[Pair], run: Path, model: str) -> None:
        """`model` is the fingerprint of the adapter that was sampled."""
        rows = []
        for pair in pairs:
            row = row_dict(Preference(pair.prompt, pair.sides[:1], pair.sides[1:]))
            rows.append({"id": pair.case, "a": row.pop("chosen"), "b": row.pop("rejected"), **row})
        review = hashlib.sha256(strict_json.dumps(rows).encode()).hexdigest()[:12]
        self.preferences.unlink(missing_ok=True)
        self.recipe.unlink(missing_ok=True)
        write_json(self.record, {"format_version": FORMAT_VERSION, "review": review, "adapter": model, "pairs": rows})
        write_text(self.page, review_page(pairs, review, run.resolve().name))

    def read(self) -> dict[str, Any]:
        if not self.record.exists():
            raise FctrainError(f"{self.path} holds no review. If the page was made with --out, give the same here.")
        record = read_json(self.record)
        if record["format_version"] > FORMAT_VERSION:
            raise FctrainError(f"{self.record} is in format {record['format_version']}. Upgrade fctrain to open it.")
        return record

    def finish(self, preferences: list[dict[str, Any]], config: Config, run: Path) -> None:
        """The recipe keeps the run's data and seed, so that the round is judged on the same held-out cases."""
        settings = config.model_dump(mode="json", exclude={"run_dir", "curriculum", "resume_from"})
        settings["init_from"], settings["data"]["preferences"] = str(run.resolve()), str(self.preferences.resolve())
        settings["dpo"]["rounds"], settings["dpo"]["mining"]["max_prompts"] = 1, 0
        recipe = {"defaults": [{"override /curriculum": "none"}, "_self_"], **settings}
        heading = "# One DPO round on a review's ratings, on top of the run that was reviewed.\n"
        write_json_lines(self.preferences, preferences)
        write_text(self.recipe, heading + yaml.safe_dump(recipe, allow_unicode=True, sort_keys=False))
