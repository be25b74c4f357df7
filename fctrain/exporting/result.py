"""The result of an export, which export.json stores. This module imports no torch, so `import fctrain` stays quick."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.runs.metrics import HeldOutSplit, SplitScores

FORMAT_VERSION = 1


class ExportMismatchError(FctrainError):
    """The exported model does not behave as the adapter does, so it was not kept."""


@dataclass(frozen=True)
class ExportCheck:
    """How closely the exported model, loaded again from its files, follows the adapter."""

    prompts: int
    same_replies: int  # how many of the greedy replies are identical
    divergence: float  # the mean KL divergence per token, in the reply where it is largest


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    """Describes a finished export: where it is, what it holds, and how to serve it."""

    path: Path
    to: str
    name: str  # the model name that clients ask the server for
    stage: str
    precision: str | None  # None for an adapter, which is copied as it is
    check: ExportCheck | None  # None if the check was skipped
    commands: tuple[str, ...]  # shell commands that serve the export, to be run in `path`
    url: str  # where those commands serve it
    caveats: tuple[str, ...]
    base_model: str = field(repr=False)
    dialect: str = field(repr=False)
    stop_tokens: tuple[str, ...] = field(repr=False)
    scored_on: HeldOutSplit = field(repr=False)
    scores: dict[str, SplitScores] = field(repr=False)  # the run's scores of the base model and of `stage`, by name
    files: tuple[str, ...] = field(repr=False)
    fctrain_version: str = field(repr=False)
    hub_url: str | None = None  # the repository that the export was pushed to

    def as_dict(self) -> dict[str, Any]:
        """Returns the content of export.json, and `hub_url` after a push. `fctrain export --json` prints it."""
        fields = asdict(self)
        del fields["path"]
        if not self.hub_url:
            del fields["hub_url"]
        fields["scores"] = [{"name": stage, **scores} for stage, scores in fields["scores"].items()]
        record = {"format_version": FORMAT_VERSION, "fctrain": fields.pop("fctrain_version"), **fields}
        return json.loads(json.dumps(record))  # turns the tuples into lists
