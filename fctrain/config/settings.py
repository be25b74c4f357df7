"""A run's settings, typed. Their defaults and meanings are in configs/."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
)

TINY_MODEL = "tiny-random"  # as model.name: a small random model, made on the spot

Share = Annotated[float, Field(ge=0, le=1)]
ShareOrCount = NonNegativeInt | Annotated[float, Field(gt=0, lt=1)]


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_sources(value: Any) -> Any:
    return [{"path": entry} if isinstance(entry, str) else entry for entry in _as_list(value)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Source(Section):
    path: str
    rows: PositiveInt | None = None
    weight: PositiveFloat = 1.0
    split: str = "train"
    tools: str | None = None
    fields: dict[str, str] = {}
    where: dict[str, Any] = {}
    with_tools: bool = False


Sources = Annotated[tuple[Source, ...], BeforeValidator(_as_sources)]


class DataConfig(Section):
    train: Sources
    validation: Sources
    test: Sources
    preferences: Sources
    validation_size: ShareOrCount
    test_size: ShareOrCount
    hold_out: Literal["rows", "tools"]
    group_key: str | None
    tools: str | None
    reasoning: Literal["drop", "text"]
    on_error: Literal["stop", "drop"]
    repair: bool = False
    folder: str | None = None
    exclude: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()


class AugmentConfig(Section):
    distractors: NonNegativeInt
    distractor_tools: str | None
    shuffle_tools: bool
    mask_names: Share
    refusals: Share
    parallel: Share
    restyle_names: Share = 0.0

    @property
    def varies_steps(self) -> bool:
        return bool(self.distractors or self.shuffle_tools or self.mask_names or self.restyle_names or self.refusals)


class DrillConfig(Section):
    split_requests: bool = False
    pool_rows: PositiveInt = 1
    new_values: Share = 0.0
    list_values: Share = 0.0
    several_calls: Share = 0.0
    foreign_requests: Share = 0.0
    held_out: bool | Literal["split"] = False

    @property
    def varies_steps(self) -> bool:
        return self.pool_rows > 1 or any((self.new_values, self.list_values, self.several_calls, self.foreign_requests))


class ModelConfig(Section):
    name: str
    revision: str | None
    dtype: Literal["auto", "fastest", "float32", "bfloat16"]
    dialect: Literal["qwen", "chatml", "llama3"]
    max_length: PositiveInt
    quantization: Literal["nf4"] | None = None


class AdapterConfig(Section):
    rank: PositiveInt
    alpha: PositiveInt
    dropout: Annotated[float, Field(ge=0, lt=1)]
    target_modules: str | tuple[str, ...]
    train_markers: bool


class StageConfig(Section):
    rows: tuple[Literal["single_turn", "multi_turn", "multi_step"], ...]
    replay: Share = 0.0
    epochs: NonNegativeFloat | None = None
    learning_rate: PositiveFloat | None = None
    rows_per_step: PositiveInt | None = None


class TrainingConfig(Section):
    epochs: NonNegativeFloat
    rows_per_step: PositiveInt
    learning_rate: PositiveFloat
    scheduler: Literal["cosine", "linear", "constant_with_warmup"]
    warmup: Annotated[float, Field(ge=0, lt=1)]
    optimizer: Literal["adamw_torch_fused", "adamw_torch", "adamw_8bit", "sgd"]
    weight_decay: NonNegativeFloat
    max_grad_norm: NonNegativeFloat


class MiningConfig(Section):
    share: Annotated[float, Field(ge=0, lt=1)]
    max_prompts: NonNegativeInt
    samples: PositiveInt
    temperature: PositiveFloat
    pairs_per_prompt: PositiveInt
    min_pairs: NonNegativeInt


class DpoConfig(TrainingConfig):
    epochs: PositiveFloat
    rounds: NonNegativeInt
    beta: PositiveFloat
    nll_weight: NonNegativeFloat
    mining: MiningConfig


class EvalConfig(Section):
    max_cases: PositiveInt | None
    max_new_tokens: PositiveInt


class RuntimeConfig(Section):
    device: Literal["auto", "cpu", "cuda"]
    tokens_per_pass: PositiveInt
    activation_checkpointing: bool
    generation_tokens: PositiveInt
    save_steps: PositiveInt
    save_replies: PositiveInt
    shard_base: bool = False
    mining_server: str | None = None


class Config(Section):
    run_dir: Annotated[str, StringConstraints(min_length=1)]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    packing: Literal["tree", "none"]
    report_to: Annotated[tuple[str, ...], BeforeValidator(_as_list)]
    init_from: str | None
    resume_from: str | None
    model: ModelConfig
    adapter: AdapterConfig
    data: DataConfig
    augment: AugmentConfig
    drills: DrillConfig = DrillConfig()
    curriculum: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], StageConfig]
    sft: TrainingConfig
    dpo: DpoConfig
    eval: EvalConfig
    runtime: RuntimeConfig
