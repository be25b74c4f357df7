"""Builds Ollama's Modelfile, with the dialect's chat template written again in Go's syntax.

Ollama before 0.30 runs only Go templates. Later versions can also run the Jinja template in the GGUF file.
"""

from pathlib import Path

from fctrain.chat.dialect import Dialect
from fctrain.errors import FctrainError
from fctrain.exporting.options import GGUF_FILE

# The ways in which dialects format JSON: the text after a colon, the text after a comma, and one step of indentation.
_JSON_STYLES = {"compact": ("", "", ""), "spaced": (" ", " ", ""), "indented": (" ", "", "    ")}


def require_template(dialect: Dialect) -> None:
    """Raises a FctrainError if the dialect has no Go template."""
    if not _path(dialect.name).exists():
        raise FctrainError(
            f"fctrain has no Ollama template for the {dialect.name} dialect. Export it --to gguf. llama.cpp runs the "
            "Jinja template in that file, and so does Ollama from version 0.30."
        )


def modelfile(dialect: Dialect, context_length: int) -> str:
    """Returns an Ollama Modelfile with the chat template and the greedy decoding that the run was scored with."""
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
    """Returns the dialect's chat template in Go's syntax, for the Modelfile.

    The prompt's JSON must be spaced exactly as in training. So the template begins by defining a sub-template that
    writes JSON for each style that it uses: compact, spaced or indented.
    """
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
    return _path(name).read_text(encoding="utf-8")


def _path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.gotmpl")
