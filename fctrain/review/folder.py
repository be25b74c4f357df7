"""The folder that `fctrain review` writes: the rating page, its pairs of replies, and the DPO data from the ratings.

Only review.html goes to the people who rate. The tools, calls and results stay behind, in review.json.
"""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Preference
from fctrain.chat.wire import row_dict
from fctrain.errors import FctrainError
from fctrain.files import read_versioned, write_json, write_text
from fctrain.locks import locked_output_folder
from fctrain.review.page import review_page
from fctrain.review.pairs import ReplyPair
from fctrain.runs.digests import adapter_digest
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

    def locked(self) -> AbstractContextManager[None]:
        """Returns a context manager that locks the folder, so that a second `fctrain review` there fails at once."""
        if self.path.is_file():
            raise FctrainError(f"{self.path} is a file. Choose another --out.")
        return locked_output_folder(self.path)

    def require_unused(self) -> None:
        """Raises a FctrainError if the folder holds any file of an earlier review."""
        for path in (self.page, self.record, self.preferences, self.recipe):
            if path.exists():
                raise FctrainError(
                    f"{path} exists. Choose another --out, or add --overwrite, which voids the old page's ratings."
                )

    def write_review(self, pairs: Sequence[ReplyPair], run: Run) -> None:
        """Writes the pairs of replies to review.json and the page that rates them to review.html, replacing older ones.

        The old page is deleted first and the new one written last, so an interruption never leaves a page without its
        pairs.
        """
        rows = []
        for pair in pairs:
            row = row_dict(Preference(pair.prompt, pair.sides[:1], pair.sides[1:]))
            rows.append({"id": pair.case_id, "a": row.pop("chosen"), "b": row.pop("rejected"), **row})
        review_id = hashlib.sha256(strict_json.dumps(rows).encode()).hexdigest()[:12]
        page = review_page(pairs, review_id, run.path.resolve().name)
        adapter = adapter_digest(run.adapter)
        for path in (self.page, self.preferences, self.recipe):
            path.unlink(missing_ok=True)
        write_json(
            self.record, {"format_version": FORMAT_VERSION, "review": review_id, "adapter": adapter, "pairs": rows}
        )
        write_text(self.page, page)

    def read_review(self, run: Run) -> dict[str, Any]:
        """Returns the content of review.json: the `review`'s id, the `adapter`'s digest and the `pairs` of replies.

        Raises unless the replies were sampled from the final adapter of `run`.
        """
        if not self.record.exists():
            raise FctrainError(f"{self.path} holds no review. If the page was made with --out, give the same here.")
        record = read_versioned(self.record, FORMAT_VERSION)
        if not {"review", "adapter", "pairs"} <= record.keys():
            raise FctrainError(f"{self.record} is damaged: it must have the keys review, adapter and pairs.")
        if record["adapter"] != adapter_digest(run.adapter):
            raise FctrainError(f"{self.path} is the review of another run than {run.path}.")
        return record
