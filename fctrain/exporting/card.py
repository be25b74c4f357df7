"""Writes an export's model card: a README.md with the front matter that the Hugging Face Hub reads."""

from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, StrictUndefined

from fctrain.evaluation.report.page import counted
from fctrain.exporting.result import ExportResult

_LIBRARY_OF_FORMAT = {"merged": "transformers", "adapter": "peft", "gguf": "gguf", "ollama": "gguf"}


def model_card(result: ExportResult, *, base_is_on_hub: bool) -> str:
    """Returns the README.md of an export, with its scores and serving commands.

    Its YAML front matter has a `base_model` only if `base_is_on_hub`, since the Hub cannot link to a local folder.
    """
    front_matter: dict[str, Any] = {
        "library_name": _LIBRARY_OF_FORMAT[result.to],
        "pipeline_tag": "text-generation",
        "tags": ["function-calling", "fctrain"],
    }
    if base_is_on_hub:
        front_matter["base_model"] = result.base_model
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["counted"] = counted
    template = environment.from_string(Path(__file__).with_suffix(".md.jinja").read_text(encoding="utf-8"))
    return template.render(result.as_dict(), front_matter=yaml.safe_dump(front_matter, allow_unicode=True))
