"""Estimating how long a run takes: the operations of its matrix products, divided by the rate of the device.

A forward pass over T tokens, which attend to K keys in all and of which P predict a token, takes

    linear = 2 * (layer_parameters * T + vocab_size * hidden_size * P)
    attention = 4 * query_size * num_layers * K

operations. The backward pass takes `linear` once more, because the weights are frozen, and `attention` twice more.
A prefix that several passes of a step share also goes forward once without gradients, which adds no backward pass.
"""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch

from fctrain.chat.conversation import Preference
from fctrain.chat.encoder import Encoded, TokenIds
from fctrain.chat.truncation import fit_preference, fit_prompt
from fctrain.config.settings import Config
from fctrain.evaluation.cases import Case
from fctrain.models.local.base import BaseLM, resolve_dtype
from fctrain.runs.folder import BASE_STAGE
from fctrain.training.general_chat import adds_rows, is_checked, stand_in_cases
from fctrain.training.memory import MemoryEstimator
from fctrain.training.plan_types import DpoRoundPlan, SftStagePlan, StageTime, TimePlan
from fctrain.training.trainers.chat_penalty import ROWS_PER_STEP, start_of_answer
from fctrain.tree.kernels import matmul
from fctrain.tree.layout import build_tree
from fctrain.tree.packing import TREE
from fctrain.tree.schedule import PassSchedule, training_schedule

TERA = 1e12
# These three follow the tables in docs/speed.md. The CPU's share is set lower, since it also stands for generation.
H200_TFLOPS = 762.0
EFFICIENCY = {"cpu": 0.4, "cuda": 0.5}  # The share of the matrix-product rate that a training step reaches.
MIN_STEP_SECONDS_PER_LAYER = {"cpu": 0.0, "cuda": 0.008}  # In a small step, a GPU waits for Python.
# A decoding step reads all the weights however few replies are left, so it is taken to cost at least this many tokens.
MIN_DECODING_TOKENS = {"cpu": 16, "cuda": 512}
MEASURING_SECONDS = 1.0
MAX_MEASURED_PRODUCTS = 200
MEASURED_TOKENS = {"cpu": 256, "cuda": 8192}


@dataclass(frozen=True)
class DeviceRate:
    """How fast a device multiplies large matrices. `source` says whether that was stated, measured or recorded."""

    device: str  # Either "cpu" or "cuda".
    tflops: float
    source: str


@dataclass(frozen=True)
class TokenCounts:
    """The token counts from which the time of some forward passes is estimated.

    `tokens` go through the model, and attend to `attended_keys` keys in all. `predicted` of them also go through the
    output head.
    """

    tokens: float
    attended_keys: float
    predicted: float

    def times(self, factor: float) -> "TokenCounts":
        return TokenCounts(self.tokens * factor, self.attended_keys * factor, self.predicted * factor)


NO_TOKENS = TokenCounts(0, 0, 0)


@dataclass(frozen=True)
class AnsweredPrompt:
    """A tokenized prompt and the length that its reply is assumed to have, for estimating the time of generation."""

    ids: TokenIds
    reply_tokens: int


@dataclass(frozen=True)
class TimeEstimator:
    """Estimates the seconds of training and of generation, for one model on one kind of device."""

    model: MemoryEstimator  # Only its dimensions are used.
    rate: DeviceRate
    devices: int = 1

    def training_seconds(
        self, counts: TokenCounts, steps: int, extra_forward_passes: int = 0, forward_only: TokenCounts = NO_TOKENS
    ) -> float:
        """Estimates the seconds that `steps` optimizer steps take, if together they train on the tokens in `counts`.

        `extra_forward_passes` is how many more times those tokens go forward. Activation checkpointing and DPO's
        reference model each add one. `forward_only` counts the passes that run without gradients, to compute a shared
        prefix's keys and values.
        """
        linear, attention = self._forward_operations(counts)
        operations = 2 * linear + 3 * attention + extra_forward_passes * (linear + attention)
        operations += sum(self._forward_operations(forward_only))
        least = steps * self.model.num_layers * MIN_STEP_SECONDS_PER_LAYER[self.rate.device]
        return max(self._seconds(operations) / self.devices, least)

    def generation_seconds(self, prompts: Sequence[AnsweredPrompt], batch_size: int) -> float:
        """Estimates the seconds that it takes to generate a reply to each prompt, in batches of at most `batch_size`.

        A batch is taken to read its prompts as one prefix tree, and then to decode until its longest reply ends.
        """
        batch_size = max(1, min(batch_size, math.ceil(len(prompts) / self.devices)))
        operations = 0.0
        for start in range(0, len(prompts), batch_size):
            batch = prompts[start : start + batch_size]
            positions = build_tree([prompt.ids for prompt in batch]).positions
            replies = np.array([prompt.reply_tokens for prompt in batch])
            unfinished = (replies[:, None] > np.arange(replies.max())).sum(axis=0)  # For each decoding step.
            decoded = int(np.maximum(unfinished, MIN_DECODING_TOKENS[self.rate.device]).sum())
            keys = int((positions + 1).sum()) + sum(len(prompt.ids) * prompt.reply_tokens for prompt in batch)
            operations += sum(self._forward_operations(TokenCounts(len(positions) + decoded, keys, decoded)))
        return self._seconds(operations) / self.devices

    def _forward_operations(self, counts: TokenCounts) -> tuple[float, float]:
        """Returns the FLOPs of a forward pass of the size `counts`: those of the linear layers, and of attention."""
        model = self.model
        head_parameters = model.vocab_size * model.hidden_size
        linear = 2 * (model.active_layer_parameters * counts.tokens + head_parameters * counts.predicted)
        return linear, 4 * model.query_size * model.num_layers * counts.attended_keys

    def _seconds(self, operations: float) -> float:
        return operations / (self.rate.tflops * TERA * EFFICIENCY[self.rate.device])


def time_estimator(
    model: MemoryEstimator, config: Config, processes: int, gpu_gib: float | None, tflops: float | None
) -> TimeEstimator:
    """Builds the time estimator for a planned run, by choosing its device and finding that device's speed.

    The speed is `tflops` if that is given, and is otherwise measured on this machine. If the run needs a GPU and this
    machine has none, an H200's speed is used.

    With `runtime.device=auto` on a machine without a GPU, the estimate is for the CPU, unless a GPU's memory or
    several processes were asked for.
    """
    wants_gpu = torch.cuda.is_available() or gpu_gib is not None or processes > 1
    device = config.runtime.device
    if device == "auto":
        device = "cuda" if wants_gpu else "cpu"
    if tflops is not None:
        rate = DeviceRate(device, tflops, "as stated")
    elif device == "cuda" and not torch.cuda.is_available():
        rate = DeviceRate(device, H200_TFLOPS, "as recorded for an H200, since this machine has no GPU")
    else:
        dtype = resolve_dtype(config.model.dtype, torch.device(device))
        rate = DeviceRate(device, _measure_tflops(model, device, dtype), "as measured on this machine just now")
        if device == "cpu":  # The measurement used all the cores, which the processes would share.
            return TimeEstimator(model, rate)
    return TimeEstimator(model, rate, processes)


def estimate_time(
    estimator: TimeEstimator,
    config: Config,
    base: BaseLM,
    *,
    stages: Sequence[SftStagePlan | DpoRoundPlan],
    sampled_steps: Sequence[Sequence[Encoded]],
    held_out_cases: Sequence[Case],
    mining_cases: Sequence[Case],
    preferences: Sequence[Preference],
    rehearsals: Mapping[str, Sequence[Encoded]],
) -> TimePlan:
    """Estimates how long a planned run takes, by adding up each stage's training, sampling and evaluation.

    `sampled_steps` are the tokenized rows of a few SFT steps. They show how many keys a token typically attends to, and
    what share of the computed tokens also goes backward. `rehearsals` has each DPO round's rehearsal rows.
    """
    batch_size, mining = config.runtime.save_replies, config.dpo.mining
    recomputed = int(config.runtime.activation_checkpointing)
    evaluation = estimator.generation_seconds(_answered_prompts(held_out_cases, base, config), batch_size)
    mining_prompts = _answered_prompts(mining_cases[: mining.max_prompts], base, config)
    samples = [prompt for prompt in mining_prompts for _ in range(mining.samples)]
    sampling = estimator.generation_seconds(samples, batch_size)
    # The base model answers the questions that are trained on. It and the final model answer those that are checked.
    questions = stand_in_cases("train", config) if adds_rows(config) or config.general_chat.kl_weight else []
    if is_checked(config):
        questions += 2 * stand_in_cases("check", config)
    general_chat = estimator.generation_seconds(_answered_prompts(questions, base, config), batch_size)
    times = [StageTime(BASE_STAGE, 0.0, evaluation + general_chat)]
    penalty_per_step = _chat_penalty_seconds(estimator, base, config)
    for stage in stages:
        if isinstance(stage, SftStagePlan):
            computed = TokenCounts(1, _keys_per_token(sampled_steps), 0).times(stage.computed_tokens)
            share = _backward_share(sampled_steps, config.runtime.tokens_per_pass, estimator.devices)
            counts = replace(computed.times(share), predicted=stage.trained_tokens)
            training = estimator.training_seconds(counts, stage.steps, recomputed, computed.times(1 - share))
            training += stage.steps * penalty_per_step
            times.append(StageTime(stage.name, training, evaluation))
        else:
            step = _typical_dpo_step(mining_prompts, preferences, base, config)
            counts = step.times(config.dpo.epochs * stage.pairs_at_most / config.dpo.rows_per_step)
            training = estimator.training_seconds(counts, stage.steps_at_most, recomputed + 1)
            rehearsed = _epoch_counts(rehearsals[stage.name], config.dpo.rows_per_step).times(config.dpo.epochs)
            training += estimator.training_seconds(rehearsed, 0, recomputed)
            training += stage.steps_at_most * penalty_per_step
            times.append(StageTime(stage.name, training, sampling + evaluation))
    rate = estimator.rate
    total = sum(stage.training_seconds + stage.generation_seconds for stage in times)
    return TimePlan(total, tuple(times), rate.device, rate.tflops, rate.source, EFFICIENCY[rate.device])


def _chat_penalty_seconds(estimator: TimeEstimator, base: BaseLM, config: Config) -> float:
    """Estimates what `general_chat.kl_weight` adds to each step, on the main process, which alone computes it."""
    if not config.general_chat.kl_weight:
        return 0.0
    answered = [case.prompt.then(case.expected) for case in stand_in_cases("train", config)]
    rows = [start_of_answer(row) for conversation in answered for row in base.encoder.sequences(conversation)]
    step = _epoch_counts(rows, ROWS_PER_STEP).times(ROWS_PER_STEP / len(rows))
    extra_passes = 1 + int(config.runtime.activation_checkpointing)  # The first is the base model's.
    return replace(estimator, devices=1).training_seconds(step, 1, extra_passes)


def _answered_prompts(cases: Sequence[Case], base: BaseLM, config: Config) -> list[AnsweredPrompt]:
    """Tokenizes each case's prompt, and guesses the length of the model's reply for the estimate of generation time.

    A reply is taken to be as long as the case's expected turn, or as `eval.max_new_tokens` if that is less.
    """
    prompts = []
    for case in cases:
        ids = fit_prompt(case.prompt, base.encoder, base.window)
        assert ids is not None  # A turn whose prompt does not fit is never made a case.
        answered, _ = Preference(case.prompt, (case.expected,), (case.expected,)).sides()
        reply_tokens = max(1, sum(int(sequence.loss_mask.sum()) for sequence in base.encoder.sequences(answered)))
        prompts.append(AnsweredPrompt(ids, min(reply_tokens, config.eval.max_new_tokens)))
    return prompts


def _keys_per_token(steps: Sequence[Sequence[Encoded]]) -> float:
    """Returns how many keys a token attends to on average, when each of these SFT steps forms a prefix tree."""
    positions = [build_tree([row.ids for row in step]).positions for step in steps]
    return float(np.concatenate(positions).mean()) + 1


def step_schedules(steps: Sequence[Sequence[Encoded]], budget: int, processes: int) -> Iterator[PassSchedule]:
    """Yields the schedules that the trainer would run for these SFT steps: one for each step and process."""
    for step in steps:
        rows = [(row,) for row in step]
        for batch in chain.from_iterable(TREE.batches(rows, budget, processes)):
            yield training_schedule([rows[index] for index in batch], budget)


def _backward_share(steps: Sequence[Sequence[Encoded]], budget: int, processes: int) -> float:
    """Returns the share of these SFT steps' computed tokens that also go backward, in passes of `budget` tokens.

    It is below 1 if a step needs several passes, because their shared prefix first goes forward without gradients.
    """
    backward = computed = 0
    for schedule in step_schedules(steps, budget, processes):
        backward += schedule.backward_tokens
        computed += schedule.computed_tokens
    return backward / computed


def _typical_dpo_step(
    mining_prompts: Sequence[AnsweredPrompt], preferences: Sequence[Preference], base: BaseLM, config: Config
) -> TokenCounts:
    """Estimates the token counts of one DPO step, from a random draw of the mining prompts and the given pairs.

    A mined pair does not exist yet, so each of its two completions is taken to be as long as the expected turn.
    """
    rng = random.Random(0)
    pool: list[AnsweredPrompt | Preference] = [*mining_prompts, *preferences]
    prompts, keys, completion_tokens = [], 0, 0
    for pair in rng.choices(pool, k=config.dpo.rows_per_step):
        if isinstance(pair, Preference):
            chosen, rejected = fit_preference(pair, base.encoder, base.window)
            ids = chosen.ids[: chosen.loss_mask.argmax()]
            tokens = int(chosen.loss_mask.sum() + rejected.loss_mask.sum())
        else:
            ids, tokens = pair.ids, 2 * pair.reply_tokens
        prompts.append(ids)
        keys += len(ids) * tokens
        completion_tokens += tokens
    positions = build_tree(prompts).positions
    return TokenCounts(len(positions) + completion_tokens, int((positions + 1).sum()) + keys, completion_tokens)


def _epoch_counts(rows: Sequence[Encoded], rows_per_step: int) -> TokenCounts:
    """Returns the token counts of one epoch of these rows, when the rows of each step form a prefix tree."""
    tokens = keys = 0
    for start in range(0, len(rows), rows_per_step):
        positions = build_tree([row.ids for row in rows[start : start + rows_per_step]]).positions
        tokens += len(positions)
        keys += int((positions + 1).sum())
    return TokenCounts(tokens, keys, sum(int(row.loss_mask.sum()) for row in rows))


def _measure_tflops(model: MemoryEstimator, device: str, dtype: torch.dtype) -> float:
    """Measures how fast the device multiplies matrices of the size of the model's MLP, in TFLOP/s.

    It repeats one product of random matrices for up to a second, and returns the best rate.
    """
    tokens = MEASURED_TOKENS[device]
    generator = torch.Generator(device)  # The caller's random state stays as it is.
    inputs = torch.rand(tokens, model.hidden_size, generator=generator, device=device, dtype=dtype)
    weight = torch.rand(model.intermediate_size, model.hidden_size, generator=generator, device=device, dtype=dtype)
    seconds: list[float] = []
    while sum(seconds) < MEASURING_SECONDS and len(seconds) < MAX_MEASURED_PRODUCTS:
        start = time.perf_counter()
        matmul(inputs, weight.T)[0, 0].item()  # Reading a number waits for a GPU to finish.
        seconds.append(time.perf_counter() - start)
    return 2 * tokens * weight.numel() / min(seconds) / TERA
