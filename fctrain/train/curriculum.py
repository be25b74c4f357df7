"""Which rows form each optimizer step. The seed alone decides; packing and the number of processes have no say."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from fctrain.chat.conversation import Conversation
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.window import split_into_windows
from fctrain.config import Config, TrainingConfig
from fctrain.console import log
from fctrain.data.rows import Problem, Row
from fctrain.data.stages import Stage, stage_of


@dataclass(frozen=True)
class SftStage:
    name: str
    settings: TrainingConfig
    windows: list[Encoded]  # its own, then those replayed
    replayed: int


def encode_rows(
    rows: Sequence[Row[Conversation]], encoder: Encoder, window: int
) -> tuple[dict[Stage, list[Encoded]], list[Problem]]:
    by_stage: dict[Stage, list[Encoded]] = {stage: [] for stage in Stage}
    problems = []
    for row in rows:
        windows, left_out = split_into_windows(row.item, encoder, window)
        by_stage[stage_of(row.item)] += windows
        problems += [row.problem(turn.code, str(turn)) for turn in left_out]
    return by_stage, problems


def plan_curriculum(by_stage: dict[Stage, list[Encoded]], config: Config) -> list[SftStage]:
    stages: list[SftStage] = []
    seen: dict[Stage, list[Encoded]] = {}
    for name, stage in config.curriculum.items():
        changes = stage.model_dump(include={"epochs", "learning_rate", "rows_per_step"}, exclude_none=True)
        settings = config.sft.model_copy(update=changes)
        own = {Stage(kind): by_stage[Stage(kind)] for kind in stage.rows}
        windows = [window for found in own.values() for window in found]
        if not windows or not settings.epochs:
            log.info("Skipping sft:%s: it has no %s.", name, "epochs" if windows else "rows")
            continue
        earlier = [window for kind, found in seen.items() if kind not in own for window in found]
        replayed = random.Random(f"{config.seed} replay {name}").sample(earlier, round(stage.replay * len(earlier)))
        stages.append(SftStage(f"sft:{name}", settings, windows + replayed, len(replayed)))
        seen |= own
    for kind in Stage:
        if by_stage[kind] and kind not in seen:
            log.warning("No SFT stage trains on the %d %s rows.", len(by_stage[kind]), kind)
    return stages


def plan_steps(rows: int, settings: TrainingConfig, seed: str) -> list[list[int]]:
    """The indices of each step's rows: one shuffled epoch after another, so only the last step can be short."""
    chance = random.Random(seed)
    wanted = max(1, round(settings.epochs * rows))
    order: list[int] = []
    while len(order) < wanted:
        order += chance.sample(range(rows), rows)[: wanted - len(order)]
    return [order[start : start + settings.rows_per_step] for start in range(0, wanted, settings.rows_per_step)]
