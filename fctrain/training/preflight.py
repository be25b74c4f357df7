"""Everything that is read and checked before the first step, so that a run with a mistake fails early."""

import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.chat.native.dialect import NATIVE
from fctrain.chat.truncation import fit_prompt
from fctrain.config.changes import continue_with
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.console import log
from fctrain.data.rows import Row
from fctrain.data.structure import Structure
from fctrain.demo.tiny_model import save_tiny_model
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case, cases_of
from fctrain.evaluation.readers.tasks import case_of_task
from fctrain.models.local.adapters import check_adapter
from fctrain.models.local.base import BaseLM, open_model, resolve_dtype
from fctrain.models.local.loading import load_model_config
from fctrain.rollout.attempt import AttemptSettings
from fctrain.runs import format_1, record
from fctrain.runs.checkpoints import named_checkpoint
from fctrain.runs.digests import adapter_digest
from fctrain.runs.disk import warn_if_space_is_short
from fctrain.runs.folder import ADAPTER_WEIGHTS, BASE_STAGE, RunFolder, dpo_stage_name, run_of
from fctrain.runs.metrics import HELD_OUT_SPLITS, DataCounts, HeldOutSplit
from fctrain.runs.record import MODEL_FILES, RunRecord
from fctrain.runs.run import open_run
from fctrain.runs.seals import write_unless_intact
from fctrain.training.corpus import Corpus, describe, load_corpus
from fctrain.training.curriculum import SftStage, plan_curriculum, windows_by_structure
from fctrain.training.dialect import describe_dialect, dialect_of, with_chosen_dialect
from fctrain.training.distributed import DistributedContext
from fctrain.training.earlier_data import continued_data
from fctrain.training.environment_digests import environment_fingerprints
from fctrain.training.generation import check_mining_server
from fctrain.training.given_data import GivenData
from fctrain.training.pairs import DpoPair, encode_pair
from fctrain.training.run_files import write_run_files
from fctrain.training.tasks import attempt_settings
from fctrain.training.tracking import require_installed
from fctrain.tree.attention import attention_back_end, head_size_of


@dataclass(frozen=True)
class PreparedData:
    """What the main process makes of a run's inputs, and sends to the other processes."""

    starting_adapter: Path | None  # the adapter of `init_from`
    windows: dict[Structure, list[Conversation]]  # the SFT rows, fitted to the context window
    sft_stages: list[SftStage]
    held_out: dict[HeldOutSplit, list[Case]]
    mining_cases: list[Case]
    mining_solutions: dict[str, Conversation]  # the reference solution of each task that is mined on, by its id
    preferences: list[DpoPair]
    distractors: list[ToolSpec]
    data_counts: DataCounts


@dataclass(frozen=True)
class PreparedRun:
    """A run that is ready for its first step."""

    config: Config  # as given, but for what a continued run keeps from its start
    base: BaseLM
    attempts: AttemptSettings | None  # None if the run has no environment
    data: PreparedData


def prepare(config: Config, folder: RunFolder, distributed: DistributedContext, given: GivenData) -> PreparedRun | None:
    """Read the data and open the model, and record them in the run folder or check them against its record.

    Returns None for a finished run of an earlier release whose rows this release cannot reproduce.
    """
    earlier = distributed.on_main(lambda: record.earlier_record(folder))
    if earlier:
        config = continue_with(earlier.config, config)
        record.require_same_settings(earlier, config, folder)
    _check_settings(config, folder, distributed)
    config = with_chosen_dialect(config)

    # Every process attempts tasks, so each loads the environment. Only the main process reads the data.
    environment = given.load_environment(config)
    corpus = Corpus()

    def read_data() -> bool | None:
        """Returns whether the run has an earlier release's tool descriptions, or None if it is to stay as it is."""
        nonlocal corpus
        if not earlier:
            corpus = load_corpus(config, given.load_tools, given.rows, environment)
            return False
        if not (continued := continued_data(config, given, environment, earlier, folder)):
            return None
        corpus = continued.corpus
        return continued.earlier_descriptions

    earlier_descriptions = distributed.broadcast(read_data)
    if earlier_descriptions is None:
        return None
    if earlier_descriptions:
        given = replace(given, earlier_descriptions=True)
        environment = given.load_environment(config)
    base = _open_base_model(config, folder, distributed, earlier)
    weightless_model = check_adapter(base, config.adapter)
    adapter_bytes = 4 * sum(weight.numel() for weight in weightless_model.parameters() if weight.requires_grad)
    data = distributed.broadcast(lambda: _prepare_data(corpus, base, config, folder, earlier, given, adapter_bytes))
    return PreparedRun(config, base, attempt_settings(environment, config) if environment else None, data)


def _prepare_data(
    corpus: Corpus,
    base: BaseLM,
    config: Config,
    folder: RunFolder,
    earlier: RunRecord | None,
    given: GivenData,
    adapter_bytes: int,
) -> PreparedData:
    """Checks the run's inputs, records them in its folder, and makes its stages and cases from them."""
    fingerprints = corpus.fingerprints() | {MODEL_FILES: base.fingerprint()}
    if config.model.dialect == NATIVE:
        fingerprints["the model's chat template"] = hashlib.sha256(base.encoder.dialect.template.encode()).hexdigest()
    if corpus.tasks:
        tasks = [solved.checked for split in corpus.tasks.by_split.values() for solved in split]
        fingerprints |= environment_fingerprints(tasks)
    starting_adapter = _starting_adapter(config, fingerprints[MODEL_FILES])
    if digest := adapter_digest(starting_adapter):
        fingerprints["init_from"] = digest
    if earlier:
        record.require_same_inputs(earlier, fingerprints, folder)
    if (server := config.runtime.mining_server) and config.dpo.rounds and not folder.metrics.exists():
        check_mining_server(server, base, config)

    windows, preferences = fit_corpus(corpus, base, config)
    describe(corpus)
    held_out: dict[HeldOutSplit, list[Case]] = {}
    not_scored: dict[str, Mapping[str, int]] = {}
    for split in HELD_OUT_SPLITS:
        held_out[split], not_scored[split] = cases_of_split(corpus, split, config, base)
    mining_cases, not_scored["mining"] = cases_of_split(corpus, "mining", config, base)
    sft_stages = plan_curriculum(windows, config)
    stage_names = [stage.name for stage in sft_stages] + [dpo_stage_name(n) for n in range(1, config.dpo.rounds + 1)]

    if earlier:
        log.info("Continuing the run in %s.", folder.path)
        if earlier.format_version == 1:
            format_1.upgrade_stages(folder, [BASE_STAGE, *stage_names], starting_adapter)
    given.save()
    dtype: record.Dtype = "bfloat16" if base.dtype == torch.bfloat16 else "float32"
    # A finished run keeps the back end that it trained with, wherever its command is run again.
    attention = earlier.attention if earlier and folder.metrics.exists() else _attention_of(base)
    libraries = record.library_versions(earlier)
    earlier_readers = bool(earlier and earlier.earlier_readers)
    current = RunRecord(config, fingerprints, libraries, dtype, attention=attention, earlier_readers=earlier_readers)
    record.write_record(current, folder)
    write_run_files(corpus, held_out, config, folder)
    if not folder.final.exists():
        warn_if_space_is_short(folder.path, adapter_bytes, len(stage_names))

    require_work(sft_stages, mining_cases, preferences, corpus, config)
    if config.dpo.rounds and not held_out["validation"]:
        log.warning("There are no validation cases, so every DPO round is promoted. Set data.validation_size.")
    if not config.dpo.rounds and preferences:
        log.warning("dpo.rounds=0, so data.preferences is not used.")
    rows = {name: len(rows) for name, rows in corpus.parts().items()}
    counts = DataCounts(rows, len(corpus.dropped), tuple(sorted(corpus.held_out_tools)), not_scored)
    return PreparedData(
        starting_adapter,
        windows,
        sft_stages,
        held_out,
        mining_cases,
        mining_solutions(corpus),
        preferences,
        corpus.distractors,
        counts,
    )


def _attention_of(base: BaseLM) -> str:
    if not base.tree:
        return "padded"
    return attention_back_end(base.device, base.dtype, head_size_of(load_model_config(base.folder)))


def fit_corpus(
    corpus: Corpus, base: BaseLM, config: Config
) -> tuple[dict[Structure, list[Conversation]], list[DpoPair]]:
    """Fit the training rows and the preference pairs to the window. What does not fit joins `corpus.dropped`."""
    describe_dialect(base, config, corpus.train)
    windows, left_out = windows_by_structure(corpus.train, base.encoder, base.window, config)
    corpus.dropped += left_out
    pairs = []
    for row in corpus.preferences:
        try:
            encode_pair(row.item, base)
        except RowError as error:
            corpus.dropped.append(row.problem(error.code, str(error)))
        else:
            pairs.append(DpoPair(f"{row.file}:{row.number}", "file", row.item))
    return windows, pairs


def cases_of_split(corpus: Corpus, split: str, config: Config, base: BaseLM) -> tuple[list[Case], Mapping[str, int]]:
    """Returns the cases that a split is scored or mined on, and a count of those that are left out, by reason.

    They are whole tasks if the run has an environment, and otherwise single turns.
    """
    if not corpus.tasks:
        return select_cases(corpus.parts()[split], split, config, base)
    tasks = [solved.checked for solved in corpus.tasks.by_split[split]]
    fitting = [task for task in tasks if fit_prompt(task.opening, base.encoder, base.window) is not None]
    chosen = fitting if split == "mining" else fitting[: config.eval.max_cases]
    skipped = {"longer than the window": len(tasks) - len(fitting), "over the cap": len(fitting) - len(chosen)}
    if tasks:
        log.info("Tasks for %s: %d.", split, len(chosen))
    return list(map(case_of_task, chosen)), {reason: count for reason, count in skipped.items() if count}


def mining_solutions(corpus: Corpus) -> dict[str, Conversation]:
    """Returns the reference solution of each task that is mined on and has one, by the task's id."""
    tasks = corpus.tasks.by_split["mining"] if corpus.tasks else []
    return {task.checked.task.id: task.row.item for task in tasks if task.checked.has_reference}


def select_cases(
    rows: Sequence[Row[Conversation]], split: str, config: Config, base: BaseLM
) -> tuple[list[Case], Mapping[str, int]]:
    """A seeded choice of a split's turns to score or to mine on, and a count of its other turns by reason."""
    limit = config.dpo.rounds * config.dpo.mining.max_prompts if split == "mining" else config.eval.max_cases
    shuffled = random.Random(f"{config.seed} {split}").sample(rows, len(rows))
    cases, skipped = cases_of(shuffled, lambda prompt: fit_prompt(prompt, base.encoder, base.window) is not None, limit)
    if rows:
        others = ", ".join(f"{count} {reason}" for reason, count in skipped.items())
        log.info("Cases for %s: %d%s.", split, len(cases), f"; other turns: {others}" if others else "")
    return cases, dict(skipped)


def require_work(
    sft_stages: Sequence[SftStage],
    mining_cases: Sequence[Case],
    preferences: Sequence[DpoPair],
    corpus: Corpus,
    config: Config,
) -> None:
    """Raise unless there is an SFT stage or a DPO round with something to train on."""
    if sft_stages or (config.dpo.rounds and (mining_cases or preferences)):
        return
    cause = f" {len(corpus.dropped)} left out, such as {corpus.dropped[0]}." if corpus.dropped else ""
    raise FctrainError(f"There is nothing to train on.{cause} Check data.train, and that a stage takes its rows.")


def _check_settings(config: Config, folder: RunFolder, distributed: DistributedContext) -> None:
    """The checks that need neither the data nor the model, and so come first."""
    require_installed(config.report_to)
    if config.model.quantization and distributed.shards_base_model(config.runtime):
        raise FctrainError(
            "FSDP2 cannot shard a quantised model. Use model.quantization=nf4 with DDP, or leave it out."
        )
    if config.resume_from:
        named_checkpoint(config.resume_from, folder.interrupted_stage().checkpoints)


def _open_base_model(
    config: Config, folder: RunFolder, distributed: DistributedContext, earlier: RunRecord | None
) -> BaseLM:
    settings = config.model
    if settings.name == TINY_MODEL:
        settings = settings.model_copy(update={"name": str(folder.tiny_model)})
        distributed.on_main(lambda: write_unless_intact(folder.tiny_model, save_tiny_model))
    # `auto` and `fastest` depend on the hardware. The main process decides once, and a continued run keeps that.
    dtype = distributed.on_main(lambda: resolve_dtype(settings.dtype, distributed.device))
    if earlier and earlier.dtype and dtype != (recorded := resolve_dtype(earlier.dtype, distributed.device)):
        log.warning(
            "This run began in %s, and continues in it, although this machine may be slow at it.", earlier.dtype
        )
        dtype = recorded
    return open_model(
        settings, distributed.device, tree=config.packing == "tree", dtype=dtype, dialect=dialect_of(config)
    )


def _starting_adapter(config: Config, model_fingerprint: str) -> Path | None:
    """The adapter that `init_from` names, once it is known to fit this run's model and adapter settings."""
    if not config.init_from:
        return None
    adapter, their_record = _adapter_and_record(config.init_from)
    theirs = their_record.config
    if theirs.model.dialect != config.model.dialect:
        raise FctrainError(f"{config.init_from} has model.dialect={theirs.model.dialect}. Set the same here.")
    if their_record.fingerprints[MODEL_FILES] != model_fingerprint:
        raise FctrainError(f"{config.init_from} was trained on another model, {theirs.model.name}.")
    ours = config.adapter.model_dump(mode="json")
    for key, value in theirs.adapter.model_dump(mode="json").items():
        if ours[key] != value:
            raise FctrainError(f"{config.init_from} has adapter.{key}={value}. Set the same here.")
    return adapter


def _adapter_and_record(init_from: str) -> tuple[Path, RunRecord]:
    """`init_from` is a finished run, or a stage's adapter or checkpoint in any run."""
    path = Path(init_from).expanduser()
    if path.name != "final" and (path / ADAPTER_WEIGHTS).exists() and (run_folder := run_of(path)):
        return path, record.read_record(run_folder)
    try:
        run = open_run(path)
    except FctrainError as error:
        raise FctrainError(f"init_from={init_from} is not a finished run: {error}") from error
    if not run.adapter:
        raise FctrainError(f"init_from={init_from} promoted no stage, so it has no final adapter.")
    return run.adapter, run.record
