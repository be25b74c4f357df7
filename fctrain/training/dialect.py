"""The dialect of a training run, which is chosen before the data is read, because rows are checked against it."""

import tempfile
from functools import cache
from pathlib import Path

from fctrain.chat.dialect import Dialect
from fctrain.chat.native.dialect import NATIVE
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.demo.tiny_model import save_tiny_model
from fctrain.models.local.dialects import AUTO, choose_dialect
from fctrain.runs.folder import RunFolder
from fctrain.runs.record import read_record


def dialect_of(config: Config) -> Dialect:
    """Returns the dialect that a run with these settings trains in."""
    model = config.model
    if model.dialect == AUTO and config.init_from and RunFolder(Path(config.init_from)).record.exists():
        model = model.model_copy(update={"dialect": read_record(Path(config.init_from)).config.model.dialect})
    if model.name == TINY_MODEL and model.dialect == AUTO:
        model = model.model_copy(update={"dialect": "qwen"})
    elif model.name == TINY_MODEL and model.dialect == NATIVE:
        model = model.model_copy(update={"name": _tiny_model().name})
    return choose_dialect(model, reasoning=config.data.reasoning)


def with_chosen_dialect(config: Config) -> Config:
    """Replaces `model.dialect=auto` by the dialect that it means, which the run then records and keeps."""
    return config.model_copy(update={"model": config.model.model_copy(update={"dialect": dialect_of(config).name})})


@cache
def _tiny_model() -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory()
    save_tiny_model(Path(folder.name))
    return folder
