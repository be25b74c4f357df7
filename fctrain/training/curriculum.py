"""Decides which rows each SFT stage trains on, and which of them form each optimizer step.

Only the seed decides. Packing, memory budgets and the number of processes do not change a step's rows.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from fctrain.augment.before_training import check_dialect, join_requests
from fctrain.augment.step import StepAugmenter
from fctrain.chat.conversation import Conversation
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.token_bound import TokenBound
from fctrain.chat.truncation import split_into_windows
from fctrain.config.settings import Config, TrainingConfig
from fctrain.console import log, tracked
from fctrain.data.rows import Problem, Row
from fctrain.data.structure import Structure, structure_of
from fctrain.training.schedules import SharedSchedule

STEPS_AHEAD = 2  # How many steps are prepared while a GPU trains on the current one.


@dataclass(frozen=True)
class SftStage:
    """An SFT stage that is ready to train. A window is a row, or a part of a long row, that fits the context."""

    name: str
    settings: TrainingConfig
    windows: list[Conversation]  # The stage's own, followed by those that it replays from earlier stages.
    replayed: int  # How many of them are replayed.
    shared_schedule: SharedSchedule | None = None


def windows_by_structure(
    rows: Sequence[Row[Conversation]], encoder: Encoder, max_length: int, config: Config
) -> tuple[dict[Structure, list[Conversation]], list[Problem]]:
    """Returns the conversations to train on, grouped as single-turn, multi-turn or multi-step for the curriculum.

    A row longer than `max_length` is split into windows that fit, and the rows of `augment.join_requests` are added.
    Also returns a problem for each turn that fits in no window. A row is tokenized only if it may be too long.
    """
    check_dialect(config.augment, encoder.dialect)
    bound = TokenBound(encoder)
    by_structure: dict[Structure, list[Conversation]] = {structure: [] for structure in Structure}
    problems = []
    for row in tracked("Fitting rows to the window", rows):
        group = by_structure[structure_of(row.item)]
        if bound.surely_fits(row.item, max_length):
            group.append(row.item)
            continue
        windows, left_out = split_into_windows(row.item, encoder, max_length)
        group += [window.conversation for window in windows]
        problems += [row.problem(turn.code, str(turn)) for turn in left_out]
    if config.augment.join_requests:
        rng = random.Random(f"{config.seed} parallel")
        joined = join_requests([row.item for row in rows], config.augment.join_requests, rng)
        joined = [row for row in joined if bound.surely_fits(row, max_length) or encoder.length(row) <= max_length]
        log.info("augment.join_requests adds %d rows.", len(joined))
        by_structure[Structure.SINGLE_TURN] += joined
    return by_structure, list(dict.fromkeys(problems))


def plan_curriculum(by_structure: dict[Structure, list[Conversation]], config: Config) -> list[SftStage]:
    """Returns the SFT stages in order, each with its rows and settings. One with no rows or no epochs is skipped."""
    stages: list[SftStage] = []
    trained: dict[Structure, list[Conversation]] = {}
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
    return _share_one_schedule(stages, [window for group in trained.values() for window in group], config)


def _share_one_schedule(stages: list[SftStage], all_windows: list[Conversation], config: Config) -> list[SftStage]:
    """Sizes the stages that have a `share`, and puts them under one schedule. The others are returned as they are.

    Together they take as many steps as one shuffled stage of `all_windows` would. The rate decays only in the last.
    """
    shares = {stage.name: config.stages[stage.name.removeprefix("sft:")].share or 0.0 for stage in stages}
    sharing = [stage for stage in stages if shares[stage.name]]
    if not sharing:
        return stages
    rows_left = max(1, round(config.sft.epochs * len(all_windows)))
    rows_per_share = rows_left / sum(shares.values())
    warmup_steps = int(config.sft.warmup * math.ceil(rows_left / config.sft.rows_per_step))
    decline_share = sum(map(_has_decline, all_windows)) / len(all_windows)
    sized, steps_before = {}, 0
    for stage in sharing:
        is_last, rows_per_step = stage is sharing[-1], stage.settings.rows_per_step
        rows = rows_left if is_last else rows_per_step * round(shares[stage.name] * rows_per_share / rows_per_step)
        rows, steps = max(1, rows), max(1, math.ceil(rows / rows_per_step))
        windows = _with_decline_share(stage.windows, decline_share, random.Random(f"{_seed_of(stage, config)} level"))
        schedule = SharedSchedule(config.sft.scheduler, steps, steps_before, warmup_steps, 0.0, 1.0 if is_last else 0.0)
        settings = stage.settings.model_copy(update={"epochs": rows / len(windows)})
        sized[stage.name] = replace(stage, settings=settings, windows=windows, shared_schedule=schedule)
        rows_left, steps_before = rows_left - rows, steps_before + steps
    return [sized.get(stage.name, stage) for stage in stages]


def report_unreached_rows(stages: Sequence[SftStage], config: Config) -> None:
    """Says how many rows a whole epoch misses, which happens when stages with a `share` each draw their own rows."""
    if config.sft.epochs < 1 or not any(stage.shared_schedule for stage in stages):
        return
    rows = {id(window) for stage in stages for window in stage.windows}
    reached = {
        id(stage.windows[index])
        for stage in stages
        for step in plan_steps(len(stage.windows), stage.settings, _seed_of(stage, config))
        for index in step
    }
    if unreached := len(rows - reached):
        advice = "curriculum=mixed reaches them all in as many steps"
        log.info(
            "%d of the %d rows are in no step, because the stages repeat others. %s.", unreached, len(rows), advice
        )


def _seed_of(stage: SftStage, config: Config) -> str:
    return f"{config.seed} {stage.name}"


def _has_decline(row: Conversation) -> bool:
    """Whether the row's last request is answered without a call. A question that leads to a call does not count."""
    return not row.exchanges()[-1].call_rounds


def _with_decline_share(windows: list[Conversation], share: float, rng: random.Random) -> list[Conversation]:
    """Repeats or leaves out rows that have a decline, so that they are `share` of the result."""
    declines = [window for window in windows if _has_decline(window)]
    others = [window for window in windows if not _has_decline(window)]
    if not declines or not others:
        return windows
    repeats, remainder = divmod(round(len(others) * share / (1 - share)), len(declines))
    return others + declines * repeats + rng.sample(declines, remainder)


def plan_steps(rows: int, settings: TrainingConfig, seed: str) -> list[list[int]]:
    """Returns the row indices of each optimizer step, for a stage with that many rows.

    Each epoch is shuffled, and a step may span two epochs, so only the very last step can be short.
    """
    rng = random.Random(seed)
    wanted = max(1, round(settings.epochs * rows))
    order: list[int] = []
    while len(order) < wanted:
        order += rng.sample(range(rows), rows)[: wanted - len(order)]
    return [order[start : start + settings.rows_per_step] for start in range(0, wanted, settings.rows_per_step)]


class StepEncoder:
    """Augments and tokenizes one step of an SFT stage at a time.

    Each step has a seed of its own, so its tokens do not depend on which steps were encoded before it.
    """

    def __init__(
        self, stage: SftStage, encoder: Encoder, max_length: int, config: Config, augmenter: StepAugmenter
    ) -> None:
        self._windows = stage.windows
        self._encoder = encoder
        self._max_length = max_length
        self._seed = _seed_of(stage, config)
        self._augmenter = augmenter
        self.steps = plan_steps(len(stage.windows), stage.settings, self._seed)

    def encode(self, number: int) -> list[Encoded]:
        """Returns the augmented and tokenized sequences of the optimizer step with this number, counting from 0."""
        originals = [self._windows[index] for index in self.steps[number]]
        augmented = self._augmenter.augment(originals, random.Random(f"{self._seed} {number}"))
        sequences = []
        for position, row in enumerate(augmented):
            # A changed row that no longer fits the context is trained as it was. An added one is dropped.
            of_row = self._encoder.sequences(row)
            if all(len(sequence) <= self._max_length for sequence in of_row):
                sequences += of_row
            elif position < len(originals):
                sequences += self._encoder.sequences(originals[position])
        return sequences

    @contextmanager
    def encoding_ahead(self) -> Iterator[Callable[[int], list[Encoded]]]:
        """Yields a replacement for `encode` that prefetches the next steps in a thread while the GPU trains."""
        started: dict[int, Future[list[Encoded]]] = {}

        def encode(number: int) -> list[Encoded]:
            for wanted in range(number, min(number + 1 + STEPS_AHEAD, len(self.steps))):
                if wanted not in started:
                    started[wanted] = thread.submit(self.encode, wanted)
            return started.pop(number).result()

        with ThreadPoolExecutor(1, "fctrain-steps") as thread:
            yield encode
