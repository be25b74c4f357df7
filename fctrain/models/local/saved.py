"""Finding the model that a user names: full weights, an adapter on its base model, or a run's final adapter."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from fctrain.chat.native.dialect import NATIVE
from fctrain.config.settings import TINY_MODEL, ModelConfig
from fctrain.errors import FctrainError
from fctrain.files import read_json
from fctrain.models.local.base import BaseLM, open_model
from fctrain.models.local.cuda import why_no_gpu
from fctrain.models.local.dialects import AUTO, choose_dialect
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.models.local.loading import ADAPTER_CONFIG, check_adapter_files, model_folder
from fctrain.models.settings import ModelSettings
from fctrain.runs.folder import RECORD, RunFolder, run_of
from fctrain.runs.record import MODEL_FILES, RunRecord, read_record

DEFAULT_WINDOW = 8192  # The context length of a model whose files state none.
GENERATION_ADVICE = "Lower --generation-tokens, and run again."


@dataclass(frozen=True)
class SavedModel:
    """A local model, with its adapter if it has one, whose files are checked but not yet loaded."""

    base: BaseLM
    adapter: Path | None
    settings: ModelSettings
    folder: Path | None = None

    def load(self) -> LocalModel:
        module = load_for_generation(self.base, self.adapter)
        return LocalModel(
            self.base, module, self.settings.max_new_tokens, self.settings.generation_tokens, folder=self.folder
        )

    def fingerprint(self) -> str:
        """Returns a hash of the weights and settings that this model's replies depend on.

        An evaluation reuses saved replies only if this hash is unchanged.
        """
        base, dialect = self.base, self.base.encoder.dialect
        digest = hashlib.sha256(f"{base.fingerprint()} {base.dtype} {base.window} {dialect.name}".encode())
        if dialect.name == NATIVE:
            digest.update(f"{dialect.template} {dialect.template_options}".encode())
        if self.adapter:
            for path in sorted(self.adapter.glob("adapter_*")):
                digest.update(path.read_bytes())
        return digest.hexdigest()


def find_saved(name: str, settings: ModelSettings) -> SavedModel:
    """Finds or downloads the model `name` and checks its files, without loading the weights.

    An adapter that belongs to a run gets the run's dialect, template options, window and dtype, unless `settings`
    overrides them.
    """
    transformers.logging.disable_progress_bar()
    folder = model_folder(name, None, weights=True)
    if (folder / RECORD).exists():
        folder = folder / "final"
        if not folder.exists():
            raise FctrainError(f"{name} has no final adapter. Finish the run, or name one of its stages/*/adapter.")
    adapter = folder if (folder / ADAPTER_CONFIG).exists() else None
    if adapter:
        check_adapter_files(adapter)
    run = run_of(adapter) if adapter else None
    record = read_record(run) if run else None

    own = _of_run(run, record, folder) if run and record else _of_folder(name, adapter)
    given = {key: value for key in ("dialect", "max_length", "dtype") if (value := getattr(settings, key))}
    options = {**own.get("template_options", {}), **(settings.template_options or {})}
    config = ModelConfig.model_validate(own | given | {"template_options": options})
    if record and config.dialect != own["dialect"]:
        raise FctrainError(f"{name} was trained in the {own['dialect']} dialect. Leave --dialect out.")
    if run and record:
        dialect = choose_dialect(config, reasoning=record.config.data.reasoning, saved_in=run / "final")
    else:
        dialect = choose_dialect(config, saved_in=adapter)
    base = open_model(config, _device(settings.device), tree=True, dialect=dialect)
    _require_trained_tokens(name, base, adapter)
    if record and record.fingerprints[MODEL_FILES] != base.fingerprint():
        raise FctrainError(f"The files of {config.name} are not those that {name} was trained on.")
    return SavedModel(base, adapter, settings, folder)


def _require_trained_tokens(name: str, base: BaseLM, adapter: Path | None) -> None:
    """Refuses a dialect with tokens that neither the model nor its adapter can write, which would fail every reply."""
    if not base.added_tokens or (adapter and read_json(adapter / ADAPTER_CONFIG).get("trainable_token_indices")):
        return
    advice = f"Use --dialect {base.untuned_dialect.name}" if base.untuned_dialect else "Train it first"
    tokens, dialect = ", ".join(base.added_tokens), base.encoder.dialect.name
    raise FctrainError(f"{name} cannot write the {dialect} dialect, because its vocabulary lacks {tokens}. {advice}.")


def _of_run(run: Path, record: RunRecord, adapter: Path) -> dict[str, Any]:
    own = record.config.model.model_dump()
    if own["name"] == TINY_MODEL:
        return own | {"name": str(RunFolder(run).tiny_model)}
    # The run may have named its model by a path from another folder. The adapter has the whole path.
    return own | {"name": base} if Path(base := _base_of(adapter)).is_dir() else own


def _of_folder(name: str, adapter: Path | None) -> dict[str, Any]:
    """Returns the `model.*` settings for a model or an adapter that no fctrain run made, worked out from its files."""
    base = _base_of(adapter) if adapter else name
    revision = read_json(adapter / ADAPTER_CONFIG).get("revision") if adapter else None
    config_path = model_folder(base, revision, weights=False) / "config.json"
    if not config_path.exists():
        raise FctrainError(f"{base} holds no model, adapter or run: it has no config.json.")
    architecture = read_json(config_path)
    return {
        "name": base,
        "revision": revision,
        "dtype": "auto",
        "dialect": AUTO,
        "max_length": architecture.get("max_position_embeddings") or architecture.get("n_positions") or DEFAULT_WINDOW,
    }


def _base_of(adapter: Path) -> str:
    """Returns the name or path of the base model that the adapter was trained on."""
    base = read_json(adapter / ADAPTER_CONFIG).get("base_model_name_or_path")
    if not base:
        raise FctrainError(f"{adapter / ADAPTER_CONFIG} does not name its model. Set base_model_name_or_path there.")
    return base


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise FctrainError(f"--device cuda needs a CUDA GPU, and torch finds none. {why_no_gpu()}")
    return torch.device("cuda", 0) if name != "cpu" and torch.cuda.is_available() else torch.device("cpu")
