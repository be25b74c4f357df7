"""The model card: README.md, with the front matter that the Hugging Face Hub reads."""

from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, StrictUndefined

from fctrain.evaluation.report.page import counted
from fctrain.exporting.targets import Target

_LIBRARIES = {Target.MERGED: "transformers", Target.ADAPTER: "peft", Target.GGUF: "gguf", Target.OLLAMA: "gguf"}


def model_card(record: dict[str, Any], *, hub_base: bool) -> str:
    """`record` is what export.json holds."""
    front = {
        **({"base_model": record["base_model"]} if hub_base else {}),
        "library_name": _LIBRARIES[record["to"]],
        "pipeline_tag": "text-generation",
        "tags": ["function-calling", "fctrain"],
    }
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["counted"] = counted
    template = environment.from_string(Path(__file__).with_suffix(".md.jinja").read_text(encoding="utf-8"))
    return template.render(record, front=yaml.safe_dump(front, allow_unicode=True))
