"""A review's folder. Only review.html goes to whoever rates; the tools, calls and results stay in review.json."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Preference
from fctrain.chat.wire import row_dict
from fctrain.errors import FctrainError
from fctrain.files import read_versioned, write_json, write_text
from fctrain.review.page import review_page
from fctrain.review.pairs import Pair
from fctrain.runs.run import Run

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

    def begin(self, pairs: Sequence[Pair], run: Run) -> None:
        rows = []
        for pair in pairs:
            row = row_dict(Preference(pair.prompt, pair.sides[:1], pair.sides[1:]))
            rows.append({"id": pair.case, "a": row.pop("chosen"), "b": row.pop("rejected"), **row})
        review = hashlib.sha256(strict_json.dumps(rows).encode()).hexdigest()[:12]
        self.preferences.unlink(missing_ok=True)
        self.recipe.unlink(missing_ok=True)
        record = {"format_version": FORMAT_VERSION, "review": review, "adapter": _fingerprint(run), "pairs": rows}
        write_json(self.record, record)
        write_text(self.page, review_page(pairs, review, run.path.resolve().name))

    def read(self, run: Run) -> dict[str, Any]:
        if not self.record.exists():
            raise FctrainError(f"{self.path} holds no review. If the page was made with --out, give the same here.")
        record = read_versioned(self.record, FORMAT_VERSION)
        if record["adapter"] != _fingerprint(run):
            raise FctrainError(f"{self.path} is the review of another run than {run.path}.")
        return record


def _fingerprint(run: Run) -> str:
    return hashlib.sha256((run.folder.final / "adapter_model.safetensors").read_bytes()).hexdigest()
