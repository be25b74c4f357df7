"""Builds the command that serves an export, and lists the server's limits that affect this model."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from transformers import AutoModelForCausalLM

from fctrain.chat.dialect import Dialect
from fctrain.chat.native.dialect import NativeDialect
from fctrain.chat.native.template import THINKING_OPTION
from fctrain.exporting.options import GGUF_FILE, ExportFormat
from fctrain.files import read_json
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import build_without_weights, load_model_config
from fctrain.runs.folder import ADAPTER_CONFIG

_VLLM_URL = "http://localhost:8000/v1"
# vLLM's tool parser for each built-in dialect, and for each notation of the native dialect.
_TOOL_PARSERS = {
    "qwen": "hermes",
    "llama3": "llama3_json",
    "hermes": "hermes",
    "llama_json": "llama3_json",
    "qwen_xml": "qwen3_coder",
    "glm_xml": "glm47",
    "gemma": "gemma4",
    "harmony": "openai",
    "pythonic": "lfm2",
}
_REASONING_PARSERS = {"glm_xml": "glm45", "gemma": "gemma4", "harmony": "openai_gptoss"}
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the values that --max-lora-rank accepts
_EMBEDDINGS_CAVEAT = (
    "This adapter holds trained token embeddings, which PEFT loads and vLLM refuses. To serve it, export it merged."
)
_OLLAMA_CAVEAT = "Ollama reorders a tool's schema, and drops keywords such as format. Score the model as it is served."
_QLORA_CAVEAT = "This adapter was trained on 4-bit weights, and replies differently on the full ones. Prefer merged."
_TEXT_MODEL_CAVEAT = (
    "This adapter names the layers of the text model alone. vLLM loads the whole multimodal model, and may then ignore "
    "the adapter without an error. To serve it, export it merged."
)
_CALLS_AS_TEXT_CAVEAT = (
    "This model's chat template ignores tool_calls. A client must send earlier calls back in the message's content, "
    "as <tool_call> blocks."
)
_PYTHON_TAG = "<|python_tag|>"
_PYTHON_TAG_CAVEAT = (
    f"Use vLLM 0.36 or later. Its older llama3_json parser needs the token {_PYTHON_TAG}, which this model lacks."
)


@dataclass(frozen=True)
class ServingInstructions:
    """The commands to run in an export's folder, the URL that they serve it at, and any warnings."""

    commands: tuple[str, ...]
    url: str
    caveats: tuple[str, ...] = ()


def serving_instructions(
    to: ExportFormat, base: BaseLM, adapter: Path, *, name: str, revision: str | None, context_length: int
) -> ServingInstructions:
    """Returns the shell command that serves an export in the format `to`, with its URL and any warnings.

    The server is Ollama for `ollama`, llama.cpp for `gguf`, and vLLM for `merged` and `adapter`.
    """
    if to == ExportFormat.OLLAMA:
        command = f"ollama create {name} -f Modelfile"
        return ServingInstructions((command,), "http://localhost:11434/v1", (_OLLAMA_CAVEAT,))
    if to == ExportFormat.GGUF:
        command = f"llama-server -m {GGUF_FILE} --jinja --alias {name} --ctx-size {context_length} --temp 0"
        options = _template_options(base.encoder.dialect, "--chat-template-kwargs")
        command = " ".join([command, *map(shlex.quote, options)])
        return ServingInstructions((command,), "http://localhost:8080/v1", _template_caveats(base.encoder.dialect))
    has_vision_tower = hasattr(load_model_config(base.folder), "vision_config")
    if to == ExportFormat.MERGED:
        # The export has no image processor, and for a model such as Qwen3.5 no weights of the tower either.
        text_only = ["--language-model-only"] if has_vision_tower else []
        return _vllm_instructions(base, [".", "--served-model-name", name, *text_only], caveats=())
    if has_vision_tower and _trains_without_its_tower(base):
        return ServingInstructions((), _VLLM_URL, (_TEXT_MODEL_CAVEAT,))

    config = read_json(adapter / ADAPTER_CONFIG)
    if config.get("trainable_token_indices"):
        return ServingInstructions((), _VLLM_URL, (_EMBEDDINGS_CAVEAT,))
    max_rank = next((rank for rank in _VLLM_RANKS if rank >= config["r"]), None)
    if max_rank is None:
        caveat = f"vLLM takes adapters up to rank {_VLLM_RANKS[-1]}, not {config['r']}. To serve it, export it merged."
        return ServingInstructions((), _VLLM_URL, (caveat,))
    arguments = [base.name]
    if revision:
        arguments += ["--revision", revision]
    arguments += ["--enable-lora", "--lora-modules", f"{name}=.", "--max-lora-rank", str(max_rank)]
    arguments += ["--chat-template", "chat_template.jinja", "--generation-config", "."]
    return _vllm_instructions(base, arguments, caveats=(_QLORA_CAVEAT,) if base.quantized else ())


def _trains_without_its_tower(base: BaseLM) -> bool:
    """Whether transformers loads only the text model of a multimodal one, which gives its layers other names."""
    return not hasattr(build_without_weights(AutoModelForCausalLM, base.folder).config, "vision_config")


def _vllm_instructions(base: BaseLM, arguments: list[str], caveats: tuple[str, ...]) -> ServingInstructions:
    """Returns a `vllm serve` command with `arguments` and the parsers that read this model's calls and reasoning.

    If vLLM has no parser for the model's dialect, a warning is added to `caveats` in its place.
    """
    dialect = base.encoder.dialect
    notation = dialect.notation if isinstance(dialect, NativeDialect) else dialect.name
    command = ["vllm", "serve", *arguments]
    if notation in _TOOL_PARSERS:
        command += ["--enable-auto-tool-choice", "--tool-call-parser", _TOOL_PARSERS[notation]]
    else:
        caveats += (f"vLLM has no parser for the {dialect.name} dialect's calls. Export it to gguf or ollama.",)
    if "llama3_json" in command and _PYTHON_TAG not in base.tokenizer.get_vocab():
        caveats += (_PYTHON_TAG_CAVEAT,)
    if parser := _reasoning_parser(dialect):
        command += ["--reasoning-parser", parser]
    command += _template_options(dialect, "--default-chat-template-kwargs")
    return ServingInstructions((shlex.join(command),), _VLLM_URL, caveats + _template_caveats(dialect))


def _reasoning_parser(dialect: Dialect) -> str | None:
    """Returns the name of vLLM's parser for the model's reasoning, or None if the model is not known to think.

    The `qwen3` parser follows `enable_thinking`. Without that switch, a parser could take a whole reply for reasoning.
    """
    if not isinstance(dialect, NativeDialect) or not dialect.has_reasoning:
        return None
    if THINKING_OPTION in dialect.template:
        return _REASONING_PARSERS.get(dialect.notation, "qwen3")
    return _REASONING_PARSERS.get(dialect.notation, "deepseek_r1") if dialect.thinks else None


def _template_options(dialect: Dialect, flag: str) -> list[str]:
    """Returns the arguments that make a server render the chat template with the options of training."""
    return [flag, json.dumps(dialect.template_options, ensure_ascii=False)] if dialect.template_options else []


def _template_caveats(dialect: Dialect) -> tuple[str, ...]:
    calls_as_text = isinstance(dialect, NativeDialect) and dialect.chat_template.calls_as_text
    return (_CALLS_AS_TEXT_CAVEAT,) if calls_as_text else ()
