"""Every setting of a run, with its type, its default and its meaning.

A preset in configs/ overrides these defaults, a recipe overrides the presets, and the command line overrides all.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    StringConstraints,
    model_validator,
)

if TYPE_CHECKING:
    from fctrain.config.overrides import Assignment

TINY_MODEL = "tiny-random"  # As model.name, this is a small model with random weights, made in the run folder.

Share = Annotated[float, Field(ge=0, le=1)]
ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]
ShareOrCount = NonNegativeInt | Annotated[float, Field(gt=0, lt=1)]


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _as_sources(value: Any) -> Any:
    return [{"path": entry} if isinstance(entry, str) else entry for entry in _as_list(value)]


class Section(BaseModel):
    """A group of settings. It cannot be changed, and it refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class ModelConfig(Section):
    """`model.*`: the base model. The presets in configs/model/ each name one."""

    name: str  # A Hub name or a folder.
    revision: str | None = None  # A Hub branch, tag or commit.
    # `auto` is bfloat16 on a GPU that has it, and float32 elsewhere. `fastest` also uses bfloat16 on a CPU that has it.
    dtype: Literal["auto", "fastest", "float32", "bfloat16"] = "auto"
    # The chat template and its parser. `auto` is `native`, the model's own, if that handles tools, and else `qwen`.
    dialect: Literal["auto", "native", "qwen", "chatml", "llama3"] = "auto"
    template_options: dict[str, JsonValue] = {}  # For the model's own template, as in {enable_thinking: true}.
    max_length: PositiveInt = 8192  # The context window, in tokens.
    quantization: Literal["nf4"] | None = None  # `nf4` is QLoRA: the frozen layers are held in 4 bits.


class AdapterConfig(Section):
    """`adapter.*`: the LoRA adapter."""

    rank: PositiveInt = 16
    alpha: PositiveInt = 32
    dropout: ShareBelowOne = 0.0  # With packing=tree, rows that share a prefix also share its dropout mask.
    target_modules: str | tuple[str, ...] = "all-linear"  # Or a list, such as [q_proj, v_proj].
    # Also train the input and output embeddings of the dialect's special tokens. A base model needs this.
    train_markers: bool = False


class Source(Section):
    """One source of rows. A plain string stands for `{path: STRING}`."""

    path: str  # A file, a data set's folder or Hub name, or `demo`.
    revision: str | None = None  # A branch, tag or commit of a data set on the Hub.
    rows: PositiveInt | None = None  # Use a seeded sample of this many rows.
    weight: PositiveFloat = 1.0  # How often each training row is used in an epoch, such as 0.5 or 3.
    split: str = "train"  # Which split of a data set to read.
    tools: str | None = None  # Takes the place of data.tools for this source.
    fields: dict[str, str] = {}  # Where a row keeps its parts, such as {messages: traj}.
    where: dict[str, Any] = {}  # Keep only the rows with these values, such as {reward: 1}.
    with_tools: bool = False  # Skip the rows that offer no tools.


Sources = Annotated[tuple[Source, ...], BeforeValidator(_as_sources)]
Strings = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class DataConfig(Section):
    """`data.*`: the rows, and how they are split. Each of the first four takes one source or a list of them."""

    train: Sources = ()
    validation: Sources = ()  # Decides which DPO rounds are promoted.
    test: Sources = ()  # Is reported, and decides nothing.
    preferences: Sources = ()  # Pairs that are mixed into every DPO round.
    # How much of data.train is held out when that split has no source: a share, or a number of rows.
    validation_size: ShareOrCount = 0.05
    test_size: ShareOrCount = 0.1
    hold_out: Literal["rows", "tools"] = "rows"  # With `tools`, held-out rows call tools that training never sees.
    group_key: str | None = None  # Rows with the same value under this key, such as task_id, stay in one split.
    tools: str | None = None  # For rows that list no tools: a file of schemas, Python tools, MCP servers or OpenAPI.
    # `native` trains a turn's reasoning where the model's own template puts it, and `text` as the start of its content.
    reasoning: Literal["drop", "text", "native"] = "drop"
    ignore_keys: Strings = ()  # Keys of the rows that do not matter, even if they look like a call, a mask or a label.
    join: bool | None = None  # Whether the sources are per-request logs. By default, each one's rows tell.
    on_error: Literal["stop", "drop"] = "stop"  # `drop` leaves unusable rows out, and lists them in dropped.jsonl.
    repair: bool = False  # Convert values to the type that their schema asks for, such as "2" to 2.
    folder: str | None = None  # Used by recipes whose paths start with ${data.folder}.
    exclude: Strings = ()  # Files of benchmark questions or conversations. Rows that ask the same are left out.


class EnvironmentConfig(Section):
    """`environment.*`: a run with an environment trains on its tasks' solutions, and is scored on whole tasks."""

    name: str | None = None  # FILE.py:Class, module:Class, or `shop`.
    tasks: Strings = ("train:1000",)  # Files of tasks, or `train:N` for N tasks that the class generates.
    # Files of held-out tasks. By default, data.validation_size and data.test_size of them are generated or held out.
    validation: Strings = ()
    test: Strings = ()
    where: dict[str, Any] = {}  # Keep only the tasks with these values, such as {language: zh}.
    failure_rate: Share = 0.0  # The probability that a call in a training row first meets a timeout or an error.
    max_turns: PositiveInt = 20  # Of the model, for one message of the user.
    tool_timeout: Annotated[float, Field(gt=0, le=86400)] | None = 30.0  # In seconds.
    max_result_chars: Annotated[int, Field(ge=200)] | None = 4000  # A longer result is truncated.


class AugmentConfig(Section):
    """`augment.*`: data augmentation, all off by default. docs/augmentation.md has examples."""

    # These are applied once, before training.
    split_requests: bool = False  # Turn a row that is only a request and its calls into one row for each call.
    join_requests: Share = 0.0  # For this share of the one-call rows, add a row that joins two requests for one tool.
    # Add irrelevant requests and parallel calls to the validation, test and mining rows, with fixed probabilities.
    # `split` also applies split_requests to those rows first.
    held_out: bool | Literal["split"] = False

    # These add requests to each SFT step. A share is the probability for each call whose request states its values.
    merge_tool_lists: PositiveInt = 1  # Up to this many rows of a step are offered each other's tools.
    new_values: Share = 0.0  # Also ask the request with other argument values.
    list_values: Share = 0.0  # Turn one parameter into an array, and list its items in the request.
    parallel_calls: Share = 0.0  # Also ask for two to four sets of values at once, or for a second tool too.
    irrelevant_requests: Share = 0.0  # Also ask another row's request, which these tools cannot serve, and refuse it.

    # These change a tool list. They are drawn once for each list in each step, so its rows still share a prefix.
    distractors: NonNegativeInt = 0  # Add up to this many unrelated tools.
    distractor_tools: str | None = None  # A file of tools to draw them from. By default, the other rows' tools.
    remove_tools: Share = 0.0  # The probability that a tool is removed, and the requests for it are refused.
    shuffle_tools: bool = False
    restyle_names: Share = 0.0  # The probability that the tools' names are respelled as snake_case or dotted.names.
    mask_names: Share = 0.0  # The probability that tools and parameters with descriptions get random names.

    @property
    def adds_requests(self) -> bool:
        """Whether any augmentation that adds user requests to an SFT step, such as `new_values`, is on."""
        shares = (self.new_values, self.list_values, self.parallel_calls, self.irrelevant_requests)
        return self.merge_tool_lists > 1 or any(shares)

    @property
    def changes_tool_lists(self) -> bool:
        """Whether any augmentation that changes the tools on offer in a row, such as `distractors`, is on."""
        return any((self.distractors, self.remove_tools, self.shuffle_tools, self.restyle_names, self.mask_names))


class StageConfig(Section):
    """`stages.NAME.*`: one SFT stage. A setting that is null takes its value from `sft`."""

    rows: tuple[Literal["single_turn", "multi_turn", "multi_step"], ...]  # The kinds of conversation that it trains on.
    replay: Share = 0.0  # It also trains on this share of the earlier stages' rows.
    epochs: NonNegativeFloat | None = None
    learning_rate: PositiveFloat | None = None
    rows_per_step: PositiveInt | None = None
    # In place of `epochs`, this stage's share of the rows that `curriculum=mixed` would train on. Stages that have one
    # share an optimizer and a schedule, and are resampled to hold as many declines as all the rows do.
    share: Annotated[float, Field(gt=0, le=1)] | None = None


BUILT_IN_STAGES = {
    "single_turn": StageConfig(rows=("single_turn",)),
    "multi_turn": StageConfig(rows=("multi_turn",), replay=0.2),
    "multi_step": StageConfig(rows=("multi_step",), replay=0.2),
    "mixed": StageConfig(rows=("single_turn", "multi_turn", "multi_step")),
    "cumulative_1": StageConfig(rows=("single_turn",), share=0.1),
    "cumulative_2": StageConfig(rows=("single_turn", "multi_turn"), share=0.15),
    "cumulative_3": StageConfig(rows=("single_turn", "multi_turn", "multi_step"), share=0.75),
}

CURRICULA: dict[str, tuple[str, ...]] = {
    "staged": ("single_turn", "multi_turn", "multi_step"),
    "cumulative": ("cumulative_1", "cumulative_2", "cumulative_3"),  # Each stage adds harder rows to the earlier ones.
    "mixed": ("mixed",),  # Plain SFT: all rows, shuffled, in one stage.
    "none": (),  # No SFT, for DPO rounds on top of init_from.
}


def stage_names(curriculum: Any) -> Any:
    """Returns the stages of a named curriculum, such as `staged`. A list of stage names is returned as it is."""
    if not isinstance(curriculum, str):
        return curriculum
    if curriculum not in CURRICULA:
        raise ValueError(f"choose one of {', '.join(CURRICULA)}, or list stages, as in [single_turn,mixed]")
    return CURRICULA[curriculum]


StageName = Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]
Stages = Annotated[dict[StageName, StageConfig], AfterValidator(lambda stages: BUILT_IN_STAGES | stages)]


class TrainingConfig(Section):
    """`sft.*`: the optimizer and its schedule. A stage has a schedule of its own, unless it has a `share`."""

    epochs: NonNegativeFloat = 2.0  # May be a fraction.
    rows_per_step: PositiveInt = 32  # The global batch size, over all processes.
    learning_rate: PositiveFloat = 1e-4
    scheduler: Literal["cosine", "linear", "constant_with_warmup"] = "cosine"
    warmup: ShareBelowOne = 0.05  # A share of the stage's steps.
    optimizer: Literal["adamw_torch_fused", "adamw_torch", "adamw_8bit", "sgd", "muon"] = "adamw_torch_fused"
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: NonNegativeFloat = 1.0  # 0 turns gradient clipping off.


class MiningConfig(Section):
    """`dpo.mining.*`: how a round makes preference pairs from the model's own samples."""

    share: ShareBelowOne = 0.15  # At most this share of the training rows is kept from SFT, to sample on.
    max_prompts: NonNegativeInt = 1000  # In each round.
    samples: PositiveInt = 4  # For each prompt.
    temperature: PositiveFloat = 1.0
    pairs_per_prompt: PositiveInt = 2
    min_pairs: NonNegativeInt = 128  # A round with fewer pairs is filled with negatives made by rule. 0 turns that off.


class DpoConfig(TrainingConfig):
    """`dpo.*`: the DPO rounds. It has all the settings of `sft`, four of them with other defaults."""

    epochs: PositiveFloat = 1.0
    rows_per_step: PositiveInt = 16  # Pairs in a step, over all processes.
    learning_rate: PositiveFloat = 5e-6
    warmup: ShareBelowOne = 0.1
    rounds: NonNegativeInt = 2
    beta: PositiveFloat = 0.1
    # What the DPO loss compares: a pair's two whole turns, or only the first token at which they differ.
    compare: Literal["turn", "first_difference"] = "turn"
    nll_weight: NonNegativeFloat = 0.2  # The weight of an SFT loss on the chosen turn, which keeps that turn likely.
    preference_weight: NonNegativeFloat = 1.0  # The weight of the DPO loss. 0 gives a control run of equal compute.
    # The weight of an SFT loss on the reference turns of all the prompts or tasks that a round sampled on.
    rehearsal_weight: NonNegativeFloat = 0.0
    shared_schedule: bool = False  # One optimizer, one warm-up and one decay span all the rounds.
    # `no_worse` refuses a round if validation accuracy fell at all. `paired` refuses it if a sign test finds that it
    # added failures, missed calls or false calls.
    promotion: Literal["no_worse", "paired"] = "no_worse"
    mining: MiningConfig = MiningConfig()


class GeneralChatConfig(Section):
    """`general_chat.*`: keeping the model able to answer plain questions that need no tool."""

    check: bool = True  # Ask the base model and the final one some built-in questions, and warn of a loss.
    rows: NonNegativeInt = 40  # Add this many SFT rows in which the base model answers other such questions.
    rows_with_tools: NonNegativeInt = 0  # Add this many more, in which the run's tools are offered and not called.
    kl_weight: NonNegativeFloat = 0.0  # The weight of a KL penalty to the base model on such questions, in every step.


class EvalConfig(Section):
    """`eval.*`: the evaluation after each stage."""

    max_cases: PositiveInt | None = 1000  # How many turns of each held-out split are scored. Null scores all.
    max_new_tokens: PositiveInt = 1024  # For evaluation and mining. A reply that reaches this limit fails.


class RuntimeConfig(Section):
    """`runtime.*`: speed and memory. These change the result only by rounding, so a run may continue with others."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    # The most tokens in one forward pass. Lower it if training runs out of memory. With packing=tree, a longer row is
    # cut into several passes, and a long shared prefix is computed at most twice in a step.
    tokens_per_pass: PositiveInt = 8192
    activation_checkpointing: bool = True
    cuda_graphs: bool = False  # Replay small training and decoding steps from CUDA graphs. It has not run on a GPU.
    generation_tokens: PositiveInt = 131072  # Tokens in the KV cache. Lower it if generation runs out of memory.
    save_steps: PositiveInt = 50  # Optimizer steps between checkpoints.
    save_replies: PositiveInt = 256  # Generated replies are saved this many at a time.
    shard_base: bool = False  # Divide the frozen layers between the processes with FSDP2, as launching with FSDP does.
    mining_server: str | None = None  # A vLLM server that samples for DPO. Its samples differ from the local ones.


@dataclass(frozen=True)
class Origin:
    """How a `Config` was composed. A continued run needs this, because shipped settings change between releases.

    `==` ignores it, so that configs with the same settings are equal.
    """

    assignments: tuple["Assignment", ...] = field(default=(), compare=False)  # The user's own, with the recipe's name.
    # Which of `curriculum` and `augment.mask_names` the user left to a shipped recipe or preset.
    unchosen: frozenset[str] = field(default=frozenset(), compare=False)


class Config(Section):
    """All the settings of one run."""

    run_dir: Annotated[str, StringConstraints(min_length=1)]  # Where the run is kept. The same command continues it.
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    packing: Literal["tree", "none"] = "tree"  # `tree` computes a shared prefix once. `none` trains padded batches.
    report_to: Strings = ()  # Trackers that transformers knows, such as tensorboard or wandb.
    init_from: str | None = None  # The finished run, stage's adapter or checkpoint that this run starts from.
    resume_from: str | None = None  # A checkpoint, such as checkpoint-200. By default, the last complete one.
    model: ModelConfig
    adapter: AdapterConfig = AdapterConfig()
    data: DataConfig = DataConfig()
    environment: EnvironmentConfig = EnvironmentConfig()
    augment: AugmentConfig = AugmentConfig()
    # The SFT stages that are trained, in order: a name from CURRICULA, or a list of keys of `stages`.
    curriculum: Annotated[tuple[str, ...], BeforeValidator(stage_names)] = CURRICULA["cumulative"]
    stages: Stages = BUILT_IN_STAGES  # The built-in stages are always here, whichever of them are trained.
    sft: TrainingConfig = TrainingConfig()
    dpo: DpoConfig = DpoConfig()
    general_chat: GeneralChatConfig = GeneralChatConfig()
    eval: EvalConfig = EvalConfig()
    runtime: RuntimeConfig = RuntimeConfig()

    _origin: Origin = PrivateAttr(Origin())

    @model_validator(mode="after")
    def _check_curriculum(self) -> Self:
        for name in self.curriculum:
            if name not in self.stages:
                raise ValueError(f"curriculum has the stage {name}, which is not defined. Set stages.{name}.rows")
            if self.curriculum.count(name) > 1:
                raise ValueError(f"curriculum has the stage {name} twice. Define a second stage under `stages`")
        return self

    @model_validator(mode="after")
    def _check_environment(self) -> Self:
        if not self.environment.name and self.environment != EnvironmentConfig():
            raise ValueError("environment has settings, but no name. Set environment.name=FILE.py:Class")
        if self.environment.name and (self.data.validation or self.data.test):
            raise ValueError("a run with an environment is scored on tasks. Use environment.test, and not data.test")
        return self

    @property
    def origin(self) -> Origin:
        return self._origin

    def with_origin(self, origin: Origin) -> Self:
        marked = self.model_copy()
        marked._origin = origin
        return marked


def default_settings() -> dict[str, Any]:
    """Returns the defaults as nested dicts. `run_dir` and `model.name` hold `???`, Hydra's mark for "required"."""
    return Config(run_dir="???", model=ModelConfig(name="???")).model_dump(mode="json")
