"""Opening and continuing a run folder of format 1.

Format 1 had no stage.json, saved generated text by its position, and left out of its accuracy the turns after a
tool's result that passed. Reading a finished run converts its metrics in memory and changes no file. Continuing a run
upgrades the folder in place.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from fctrain.chat import strict_json
from fctrain.errors import FctrainError
from fctrain.files import open_text, read_json
from fctrain.runs.digests import adapter_digest, file_digest
from fctrain.runs.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, BASE_STAGE, RunFolder, StageFolder
from fctrain.runs.metrics import HELD_OUT_SPLITS, Score
from fctrain.runs.stage_files import StoredVerdict, read_history, read_verdicts
from fctrain.runs.stage_store import StageRecord, StageStore

_UNREADABLE = (FctrainError, OSError, SafetensorError)


def converted_metrics(metrics: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """The content of metrics.json, with every accuracy counted over all cases and given its interval."""
    stages = []
    for stage in metrics["stages"]:
        files = folder.stage(stage["name"])
        verdicts = _verdicts_if_readable(files)
        converted = stage | {split: _converted_scores(stage[split], split, verdicts) for split in HELD_OUT_SPLITS}
        converted["accuracy"] = converted[metrics["scored_on"]]["accuracy"]
        with suppress(*_UNREADABLE):
            converted["steps"] = len(read_history(files.history))
        stages.append(converted)
    return metrics | {"stages": stages}


def _converted_scores(scores: dict[str, Any], split: str, verdicts: list[StoredVerdict] | None) -> dict[str, Any]:
    kinds = {kind: Score.of(scores[kind]["passed"], scores[kind]["cases"]) for kind in ("calls", "declines", "replies")}
    overall = Score.of(sum(score.passed for score in kinds.values()), sum(score.cases for score in kinds.values()))
    by_stage = {}
    if verdicts is not None:  # only the verdicts say which conversations the replies were in
        for structure in scores["by_stage"]:
            passed = [verdict.passed for verdict in verdicts if (verdict.split, verdict.stage) == (split, structure)]
            by_stage[structure] = Score.of(sum(passed), len(passed))
    return scores | asdict(overall) | kinds | {"by_stage": by_stage}


def upgrade_stages(folder: RunFolder, names: Sequence[str], start: Path | None) -> None:
    """Give each stage a stage.json that accepts its readable files, and keeps the decision that was made about it.

    `names` are the run's stages in order, and `start` is the adapter of `init_from`.
    """
    reported = _reported_stages(folder)
    started_from, best_accuracy = adapter_digest(start), None
    for name in names:
        files = folder.stage(name)
        if not files.path.exists():
            continue
        digests = {path.relative_to(files.path).as_posix(): file_digest(path) for path in _readable_files(files)}
        record = StageRecord(started_from, digests, reported.get(name, {}).get("pairs", {}).get("samples", {}))
        verdicts = _verdicts_if_readable(files)
        accuracy = _promotion_accuracy(verdicts or [])
        if name in reported:
            record.promoted = reported[name]["promoted"]
        elif not name.startswith("dpo:"):
            record.promoted = True
        elif verdicts is not None:
            record.promoted = accuracy is None or best_accuracy is None or accuracy >= best_accuracy
        StageStore(files, record).write()

        # A round without verdicts is the last one, unless they were lost. Later stages then assume its promotion.
        if record.promoted is not False:
            best_accuracy = accuracy
            if name != BASE_STAGE:
                started_from = adapter_digest(files.adapter)


def _reported_stages(folder: RunFolder) -> dict[str, Any]:
    """Each stage's entry in metrics.json, which only a finished run has."""
    with suppress(*_UNREADABLE, KeyError, TypeError):
        return {stage["name"]: stage for stage in read_json(folder.metrics)["stages"]}
    return {}


def _promotion_accuracy(verdicts: Sequence[StoredVerdict]) -> float | None:
    """The validation accuracy by which format 1 promoted a round."""
    validation = [verdict for verdict in verdicts if verdict.split == "validation"]
    counted = [verdict.passed for verdict in validation if verdict.kind != "reply" or not verdict.passed]
    return Score.of(sum(counted), len(counted)).accuracy


def _verdicts_if_readable(files: StageFolder) -> list[StoredVerdict] | None:
    with suppress(*_UNREADABLE):
        return read_verdicts(files.results)
    return None


def _readable_files(files: StageFolder) -> list[Path]:
    readable = []
    with suppress(*_UNREADABLE), open_text(files.pairs) as file:
        pairs = [strict_json.parsed(line) for line in file]
        if pairs and all(pairs):
            readable.append(files.pairs)
    with suppress(*_UNREADABLE), safe_open(files.adapter / ADAPTER_WEIGHTS, "numpy"):
        read_json(files.adapter / ADAPTER_CONFIG)
        read_history(files.history)
        readable += [files.adapter / ADAPTER_WEIGHTS, files.adapter / ADAPTER_CONFIG, files.history]
    if _verdicts_if_readable(files) is not None:
        readable.append(files.results)
    return readable


def saved_texts(folder: Path) -> dict[int, tuple[str, bool]]:
    """The texts in a replies/ or samples/ folder by the index of their request, and whether each was cut off."""
    texts: dict[int, tuple[str, bool]] = {}
    for path in folder.glob("[0-9]*.json"):
        with suppress(*_UNREADABLE, KeyError, TypeError):  # what a damaged file held is generated again
            texts |= {entry["request"]: (entry["text"], entry["cut_off"]) for entry in read_json(path)}
    return texts
