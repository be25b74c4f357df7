"""Which rows form each optimizer step. The seed alone decides; packing and the number of processes have no say."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from fctrain.augment.extra_requests import ExamplePool, drilled
from fctrain.augment.tool_lists import parallel_rows, vary_step
from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.truncation import Window, split_into_windows
from fctrain.config.settings import Config, TrainingConfig
from fctrain.console import log
from fctrain.data.rows import Problem, Row
from fctrain.data.structure import Structure, structure_of
from fctrain.errors import FctrainError


@dataclass(frozen=True)
class SftStage:
    name: str
    settings: TrainingConfig
    windows: list[Window]  # its own, then those replayed
    replayed: int


def encode_rows(
    rows: Sequence[Row[Conversation]], encoder: Encoder, window: int
) -> tuple[dict[Structure, list[Window]], list[Problem]]:
    by_stage: dict[Structure, list[Window]] = {stage: [] for stage in Structure}
    problems = []
    for row in rows:
        windows, left_out = split_into_windows(row.item, encoder, window)
        by_stage[structure_of(row.item)] += windows
        problems += [row.problem(turn.code, str(turn)) for turn in left_out]
    return by_stage, list(dict.fromkeys(problems))


def joined_windows(rows: Sequence[Row[Conversation]], encoder: Encoder, window: int, config: Config) -> list[Window]:
    """The rows that augment.join_requests adds."""
    share, drills = config.augment.join_requests, config.augment
    parallel = {"augment.join_requests=0": share, "augment.parallel_calls=0": drills.parallel_calls}
    if not encoder.dialect.parallel_calls and (changes := [change for change, on in parallel.items() if on]):
        raise FctrainError(f"The {encoder.dialect.name} dialect has no parallel calls. Set {' '.join(changes)}.")
    if not share:
        return []
    made = parallel_rows([row.item for row in rows], share, random.Random(f"{config.seed} parallel"))
    windows = [Window(row, encoded) for row in made if len(encoded := encoder.encode(row)) <= window]
    log.info("augment.join_requests adds %d rows.", len(windows))
    return windows


def plan_curriculum(by_stage: dict[Structure, list[Window]], config: Config) -> list[SftStage]:
    stages: list[SftStage] = []
    seen: dict[Structure, list[Window]] = {}
    for name in config.curriculum:
        stage = config.stages[name]
        changes = stage.model_dump(include={"epochs", "learning_rate", "rows_per_step"}, exclude_none=True)
        settings = config.sft.model_copy(update=changes)
        own = {Structure(kind): by_stage[Structure(kind)] for kind in stage.rows}
        windows = [window for found in own.values() for window in found]
        if not windows or not settings.epochs:
            log.info("Skipping sft:%s: it has no %s.", name, "epochs" if windows else "rows")
            continue
        earlier = [window for kind, found in seen.items() if kind not in own for window in found]
        replayed = random.Random(f"{config.seed} replay {name}").sample(earlier, round(stage.replay * len(earlier)))
        stages.append(SftStage(f"sft:{name}", settings, windows + replayed, len(replayed)))
        seen |= own
    for kind in Structure:
        if by_stage[kind] and kind not in seen:
            log.warning("No SFT stage trains on the %d %s rows.", len(by_stage[kind]), kind)
    return stages


def plan_steps(rows: int, settings: TrainingConfig, seed: str) -> list[list[int]]:
    """The indices of each step's rows: one shuffled epoch after another, so only the last step can be short."""
    rng = random.Random(seed)
    wanted = max(1, round(settings.epochs * rows))
    order: list[int] = []
    while len(order) < wanted:
        order += rng.sample(range(rows), rows)[: wanted - len(order)]
    return [order[start : start + settings.rows_per_step] for start in range(0, wanted, settings.rows_per_step)]


def encode_steps(
    stage: SftStage, encoder: Encoder, window: int, config: Config, distractors: Sequence[ToolSpec]
) -> tuple[list[Encoded], list[list[int]]]:
    """A stage's sequences, and the indices of each step's. With augmentation every step has sequences of its own."""
    steps = plan_steps(len(stage.windows), stage.settings, f"{config.seed} {stage.name}")
    if not config.augment.changes_tool_lists and not config.augment.adds_requests:
        return [found.encoded for found in stage.windows], steps
    bank = ExamplePool.of([found.conversation for found in stage.windows]) if config.augment.adds_requests else None
    sequences: list[Encoded] = []
    for number, step in enumerate(steps):
        plain, rng = [stage.windows[index] for index in step], random.Random(f"{config.seed} {stage.name} {number}")
        rows = [found.conversation for found in plain]
        rows = drilled(rows, config.augment, bank, rng) if bank else rows
        varied = list(map(encoder.encode, vary_step(rows, config.augment, distractors, rng)))
        # A row that has outgrown the window is trained as it was, and a drill that has is not trained.
        own = [new if len(new) <= window else old.encoded for new, old in zip(varied, plain, strict=False)]
        own += [drill for drill in varied[len(plain) :] if len(drill) <= window]
        steps[number] = list(range(len(sequences), len(sequences) + len(own)))
        sequences += own
    return sequences, steps
