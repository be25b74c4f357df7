"""An export from start to end: write it, load it again and check it, describe it, and only then publish it."""

import re
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from fctrain import __version__
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.exporting import check, gguf, weights
from fctrain.exporting.card import model_card
from fctrain.exporting.folder import FORMAT_VERSION, RECORD, publishing
from fctrain.exporting.ollama.modelfile import modelfile
from fctrain.exporting.serving import serving
from fctrain.exporting.targets import GGUF_FILE, Precision, Target
from fctrain.files import write_json, write_text
from fctrain.models.local.adapters import load_with_adapter
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import load_model_config
from fctrain.models.local.memory import free_memory
from fctrain.models.local.saved import find_saved
from fctrain.models.settings import ModelSettings
from fctrain.runs.metrics import StageMetrics
from fctrain.runs.prompt import PROMPT_FILE
from fctrain.runs.run import Run


@dataclass(frozen=True)
class Export:
    target: Target
    out: Path
    precision: Precision | None = None
    stage: str | None = None
    name: str | None = None  # that clients ask the server for
    check_prompts: int = 4
    overwrite: bool = False


def export(run: Run, job: Export, settings: ModelSettings) -> dict[str, Any]:
    """Returns what export.json holds."""
    stage, adapter = _stage(run, job.stage)
    name = _name(run, job.name)
    base = replace(find_saved(str(adapter), settings).base, tree=False)  # stock code, as a server has
    precision = _precision(job, base)
    if job.target.is_gguf:
        gguf.require_convertible(base)
    longest = load_model_config(base.folder).get_text_config()
    context = base.window + run.record.config.eval.max_new_tokens
    context = min(context, getattr(longest, "max_position_embeddings", context))
    revision = run.record.config.model.revision

    with publishing(job.out, overwrite=job.overwrite) as folder:
        prompts = check.check_prompts(run, base, job.check_prompts) if job.check_prompts else []
        expected = check.references(base, adapter, prompts, run.record.config.eval.max_new_tokens) if prompts else []
        free_memory()
        log.info("Writing the %s export.", job.target)
        load = _write(job.target, base, adapter, precision, name, revision, folder)
        if (prompt := run.path / PROMPT_FILE).exists() and not job.target.is_gguf:
            shutil.copyfile(prompt, folder / PROMPT_FILE)
        if job.target == Target.OLLAMA:
            write_text(folder / "Modelfile", modelfile(base.encoder.dialect, context))
        free_memory()
        if expected:
            log.info("Comparing it with the adapter.")
        if expected and not job.target.is_gguf:
            check.check_tokenizer(folder, expected)

        dialect, split = base.encoder.dialect, run.metrics.scored_on
        hub_base = not Path(base.name).is_dir()
        record = {
            "format_version": FORMAT_VERSION,
            "fctrain": __version__,
            "to": job.target,
            "name": name,
            "base_model": base.name if hub_base else Path(run.record.config.model.name).name,
            "stage": stage.name,
            "precision": precision,
            "dialect": dialect.name,
            "stop_tokens": [base.encoder.decode([token]) for token in base.encoder.stop_ids],
            "scored_on": split,
            "scores": [{"name": shown.name, **asdict(shown.on(split))} for shown in (run.stages[0], stage)],
            "check": check.check_weights(load().eval(), expected) if expected else None,
            **asdict(serving(job.target, name, base, adapter, revision, context)),
            "files": sorted(["README.md", RECORD, *(path.name for path in folder.iterdir())]),
        }
        write_text(folder / "README.md", model_card(record, hub_base=hub_base))
        write_json(folder / RECORD, record)
    return record


def _write(
    target: Target,
    base: BaseLM,
    adapter: Path,
    precision: Precision | None,
    name: str,
    revision: str | None,
    folder: Path,
) -> Callable[[], PreTrainedModel]:
    """Returns the way to load what was written. Only one model is in memory at a time."""
    if not precision:
        weights.write_adapter(adapter, base, revision, folder)
        return lambda: load_with_adapter(base, folder)
    model = weights.merged(base, adapter, precision)
    if target == Target.MERGED:
        weights.write_merged(model, base, folder)
        return lambda: base.load_from(folder)
    gguf.write_gguf(model, base, precision, name, folder / GGUF_FILE)
    config = model.config
    return lambda: gguf.load_gguf(folder / GGUF_FILE, config, base)


def _stage(run: Run, name: str | None) -> tuple[StageMetrics, Path]:
    """A stage's metrics, and its adapter."""
    stages = {stage.name: stage for stage in run.stages}
    if name is None:
        if not run.folder.final.exists():
            raise FctrainError(f"{run.path} promoted no stage, so it has no final adapter. Name a --stage.")
        return stages[run.metrics.final], run.folder.final
    trained = [known for known in stages if run.folder.stage(known).adapter.exists()]
    if not (found := next((known for known in trained if run.folder.stage(known) == run.folder.stage(name)), None)):
        raise FctrainError(f"{run.path} has no stage {name}. It has {', '.join(trained) or 'none'}.")
    return stages[found], run.folder.stage(found).adapter


def _name(run: Run, given: str | None) -> str:
    """Ollama is the strictest about names, so its rule holds for all."""
    if given is None:
        return "-".join(re.findall(r"[a-z0-9]+", run.path.resolve().name.lower()))[:80] or "fctrain"
    if not re.fullmatch(r"\w[\w.-]{0,79}", given, re.ASCII):
        raise FctrainError(f"--name {given}: use up to 80 ASCII letters and digits, with . - or _ between them.")
    return given


def _precision(job: Export, base: BaseLM) -> Precision | None:
    if job.target == Target.ADAPTER:
        if job.precision:
            raise FctrainError("An adapter is exported as it was trained. Leave --precision out.")
        return None
    if job.target.is_gguf:
        return job.precision or Precision.FLOAT16
    if job.precision == Precision.Q8_0:
        raise FctrainError("--precision q8_0 is for --to gguf and --to ollama.")
    return job.precision or weights.stored_precision(base)
