"""What `fctrain.plan` returns. These types are apart from plan.py so that importing them does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python


@dataclass(frozen=True)
class SftStagePlan:
    name: str
    rows: int
    steps: int
    tokens: int  # in all the steps' sequences
    trained_tokens: int  # those that carry a loss
    computed_tokens: int  # those that go through the model, where a step's shared prefix goes once or twice
    sharing: float  # tokens divided by computed tokens
    counted_steps: int  # fewer than `steps` if the token counts are estimated from a sample


@dataclass(frozen=True)
class DpoRoundPlan:
    """The planned size of one DPO round: how many replies it samples, and the most pairs and steps that it can have.

    Those two are upper bounds, because the number of pairs depends on the mistakes that the model makes.
    """

    name: str
    samples: int
    pairs_at_most: int
    steps_at_most: int
    rehearsal_rows: int = 0
    rehearsal_tokens: int = 0  # in those rows, each counted once


@dataclass(frozen=True)
class DevicePlan:
    """Whether a planned run fits on a GPU with `device_bytes` of memory, and the fastest settings that would fit."""

    device_bytes: int
    fits: bool
    suggested: Mapping[str, int | bool] | None  # the quickest `runtime` settings that fit; None if there are none


@dataclass(frozen=True)
class MemoryPlan:
    """The estimated peak memory of each process of a planned run, in training and in generation."""

    device: str
    weight_bytes: int
    training_bytes: int
    generation_bytes: int
    devices: tuple[DevicePlan, ...]  # empty for a run on a CPU


@dataclass(frozen=True)
class StageTime:
    name: str
    training_seconds: float
    generation_seconds: float  # to evaluate the stage, to sample in a DPO round, and to answer plain questions


@dataclass(frozen=True)
class TimePlan:
    """The estimated time of a planned run, without start-up, and the speed of the device that the estimate assumes."""

    seconds: float
    stages: tuple[StageTime, ...]  # the first is the base model, which is only evaluated
    device: str
    tflops: float  # of each device's matrix products
    tflops_source: str  # in words: whether the rate was stated, measured or recorded
    efficiency: float  # the share of that rate that the run is taken to reach


@dataclass(frozen=True)
class Plan:
    """What a run would train on, and the memory and time it would need. `as_dict()` gives `fctrain plan --json`."""

    model: str
    dtype: str
    quantization: str | None
    processes: int
    rows: Mapping[str, int]  # by split
    dropped: int
    longest_row: int  # in tokens
    stages: tuple[SftStagePlan | DpoRoundPlan, ...]
    memory: MemoryPlan | None  # None with packing=none, which has no estimate
    time: TimePlan | None  # likewise

    def as_dict(self) -> dict[str, Any]:
        return to_jsonable_python(self)
