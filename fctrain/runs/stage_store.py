"""What a stage has finished so far, as its stage.json records it.

A stage produces its files in order: the pairs of a DPO round, the trained adapter, the verdicts on the held-out cases,
and last the decision whether to promote it. Each file's digest is recorded once the file is complete. A continued run
reads back the files that still match their digests, and makes the others again. If a file comes out different the
second time, as training on a GPU may, everything that was derived from it is discarded.
"""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_json, write_json
from fctrain.runs.digests import file_digest
from fctrain.runs.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, RunFolder, StageFolder
from fctrain.runs.typed_json import parse_as

UNKNOWN_START = "unknown"  # as `started_from`, when an old run was upgraded after it had lost that adapter


@dataclass
class StageRecord:
    started_from: str | None  # the digest of the adapter that the stage starts from; None for the base model
    digests: dict[str, str | None] = field(default_factory=dict)  # of the finished files, by their paths in the stage
    samples: dict[str, int] = field(default_factory=dict)  # how many of a DPO round's samples passed, were paired, …
    promoted: bool | None = None  # None until it is decided


@dataclass(frozen=True)
class StageStore:
    """Tracks which of a stage's files are finished, in its stage.json, so that a resumed run can skip that work.

    It writes and deletes files, so in multi-GPU training only the main process may use it.
    """

    folder: StageFolder
    record: StageRecord

    @classmethod
    def open(cls, run: RunFolder, name: str, started_from: str | None) -> "StageStore":
        """Returns the store of the named stage, with the progress that an earlier command recorded in it.

        `started_from` is the digest of the adapter that the stage starts from, or None for the base model. If
        stage.json names another one or cannot be read, the stage's files are set aside and it starts over.
        """
        folder, record = run.stage(name), StageRecord(started_from)
        if folder.path.exists() and any(folder.path.glob("[!.]*")):
            try:
                earlier = read_stage_record(folder)
                if earlier.started_from not in (started_from, UNKNOWN_START):
                    raise FctrainError(f"{folder.path} started from an adapter that has changed since.")
                record = replace(earlier, started_from=started_from)
            except FctrainError as error:
                log.warning(
                    "%s The stage starts over, and its files are kept in %s.", error, run.set_aside(folder.path)
                )
        store = cls(folder, record)
        store.write()
        return store

    def has_pairs(self) -> bool:
        return self._is_intact([self.folder.pairs])

    def has_reference(self) -> bool:
        return self._is_intact([self.folder.reference])

    def has_adapter(self) -> bool:
        optimizer = [self.folder.optimizer] if self._key(self.folder.optimizer) in self.record.digests else []
        return self._is_intact([*self._adapter_files, self.folder.history, *optimizer])

    def has_results(self) -> bool:
        return self._is_intact([self.folder.results])

    def finish_pairs(self, samples: dict[str, int]) -> None:
        if self._key(self.folder.pairs) in self.record.digests and self._has_changed(self.folder.pairs):
            self._discard(self.folder.reference, self.folder.checkpoints, self.folder.adapter, self.folder.history)
            self._discard_evaluation()
        self.record.samples = samples
        self._finish([self.folder.pairs])

    def finish_reference(self) -> None:
        self._finish([self.folder.reference])

    def finish_adapter(self) -> None:
        if self._has_changed(self.folder.adapter / ADAPTER_WEIGHTS):
            self._discard_evaluation()
        optimizer = [self.folder.optimizer] if self.folder.optimizer.exists() else []
        self._finish([*self._adapter_files, self.folder.history, *optimizer])

    def finish_results(self) -> None:
        self._finish([self.folder.results])

    def decide(self, *, promoted: bool) -> bool:
        """Records whether the stage is promoted, and returns that. A resumed run gets its earlier decision."""
        if self.record.promoted is None:
            self.record.promoted = promoted
            self.write()
        return self.record.promoted

    def write(self) -> None:
        write_json(self.folder.record, asdict(self.record))

    @property
    def _adapter_files(self) -> list[Path]:
        return [self.folder.adapter / ADAPTER_WEIGHTS, self.folder.adapter / ADAPTER_CONFIG]

    def _key(self, path: Path) -> str:
        return path.relative_to(self.folder.path).as_posix()

    def _has_changed(self, path: Path) -> bool:
        return file_digest(path) != self.record.digests.get(self._key(path))

    def _is_intact(self, paths: Sequence[Path]) -> bool:
        if any(self._key(path) not in self.record.digests for path in paths):
            return False
        damaged = next(filter(self._has_changed, paths), None)
        if damaged:
            log.warning("%s is missing or damaged, and is made again.", damaged)
        return not damaged

    def _finish(self, paths: Sequence[Path]) -> None:
        self.record.digests.update({self._key(path): file_digest(path) for path in paths})
        self.write()

    def _discard_evaluation(self) -> None:
        self._discard(self.folder.replies, self.folder.results)
        self.record.promoted = None

    def _discard(self, *paths: Path) -> None:
        for path in paths:
            for key in [key for key in self.record.digests if Path(key).parts[0] == path.name]:
                del self.record.digests[key]
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def lost_file(folder: StageFolder) -> Path | None:
    """Returns a missing or damaged file that a trained stage could get back only by training again, or None."""
    try:
        digests = read_stage_record(folder).digests
    except FctrainError:
        return folder.record
    needed = [folder.adapter / ADAPTER_WEIGHTS, folder.adapter / ADAPTER_CONFIG, folder.history]
    needed += [path for path in (folder.pairs, folder.optimizer) if path.name in digests]
    for path in needed:
        recorded = digests.get(path.relative_to(folder.path).as_posix())
        if not recorded or recorded != file_digest(path):
            return path
    return None


def read_stage_record(folder: StageFolder) -> StageRecord:
    if not folder.record.exists():
        raise FctrainError(f"{folder.record} is missing.")
    return parse_as(StageRecord, read_json(folder.record), folder.record)
