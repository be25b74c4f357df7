"""The commands that serve an export, and what its user should know of that server."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from fctrain.exporting.targets import GGUF_FILE, Target
from fctrain.files import read_json
from fctrain.models.local.base import BaseLM

_VLLM_PARSERS = {"qwen": "hermes", "llama3": "llama3_json"}
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_HOLDS_ROWS = "This adapter holds token rows, which PEFT loads and vLLM refuses. To serve it, export it merged."
_DROPS_KEYWORDS = "Ollama reorders a tool's schema, and drops keywords such as format. Score the model as it is served."
_NEEDS_4_BITS = "This adapter was trained on 4-bit weights, and replies differently on the full ones. Prefer merged."


@dataclass(frozen=True)
class Serving:
    commands: tuple[str, ...]  # to be run in the export's folder
    url: str
    caveats: tuple[str, ...] = ()


def serving(target: Target, name: str, base: BaseLM, adapter: Path, revision: str | None, context: int) -> Serving:
    if target == Target.OLLAMA:
        return Serving((f"ollama create {name} -f Modelfile",), "http://localhost:11434/v1", (_DROPS_KEYWORDS,))
    if target == Target.GGUF:
        command = f"llama-server -m {GGUF_FILE} --jinja --alias {name} --ctx-size {context} --temp 0"
        return Serving((command,), "http://localhost:8080/v1")

    url, dialect, caveats = "http://localhost:8000/v1", base.encoder.dialect.name, []
    words = ["vllm", "serve", ".", "--served-model-name", name]
    if target == Target.ADAPTER:
        config = read_json(adapter / "adapter_config.json")
        if config.get("trainable_token_indices"):
            return Serving((), url, (_HOLDS_ROWS,))
        rank = next((rank for rank in _VLLM_RANKS if rank >= config["r"]), config["r"])
        words = ["vllm", "serve", base.name, *(["--revision", revision] if revision else [])]
        words += ["--enable-lora", "--lora-modules", f"{name}=.", "--max-lora-rank", str(rank)]
        words += ["--chat-template", "chat_template.jinja", "--generation-config", "."]
        if base.quantized:
            caveats.append(_NEEDS_4_BITS)
    if parser := _VLLM_PARSERS.get(dialect):
        words += ["--enable-auto-tool-choice", "--tool-call-parser", parser]
    else:
        caveats.append(f"vLLM has no parser for the {dialect} dialect's calls. Export it to gguf or ollama.")
    return Serving((shlex.join(words),), url, tuple(caveats))
