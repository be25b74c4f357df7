"""Runs an export: writes the model, reloads it to check it, adds a model card, and moves it all into `--out`."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from transformers import PreTrainedModel

from fctrain import __version__
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.exporting import check, gguf, hub, weights
from fctrain.exporting.card import model_card
from fctrain.exporting.folder import RECORD, publishing
from fctrain.exporting.ollama.modelfile import modelfile, require_template
from fctrain.exporting.options import GGUF_FILE, MODEL_CARD, ExportFormat, ExportOptions, Precision
from fctrain.exporting.result import ExportCheck, ExportResult
from fctrain.exporting.serving import ServingInstructions, serving_instructions
from fctrain.exporting.stages import find_stage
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


@dataclass(frozen=True, kw_only=True)
class _PreparedExport:
    """What is to be exported, with every default filled in. No weights have been loaded yet."""

    run: Run
    stage: StageMetrics
    adapter: Path
    base: BaseLM
    to: ExportFormat
    precision: Precision | None  # None for an adapter
    name: str
    context_length: int
    serving: ServingInstructions


def export_run(run: Run, options: ExportOptions) -> ExportResult:
    """Writes one stage's model in the format `options.to`, and returns a description of the export.

    The files are moved into `options.out` only after the reloaded model is found to predict as the adapter does.
    Whatever the server or the Hub would refuse is reported first, before any weights are loaded.
    """
    job = _prepare(run, options)
    with publishing(options.out, overwrite=options.overwrite) as scratch:
        for caveat in job.serving.caveats:
            log.warning("%s", caveat)
        repository = _open_repository(job, options)

        prompts = check.choose_prompts(run, job.base, options.check_prompts) if options.check_prompts else []
        replies = check.adapter_replies(job.base, job.adapter, prompts, run.record.config.eval.max_new_tokens)
        free_memory()

        log.info("Writing the %s export.", job.to)
        load_exported = _write_model(job, scratch)
        _write_extra_files(job, scratch)
        free_memory()

        comparison = None
        if replies:
            log.info("Comparing it with the adapter.")
            if not job.to.is_gguf:
                check.check_tokenizer(scratch, replies)
            comparison = check.check_weights(load_exported().eval(), replies)

        files = sorted([MODEL_CARD, RECORD, *(path.name for path in scratch.iterdir())])
        result = _describe(job, options.out, comparison, files)
        write_text(scratch / MODEL_CARD, model_card(result, base_is_on_hub=_is_on_hub(job.base)))
        write_json(scratch / RECORD, result.as_dict())
    if not repository:
        return result
    hub.upload(result, repository)
    return replace(result, hub_url=repository.url)


def _prepare(run: Run, options: ExportOptions) -> _PreparedExport:
    stage, adapter = find_stage(run, options.stage)
    name = _served_name(run, options.name)
    saved = find_saved(str(adapter), ModelSettings(dtype=options.dtype, device=options.device))
    base = replace(saved.base, tree=False)  # A server runs the model without fctrain's tree attention.
    precision = _choose_precision(options, base)
    if options.to.is_gguf:
        gguf.require_convertible(base)
    if options.to == ExportFormat.OLLAMA:
        require_template(base.encoder.dialect)
    context_length = _context_length(run, base)
    revision = run.record.config.model.revision
    return _PreparedExport(
        run=run,
        stage=stage,
        adapter=adapter,
        base=base,
        to=options.to,
        precision=precision,
        name=name,
        context_length=context_length,
        serving=serving_instructions(
            options.to, base, adapter, name=name, revision=revision, context_length=context_length
        ),
    )


def _open_repository(job: _PreparedExport, options: ExportOptions) -> hub.HubRepository | None:
    if options.push_to_hub is None:
        return None
    if job.to == ExportFormat.ADAPTER and not _is_on_hub(job.base):
        log.warning("The adapter names its base model by a path on this machine, %s. Prefer merged.", job.base.name)
    return hub.open_repository(options.push_to_hub, public=options.public, overwrite=options.overwrite)


def _write_model(job: _PreparedExport, folder: Path) -> Callable[[], PreTrainedModel]:
    """Writes the exported weights into `folder`, and returns a function that loads them back, to check them.

    The caller runs that function after the merged model has been freed, so only one model is in memory at a time.
    """
    base = job.base
    if job.precision is None:
        weights.write_adapter(job.adapter, base, job.run.record.config.model.revision, folder)
        return lambda: load_with_adapter(base, folder)
    model = weights.merge_adapter(base, job.adapter, job.precision)
    if job.to == ExportFormat.MERGED:
        weights.write_merged(model, base, folder)
        return lambda: base.load_from(folder)
    gguf.write_gguf(model, base, job.precision, job.name, folder / GGUF_FILE)
    config = model.config
    return lambda: gguf.load_gguf(folder / GGUF_FILE, config, base)


def _write_extra_files(job: _PreparedExport, folder: Path) -> None:
    """Adds the Modelfile to an Ollama export, or trained_prompt.json to a merged or adapter export.

    The latter holds the system prompt and tool list of training, which `fctrain chat` then prompts the model with.
    """
    trained_prompt = job.run.path / PROMPT_FILE
    if job.to == ExportFormat.OLLAMA:
        write_text(folder / "Modelfile", modelfile(job.base.encoder.dialect, job.context_length))
    elif not job.to.is_gguf and trained_prompt.exists():
        shutil.copyfile(trained_prompt, folder / PROMPT_FILE)


def _describe(job: _PreparedExport, out: Path, comparison: ExportCheck | None, files: list[str]) -> ExportResult:
    run, encoder = job.run, job.base.encoder
    model = run.record.config.model
    split = run.metrics.scored_on
    return ExportResult(
        path=out,
        to=job.to.value,
        name=job.name,
        stage=job.stage.name,
        precision=job.precision.value if job.precision else None,
        check=comparison,
        commands=job.serving.commands,
        url=job.serving.url,
        caveats=job.serving.caveats,
        base_model=job.base.name if _is_on_hub(job.base) else Path(model.name).name,
        dialect=encoder.dialect.name,
        stop_tokens=tuple(encoder.decode([token]) for token in encoder.stop_ids),
        scored_on=split,
        scores={stage.name: stage.on(split) for stage in (run.stages[0], job.stage)},
        files=tuple(files),
        fctrain_version=__version__,
    )


def _is_on_hub(base: BaseLM) -> bool:
    return not Path(base.name).is_dir()


def _context_length(run: Run, base: BaseLM) -> int:
    """Returns the context length to serve with: the longest prompt plus one reply, up to the model's limit."""
    needed = base.window + run.record.config.eval.max_new_tokens
    config = load_model_config(base.folder).get_text_config()
    return min(needed, getattr(config, "max_position_embeddings", needed))


def _served_name(run: Run, given: str | None) -> str:
    """Returns the model name that clients will ask the server for: `given`, or one made from the run folder's name.

    Raises if `given` is not a valid name in Ollama, whose rules are stricter than the other servers'.
    """
    if given is None:
        return "-".join(re.findall(r"[a-z0-9]+", run.path.resolve().name.lower()))[:80] or "fctrain"
    if not re.fullmatch(r"\w[\w.-]{0,79}", given, re.ASCII):
        raise FctrainError(f"--name {given}: use up to 80 ASCII letters and digits, with . - or _ between them.")
    return given


def _choose_precision(options: ExportOptions, base: BaseLM) -> Precision | None:
    if options.to == ExportFormat.ADAPTER:
        if options.precision:
            raise FctrainError("An adapter is exported as it was trained. Leave --precision out.")
        return None
    if options.to.is_gguf:
        return options.precision or Precision.FLOAT16
    if options.precision == Precision.Q8_0:
        raise FctrainError("--precision q8_0 is for --to gguf and --to ollama.")
    return options.precision or weights.stored_precision(base)
