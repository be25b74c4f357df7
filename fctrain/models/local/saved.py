"""A model on disk or on the Hub: whole weights, an adapter on its base, or a run's final adapter."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.config.settings import TINY_MODEL, ModelConfig
from fctrain.errors import FctrainError
from fctrain.files import read_json
from fctrain.models.local.base import BaseLM, open_model
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.models.local.tokenizer import model_folder
from fctrain.models.settings import ModelSettings
from fctrain.runs.record import MODEL_FILES, RECORD, RunRecord, read_record, run_of

USUAL_WINDOW = 8192  # for a model whose files state none
GENERATION_ADVICE = "Lower --generation-tokens, and run again."


@dataclass(frozen=True)
class SavedModel:
    base: BaseLM
    adapter: Path | None
    settings: ModelSettings
    folder: Path | None = None

    def load(self) -> LocalModel:
        module = load_for_generation(self.base, self.adapter)
        limits = self.settings.max_new_tokens, self.settings.generation_tokens
        return LocalModel(self.base, module, *limits, folder=self.folder)

    def fingerprint(self) -> str:
        """Changes with all that decides a reply."""
        base = self.base
        digest = hashlib.sha256(f"{base.fingerprint()} {base.dtype} {base.window} {base.encoder.dialect.name}".encode())
        for path in sorted(self.adapter.glob("adapter_*")) if self.adapter else ():
            digest.update(path.read_bytes())
        return digest.hexdigest()


def find_saved(name: str, settings: ModelSettings) -> SavedModel:
    """Fetch and check the files. No weights are loaded yet."""
    transformers.logging.disable_progress_bar()
    folder = model_folder(name, None, weights=True)
    if (folder / RECORD).exists() and not (folder := folder / "final").exists():
        raise FctrainError(f"{name} has no final adapter. Finish the run, or name one of its stages/*/adapter.")
    adapter = folder if (folder / "adapter_config.json").exists() else None
    run = run_of(adapter) if adapter else None
    record = read_record(run) if run else None

    own = _of_run(run, record, folder) if run and record else _of_folder(name, folder, adapter)
    given = {key: value for key in ("dialect", "max_length", "dtype") if (value := getattr(settings, key))}
    config = ModelConfig.model_validate(own | given)
    if record and config.dialect != own["dialect"]:
        raise FctrainError(f"{name} was trained in the {own['dialect']} dialect. Leave --dialect out.")
    base = open_model(config, _device(settings.device), tree=True)
    if record and record.fingerprints[MODEL_FILES] != base.fingerprint():
        raise FctrainError(f"The files of {config.name} are not those that {name} was trained on.")
    return SavedModel(base, adapter, settings, folder)


def _of_run(run: Path, record: RunRecord, adapter: Path) -> dict[str, Any]:
    own = record.config.model.model_dump()
    if own["name"] == TINY_MODEL:
        return own | {"name": str(run / "base")}
    # The run may have named its model by a path from another folder. The adapter has the whole path.
    return own | {"name": base} if Path(base := _base_of(adapter)).is_dir() else own


def _of_folder(name: str, folder: Path, adapter: Path | None) -> dict[str, Any]:
    base = _base_of(adapter) if adapter else name
    revision = read_json(adapter / "adapter_config.json").get("revision") if adapter else None
    if not (architecture := model_folder(base, revision, weights=False) / "config.json").exists():
        raise FctrainError(f"{base} holds no model, adapter or run: it has no config.json.")
    limits = read_json(architecture)
    template = path.read_text(encoding="utf-8") if (path := folder / "chat_template.jinja").exists() else ""
    return {
        "name": base,
        "revision": revision,
        "dtype": "auto",
        "dialect": next((dialect.name for dialect in DIALECTS.values() if dialect.template == template), QWEN.name),
        "max_length": limits.get("max_position_embeddings") or limits.get("n_positions") or USUAL_WINDOW,
    }


def _base_of(adapter: Path) -> str:
    if not (base := read_json(adapter / "adapter_config.json").get("base_model_name_or_path")):
        raise FctrainError(f"{adapter}/adapter_config.json does not name its model. Set base_model_name_or_path there.")
    return base


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise FctrainError("--device cuda needs a CUDA GPU, and torch finds none.")
    return torch.device("cuda", 0) if name != "cpu" and torch.cuda.is_available() else torch.device("cpu")
