"""The dataclasses behind a run's metrics.json, which holds each stage's scores. A rate over no cases is None."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from fctrain.runs.record import FORMAT_VERSION
from fctrain.statistics import wilson_interval

HeldOutSplit = Literal["validation", "test"]
HELD_OUT_SPLITS: tuple[HeldOutSplit, ...] = ("validation", "test")


@dataclass(frozen=True)
class Score:
    """How many of a set of cases passed. `accuracy` is that share, from 0 to 1, with its 95% Wilson `interval`."""

    accuracy: float | None
    passed: int
    cases: int
    interval: tuple[float, float] | None

    @staticmethod
    def of(passed: int, cases: int) -> "Score":
        if not cases:
            return Score(None, 0, 0, None)
        return Score(passed / cases, passed, cases, wilson_interval(passed / cases, cases))


@dataclass(frozen=True)
class SplitScores(Score):
    """A model's accuracy on the validation or the test split, in all and by kind of case, and how it failed."""

    calls: Score
    declines: Score
    replies: Score  # the turns that answer in words after a tool's result
    missed_call_rate: float | None
    false_call_rate: float | None
    failures: Mapping[str, int]  # by the kind of failure
    free_text_only: int  # failures that differ from the expected call only in the wording of free text
    by_stage: Mapping[str, Score]  # by the structure of the conversation: single_turn, multi_turn or multi_step


@dataclass(frozen=True)
class StageChange:
    """How a stage's model compares with the `baseline` stage that it started from, on the same held-out cases.

    `fixed` counts the cases that only this stage passes, and `broken` those that only the baseline passes.
    """

    baseline: str
    difference: float  # in accuracy
    fixed: int
    broken: int
    p_value: float  # of the sign test
    significant: bool


@dataclass(frozen=True)
class PairCounts:
    """How many preference pairs a DPO round trained on, by where the rejected turn came from.

    It was `sampled` from the policy, made by a `rule` that corrupts the right turn, or read from the user's `file`.
    """

    total: int
    sampled: int
    rule: int
    file: int
    on_policy_share: float | None
    failures: Mapping[str, int]  # of the rejected turns, by kind
    samples: Mapping[str, int]  # how many of the policy's samples passed, were paired, were cut off, and so on


@dataclass(frozen=True)
class StageMetrics:
    """The scores of the model after one stage of a run, whose `name` is `base`, `sft:NAME` or `dpo:NUMBER`.

    The three accuracies are on the test split, or on the validation split if the run has no test cases.
    """

    name: str
    accuracy: float | None
    call_accuracy: float | None
    decline_accuracy: float | None
    promoted: bool
    validation: SplitScores = field(repr=False)
    test: SplitScores = field(repr=False)
    # These are None for a stage that they do not apply to, and metrics.json then leaves them out.
    change: StageChange | None = field(default=None, repr=False)
    steps: int | None = field(default=None, repr=False)
    rows: int | None = field(default=None, repr=False)
    replayed: int | None = field(default=None, repr=False)
    pairs: PairCounts | None = field(default=None, repr=False)
    first_sigmoid_loss: float | None = field(default=None, repr=False)

    def on(self, split: HeldOutSplit) -> SplitScores:
        return self.test if split == "test" else self.validation

    def as_dict(self) -> dict[str, Any]:
        optional = ("change", "steps", "rows", "replayed", "pairs", "first_sigmoid_loss")
        return {key: value for key, value in asdict(self).items() if value is not None or key not in optional}


@dataclass(frozen=True)
class DataCounts:
    rows: Mapping[str, int]  # by split
    dropped: int
    held_out_tools: tuple[str, ...]
    turns_not_scored: Mapping[str, Mapping[str, int]]  # by split, and then by reason


@dataclass(frozen=True)
class GeneralChatScores:
    """How many of the built-in plain questions the `base` and the `final` model answer, with no tools offered."""

    questions: int
    base: int
    final: int
    lost: tuple[str, ...]  # the questions that only the base model answers


@dataclass(frozen=True)
class RunMetrics:
    model: str
    final: str  # the name of the last promoted stage
    scored_on: HeldOutSplit  # test, unless the run has no test cases
    warnings: tuple[str, ...]
    data: DataCounts
    stages: tuple[StageMetrics, ...]  # the base model first
    adapter_sha256: str | None = None  # of the weights in final/; format 1 did not record it
    general_chat: GeneralChatScores | None = None

    @property
    def final_stage(self) -> StageMetrics:
        return next(stage for stage in self.stages if stage.name == self.final)

    def as_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self), "stages": [stage.as_dict() for stage in self.stages]}
