"""The Modelfile. Ollama does not run Jinja, so it gets the dialect again as a Go template."""

from pathlib import Path

from fctrain.chat.dialect import Dialect
from fctrain.exporting.targets import GGUF_FILE

# A template's name -> what follows a colon, what follows a comma, and one step of indentation
_JSON_STYLES = {"compact": ("", "", ""), "spaced": (" ", " ", ""), "indented": (" ", "", "    ")}


def modelfile(dialect: Dialect, context: int) -> str:
    # Ollama's own defaults are a short context, sampling, and a penalty on the repetition that JSON is made of.
    parameters = [f"num_ctx {context}", "temperature 0", "repeat_penalty 1"]
    parameters += [f'stop "{token}"' for token in (dialect.end_of_turn, *dialect.other_stops)]
    lines = [
        f"FROM ./{GGUF_FILE}",
        *(f"PARAMETER {line}" for line in parameters),
        f'TEMPLATE """{_template(dialect)}"""',
    ]
    return "\n".join(lines) + "\n"


def _template(dialect: Dialect) -> str:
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
