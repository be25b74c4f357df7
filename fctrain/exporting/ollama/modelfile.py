"""Builds Ollama's Modelfile. A Modelfile's template is in Go's syntax, so each dialect is written again in that."""

from pathlib import Path

from fctrain.chat.dialect import Dialect
from fctrain.exporting.options import GGUF_FILE

# The ways in which dialects format JSON: the text after a colon, the text after a comma, and one step of indentation.
_JSON_STYLES = {"compact": ("", "", ""), "spaced": (" ", " ", ""), "indented": (" ", "", "    ")}


def modelfile(dialect: Dialect, context_length: int) -> str:
    """Returns the text of a Modelfile that makes Ollama prompt and decode as the evaluation did."""
    # Ollama's own defaults are a short context, sampling, and a repetition penalty, which harms JSON.
    parameters = [f"num_ctx {context_length}", "temperature 0", "repeat_penalty 1"]
    parameters += [f'stop "{token}"' for token in (dialect.end_of_turn, *dialect.other_stops)]
    lines = [
        f"FROM ./{GGUF_FILE}",
        *(f"PARAMETER {line}" for line in parameters),
        f'TEMPLATE """{_template(dialect)}"""',
    ]
    return "\n".join(lines) + "\n"


def _template(dialect: Dialect) -> str:
    """Returns the dialect's template, preceded by a sub-template for each JSON style that it uses."""
    turns = _source(dialect.name)
    writers = [
        f'{{{{- define "{style}" }}}}\n'
        f'{{{{- $colon := "{colon}" }}}}{{{{ $comma := "{comma}" }}}}{{{{ $step := "{step}" }}}}\n'
        f"{_source('json')}{{{{- end }}}}\n"
        for style, (colon, comma, step) in _JSON_STYLES.items()
        if f'template "{style}"' in turns
    ]
    return "".join([*writers, turns]).rstrip()


def _source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.gotmpl").read_text(encoding="utf-8")
