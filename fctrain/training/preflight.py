"""All that is read, checked and encoded before the first step, so that a run fails early or not at all."""

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers.integrations import get_available_reporting_integrations

from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.chat.truncation import Window, fit_prompt
from fctrain.chat.wire import row_dict
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.console import log
from fctrain.data.rows import Problem, Row
from fctrain.data.structure import Structure
from fctrain.data.token_cache import cached_encoder
from fctrain.demo.tiny_model import save_tiny_model
from fctrain.errors import FctrainError, RowError
from fctrain.evaluation.cases import Case, cases_of
from fctrain.files import atomically, write_json_lines
from fctrain.models.local.adapters import check_adapter
from fctrain.models.local.base import BaseLM, open_model
from fctrain.runs.checkpoints import named_checkpoint
from fctrain.runs.disk import warn_if_short
from fctrain.runs.folder import RunFolder
from fctrain.runs.record import MODEL_FILES
from fctrain.training.corpus import Corpus, describe, load_corpus
from fctrain.training.curriculum import SftStage, encode_rows, joined_windows, plan_curriculum
from fctrain.training.distributed import DistributedContext
from fctrain.training.mining import Pair, pair_of
from fctrain.training.prompt import prompt_of, write_prompt
from fctrain.training.sampling import check_mining_server


@dataclass(frozen=True)
class Prepared:
    base: BaseLM
    start: Path | None  # the adapter of init_from
    stages: list[SftStage]
    held_out: dict[str, list[Case]]  # by split
    mining: list[Case]
    preferences: list[Pair]
    distractors: list[ToolSpec]
    data: dict[str, Any]  # counts, for metrics.json


def prepare(config: Config, folder: RunFolder, distributed: DistributedContext) -> Prepared:
    distributed.on_main(lambda: folder.check_settings(config))
    if unknown := set(config.report_to) - {"none", *get_available_reporting_integrations()}:
        raise FctrainError(f"report_to={min(unknown)} is not a tracker that is installed here.")
    if config.model.quantization and distributed.shards_base_model(config.runtime):
        raise FctrainError(
            "FSDP2 cannot shard a quantised model. Use model.quantization=nf4 with DDP, or leave it out."
        )
    if config.resume_from:
        named_checkpoint(config.resume_from, folder.interrupted_stage().checkpoints)
    corpus = load_corpus(config)
    base = _open_base(config, folder, distributed)
    skeleton = check_adapter(base, config.adapter)
    fingerprints = corpus.fingerprints() | {MODEL_FILES: base.fingerprint()}
    if start := _starting_adapter(config, fingerprints[MODEL_FILES]):
        fingerprints["init_from"] = hashlib.sha256((start / "adapter_model.safetensors").read_bytes()).hexdigest()

    if (server := config.runtime.mining_server) and config.dpo.rounds and not (folder.path / "metrics.json").exists():
        distributed.on_main(lambda: check_mining_server(server, base, config))

    by_stage, preferences = encode_corpus(corpus, base, config)
    distributed.on_main(lambda: folder.begin(config, fingerprints))
    distributed.on_main(lambda: write_json_lines(folder.path / "dropped.jsonl", map(Problem.as_dict, corpus.dropped)))
    distributed.on_main(lambda: write_prompt(prompt_of(corpus, config), folder.path))
    distributed.on_main(lambda: _save_held_out(corpus, folder))
    describe(corpus)

    skipped = {}

    def cases(name: str, rows: list[Row[Conversation]], limit: int | None) -> list[Case]:
        found, skipped[name] = cases_in(rows, name, limit, base, config.seed)
        return found

    held_out = {name: cases(name, corpus.parts()[name], config.eval.max_cases) for name in ("validation", "test")}
    mining = cases("mining", corpus.mining, config.dpo.rounds * config.dpo.mining.max_prompts)
    stages = plan_curriculum(by_stage, config)
    require_work(bool(stages or (config.dpo.rounds and (mining or preferences))), corpus)
    if distributed.is_main and not folder.final.exists():
        adapter_bytes = 4 * sum(weight.numel() for weight in skeleton.parameters() if weight.requires_grad)
        warn_if_short(folder.path, adapter_bytes, len(stages) + config.dpo.rounds)
    if not held_out["validation"] and config.dpo.rounds:
        log.warning("There are no validation cases, so every DPO round is promoted. Set data.validation_size.")
    if config.dpo.rounds == 0 and preferences:
        log.warning("dpo.rounds=0, so data.preferences is not used.")
    counts = {
        "rows": {name: len(rows) for name, rows in corpus.parts().items()},
        "dropped": len(corpus.dropped),
        "held_out_tools": sorted(corpus.held_out_tools),
        "turns_not_scored": skipped,
    }
    return Prepared(base, start, stages, held_out, mining, preferences, corpus.distractors, counts)


def encode_corpus(corpus: Corpus, base: BaseLM, config: Config) -> tuple[dict[Structure, list[Window]], list[Pair]]:
    """The training rows and the preference pairs. What does not fit the window joins the corpus's dropped rows."""
    with cached_encoder(base.encoder) as encoder:
        by_stage, left_out = encode_rows(corpus.train, encoder, base.window)
        by_stage[Structure.SINGLE_TURN] += joined_windows(corpus.train, encoder, base.window, config)
    corpus.dropped += left_out
    return by_stage, _encode_preferences(corpus, base)


def cases_in(
    rows: list[Row[Conversation]], name: str, limit: int | None, base: BaseLM, seed: int
) -> tuple[list[Case], Mapping[str, int]]:
    """Up to `limit` cases, and how many other turns there were for each reason."""
    shuffled = random.Random(f"{seed} {name}").sample(rows, len(rows))
    found, skipped = cases_of(shuffled, lambda prompt: fit_prompt(prompt, base.encoder, base.window) is not None, limit)
    if rows:
        others = ", ".join(f"{count} {reason}" for reason, count in skipped.items())
        log.info("Cases for %s: %d%s.", name, len(found), f"; other turns: {others}" if others else "")
    return found, skipped


def require_work(has_work: bool, corpus: Corpus) -> None:
    if not has_work:
        cause = f" {len(corpus.dropped)} left out, such as {corpus.dropped[0]}." if corpus.dropped else ""
        raise FctrainError(f"There is nothing to train on.{cause} Check data.train, and that a stage takes its rows.")


def _save_held_out(corpus: Corpus, folder: RunFolder) -> None:
    """So that `fctrain eval` can score an export, or any other model, on the run's own cases."""
    for name in ("validation", "test"):
        write_json_lines(folder.path / "held_out" / f"{name}.jsonl", (row_dict(r.item) for r in corpus.parts()[name]))


def _open_base(config: Config, folder: RunFolder, distributed: DistributedContext) -> BaseLM:
    settings = config.model
    if settings.name == TINY_MODEL:
        settings = settings.model_copy(update={"name": str(folder.path / "base")})

        def make() -> None:
            if not (folder.path / "base").exists():
                with atomically(folder.path / "base") as scratch:
                    save_tiny_model(scratch)

        distributed.on_main(make)
    return open_model(settings, distributed.device, tree=config.packing == "tree")


def _starting_adapter(config: Config, model_fingerprint: str) -> Path | None:
    if not config.init_from:
        return None
    earlier = RunFolder(Path(config.init_from).expanduser())
    record = earlier.record()
    if not record or not earlier.final.exists():
        raise FctrainError(f"init_from={config.init_from} is not a finished run.")
    if (dialect := record.config.model.dialect) != config.model.dialect:
        raise FctrainError(f"{config.init_from} has model.dialect={dialect}. Set the same here.")
    if record.fingerprints[MODEL_FILES] != model_fingerprint:
        raise FctrainError(f"{config.init_from} was trained on another model, {record.config.model.name}.")
    for key, value in config.adapter.model_dump(mode="json").items():
        if (was := record.config.adapter.model_dump(mode="json")[key]) != value:
            raise FctrainError(f"{config.init_from} has adapter.{key}={was}. Set the same here.")
    return earlier.final


def _encode_preferences(corpus: Corpus, base: BaseLM) -> list[Pair]:
    pairs = []
    for row in corpus.preferences:
        try:
            pairs.append(Pair(f"{row.file}:{row.number}", "file", row.item, pair_of(row.item, base)))
        except RowError as error:
            corpus.dropped.append(row.problem(error.code, str(error)))
    return pairs
