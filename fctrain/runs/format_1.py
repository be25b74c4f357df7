"""Opening and continuing a run folder that an earlier release wrote, whose run.json has `format_version` 1.

Format 1 differs in three ways. Stages had no stage.json to record their progress. Generated texts were saved under
their request's index, and not under a digest of the prompt. Accuracy left out the reply cases that passed.

Reading a finished run converts its metrics in memory and changes no file. Continuing a run upgrades the folder in
place.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from fctrain.chat import strict_json
from fctrain.chat.wire import preference_from_dict
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import open_text, read_json
from fctrain.runs.digests import adapter_digest, file_digest
from fctrain.runs.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, BASE_STAGE, RunFolder, StageFolder
from fctrain.runs.metrics import HELD_OUT_SPLITS, Score
from fctrain.runs.stage_files import StoredVerdict, read_history, read_verdicts
from fctrain.runs.stage_store import UNKNOWN_START, StageRecord, StageStore

_UNREADABLE = (FctrainError, OSError, SafetensorError)


def converted_metrics(metrics: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """Returns the content of an old (format 1) metrics.json, converted to the current format.

    Format 1 left correct replies to tool results out of its accuracies. So each is counted again over all cases, and is
    given a confidence interval.
    """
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
    """Writes the stage.json that each stage of an old (format 1) run lacks, so that the run resumes without retraining.

    It marks the stage's readable files as finished, and records whether the stage was promoted. `names` are the run's
    stages in order. `start` is the adapter that the run began from (`init_from`), or None for the base model.
    """
    reported = _reported_stages(folder)
    started_from, best_accuracy = adapter_digest(start), None
    for name in names:
        files = folder.stage(name)
        if not files.path.exists():
            if name != BASE_STAGE:
                started_from = UNKNOWN_START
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
                started_from = digests.get(f"adapter/{ADAPTER_WEIGHTS}", UNKNOWN_START)


def _reported_stages(folder: RunFolder) -> dict[str, Any]:
    """Returns each stage's entry in metrics.json by the stage's name, or {} if the run is unfinished or damaged."""
    with suppress(*_UNREADABLE, KeyError, TypeError):
        return {stage["name"]: stage for stage in read_json(folder.metrics)["stages"]}
    return {}


def _promotion_accuracy(verdicts: Sequence[StoredVerdict]) -> float | None:
    """Returns the validation accuracy as old (format 1) runs counted it to decide whether to promote a DPO round.

    Reply cases that passed are left out. Returns None if no case counts.
    """
    validation = [verdict for verdict in verdicts if verdict.split == "validation"]
    counted = [verdict.passed for verdict in validation if verdict.kind != "reply" or not verdict.passed]
    return Score.of(sum(counted), len(counted)).accuracy


def _verdicts_if_readable(files: StageFolder) -> list[StoredVerdict] | None:
    with suppress(*_UNREADABLE):
        return read_verdicts(files.results)
    return None


def has_readable_weights(adapter: Path) -> bool:
    """Returns whether an adapter's weights file is there and has its full length. Format 1 kept no digest of it."""
    with suppress(*_UNREADABLE), safe_open(adapter / ADAPTER_WEIGHTS, "numpy"):
        return True
    return False


def _has_complete_pairs(files: StageFolder) -> bool:
    """Returns whether pairs.jsonl holds one readable pair for each of the reference log-probabilities.

    A round without those has not started training, so it can safely mine its pairs again.
    """
    with suppress(*_UNREADABLE, KeyError, TypeError), open_text(files.pairs) as file:
        rows = [strict_json.parsed(line) for line in file]
        pairs = [preference_from_dict(row) for row in rows if {"id", "source", "rule", "verdict"} <= set(row)]
        return len(pairs) == len(rows) == len(read_json(files.reference))
    return False


def _readable_files(files: StageFolder) -> list[Path]:
    readable = [files.pairs] if _has_complete_pairs(files) else []
    with suppress(*_UNREADABLE):
        read_json(files.adapter / ADAPTER_CONFIG)
        read_history(files.history)
        if has_readable_weights(files.adapter):
            readable += [files.adapter / ADAPTER_WEIGHTS, files.adapter / ADAPTER_CONFIG, files.history]
    if _verdicts_if_readable(files) is not None:
        readable.append(files.results)
    return readable


def saved_texts(folder: Path) -> dict[int, tuple[str, bool]]:
    """Returns the generated texts that an old (format 1) run saved in a stage's replies/ or samples/ folder.

    The result maps a prompt's index to its text and whether that was cut off at the token limit. A resumed run reuses
    these texts and does not generate them again.
    """
    texts: dict[int, tuple[str, bool]] = {}
    for path in folder.glob("[0-9]*.json"):
        try:
            texts |= {entry["request"]: (entry["text"], entry["cut_off"]) for entry in read_json(path)}
        except (*_UNREADABLE, KeyError, TypeError):
            log.warning("%s is damaged. The answers that it held are generated again.", path)
    return texts


def forget_saved_texts(folder: Path) -> None:
    """Deletes the texts that `saved_texts` would return. Their indices mean nothing once the prompts have changed."""
    for path in folder.glob("[0-9]*.json"):
        path.unlink()
