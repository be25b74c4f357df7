"""Decides which rows each SFT stage trains on, and which of them form each optimizer step.

Only the seed decides. Packing, memory budgets and the number of processes do not change a step's rows.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from fctrain.augment.before_training import check_dialect, join_requests
from fctrain.augment.step import StepAugmenter
from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.truncation import Window, split_into_windows
from fctrain.config.settings import Config, TrainingConfig
from fctrain.console import log
from fctrain.data.rows import Problem, Row
from fctrain.data.structure import Structure, structure_of


@dataclass(frozen=True)
class SftStage:
    """An SFT stage that is ready to train. A window is a row, or a part of a long row, that fits the context."""

    name: str
    settings: TrainingConfig
    windows: list[Window]  # The stage's own, followed by those that it replays from earlier stages.
    replayed: int  # How many of them are replayed.


def encode_rows(
    rows: Sequence[Row[Conversation]], encoder: Encoder, max_length: int
) -> tuple[dict[Structure, list[Window]], list[Problem]]:
    """Tokenizes the rows, and groups them by their structure. The problems name the turns that do not fit."""
    by_structure: dict[Structure, list[Window]] = {structure: [] for structure in Structure}
    problems = []
    for row in rows:
        windows, left_out = split_into_windows(row.item, encoder, max_length)
        by_structure[structure_of(row.item)] += windows
        problems += [row.problem(turn.code, str(turn)) for turn in left_out]
    return by_structure, list(dict.fromkeys(problems))


def joined_windows(
    rows: Sequence[Row[Conversation]], encoder: Encoder, max_length: int, config: Config
) -> list[Window]:
    """Tokenizes the rows that augment.join_requests adds, and keeps those that fit the context."""
    check_dialect(config.augment, encoder.dialect)
    if not config.augment.join_requests:
        return []
    rng = random.Random(f"{config.seed} parallel")
    joined = join_requests([row.item for row in rows], config.augment.join_requests, rng)
    windows = [Window(row, encoder.encode(row)) for row in joined]
    windows = [window for window in windows if len(window.encoded) <= max_length]
    log.info("augment.join_requests adds %d rows.", len(windows))
    return windows


def plan_curriculum(by_structure: dict[Structure, list[Window]], config: Config) -> list[SftStage]:
    """Gives each stage of the curriculum its rows and settings. A stage with no rows or no epochs is skipped."""
    stages: list[SftStage] = []
    trained: dict[Structure, list[Window]] = {}
    for name in config.curriculum:
        stage = config.stages[name]
        changes = stage.model_dump(include={"epochs", "learning_rate", "rows_per_step"}, exclude_none=True)
        settings = config.sft.model_copy(update=changes)
        own = {structure: by_structure[structure] for structure in map(Structure, stage.rows)}
        windows = [window for group in own.values() for window in group]
        if not windows or not settings.epochs:
            log.info("Skipping sft:%s: it has no %s.", name, "epochs" if windows else "rows")
            continue
        earlier = [window for structure, group in trained.items() if structure not in own for window in group]
        replayed = random.Random(f"{config.seed} replay {name}").sample(earlier, round(stage.replay * len(earlier)))
        stages.append(SftStage(f"sft:{name}", settings, windows + replayed, len(replayed)))
        trained |= own
    for structure in Structure:
        if by_structure[structure] and structure not in trained:
            log.warning("No SFT stage trains on the %d %s rows.", len(by_structure[structure]), structure)
    return stages


def plan_steps(rows: int, settings: TrainingConfig, seed: str) -> list[list[int]]:
    """The indices of each step's rows. Epochs are shuffled and run together, so only the last step is short."""
    rng = random.Random(seed)
    wanted = max(1, round(settings.epochs * rows))
    order: list[int] = []
    while len(order) < wanted:
        order += rng.sample(range(rows), rows)[: wanted - len(order)]
    return [order[start : start + settings.rows_per_step] for start in range(0, wanted, settings.rows_per_step)]


def encode_steps(
    stage: SftStage, encoder: Encoder, max_length: int, config: Config, distractors: Sequence[ToolSpec]
) -> tuple[list[Encoded], list[list[int]]]:
    """Returns a stage's token sequences, and for each step the indices of those that it trains on.

    Augmentation is drawn anew for each step, so with it every step has sequences of its own.
    """
    steps = plan_steps(len(stage.windows), stage.settings, f"{config.seed} {stage.name}")
    if not config.augment.adds_requests and not config.augment.changes_tool_lists:
        return [window.encoded for window in stage.windows], steps
    augmenter = StepAugmenter(config.augment, [window.conversation for window in stage.windows], distractors)
    sequences: list[Encoded] = []
    augmented_steps = []
    for number, step in enumerate(steps):
        originals = [stage.windows[index] for index in step]
        rng = random.Random(f"{config.seed} {stage.name} {number}")
        encoded = [encoder.encode(row) for row in augmenter.augment([own.conversation for own in originals], rng)]
        changed, added = encoded[: len(originals)], encoded[len(originals) :]
        # A changed row that no longer fits the context is trained as it was. An added row that does not is dropped.
        kept = [new if len(new) <= max_length else old.encoded for new, old in zip(changed, originals, strict=True)]
        kept += [row for row in added if len(row) <= max_length]
        augmented_steps.append(list(range(len(sequences), len(sequences) + len(kept))))
        sequences += kept
    return sequences, augmented_steps
