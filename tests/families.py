"""The chat templates of the model families that the native dialect covers, each with a tiny tokenizer."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from fctrain.config.settings import ModelConfig
from fctrain.models.local.dialects import choose_dialect

STORED = Path(find_spec("trl").origin).parent / "chat_templates"
# TRL does not store SmolLM3's template. This one has what sets it apart: it renders neither calls nor reasoning, and
# its system prompt says whether the model thinks.
SMOLLM3 = (
    "{%- set header = '<|im_start|>assistant\n' + ('<think>\n\n</think>\n' if enable_thinking is false else '') -%}"
    "<|im_start|>system\n{{ '/no_think' if enable_thinking is false else '/think' }}\n"
    "{{ messages[0].content if messages[0].role == 'system' }}"
    "{{ 'Write calls in <tool_call></tool_call>. ' ~ tools if tools }}<|im_end|>\n"
    "{% for m in messages if m.role != 'system' %}"
    "{{ header if m.role == 'assistant' else '<|im_start|>user\n' }}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ header if add_generation_prompt }}"
)
FAMILIES = {
    "qwen2_5": "hermes",
    "qwen3": "hermes",
    "qwen3_5_think": "qwen_xml",
    "qwen3_6": "qwen_xml",
    "llama3_1": "llama_json",
    "glm4_7": "glm_xml",
    "gemma4_v5": "gemma",
    "gemma4_v10": "gemma",
    "gptoss": "harmony",
    "lfm2_2_5_v3": "pythonic",
    "lfm2_2_5_v4": "pythonic",
    "smollm3": "hermes",
}
_SPECIAL = r'<\|"\|>|<\|\w+\|?>|<\w+\|>|<sop>|\[gMASK\]'
_ORDINARY = r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>"


def template_of(family):
    return SMOLLM3 if family == "smollm3" else (STORED / f"{family}.jinja").read_text(encoding="utf-8")


def save_tokenizer(folder, family, tiny_folder):
    """Saves the tiny model's vocabulary with the family's template, and with its added tokens in place of Qwen's."""
    template = template_of(family)
    tiny = Tokenizer.from_file(str(tiny_folder / "tokenizer.json"))
    learned = json.loads(tiny.to_str())["model"]
    backend = Tokenizer(models.BPE(learned["vocab"], list(map(tuple, learned["merges"]))))
    backend.pre_tokenizer, backend.decoder = tiny.pre_tokenizer, decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<|endoftext|>", chat_template=template
    )
    tokenizer.add_tokens(sorted(set(re.findall(_SPECIAL, f"{template}<|begin_of_text|>"))), special_tokens=True)
    tokenizer.add_tokens(sorted(set(re.findall(_ORDINARY, template))))
    tokenizer.save_pretrained(folder)
    return tokenizer


def dialect_in(folder, reasoning=None, name="native", **options):
    return choose_dialect(ModelConfig(name=str(folder), dialect=name, template_options=options), reasoning=reasoning)
