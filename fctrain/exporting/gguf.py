"""Writes a merged model as one GGUF file, with llama.cpp's `gguf` package.

llama.cpp's own converter cannot be installed as a package, so this module does its work for the Llama, Qwen2 and Qwen3
architectures with byte-level BPE vocabularies.
"""

import json
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from fctrain.errors import FctrainError
from fctrain.exporting.options import Precision
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import load_model_config

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}
_TYPES = {
    Precision.FLOAT32: (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    Precision.BFLOAT16: (gguf.GGMLQuantizationType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    Precision.FLOAT16: (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    Precision.Q8_0: (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}

# A GGUF file stores only the name of a pre-tokenizer. These are the steps in tokenizer.json that each name means.
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_BYTES = {"type": "ByteLevel", "add_prefix_space": False}
_PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "gpt-2": [_BYTES | {"use_regex": True}],
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES | {"use_regex": True}],
    "qwen2": [{"pattern": {"Regex": _WORDS % r"\p{N}"}}, _BYTES | {"use_regex": False}],
    "llama-bpe": [{"pattern": {"Regex": _WORDS % r"\p{N}{1,3}"}}, _BYTES | {"use_regex": False}],
}


def require_convertible(base: BaseLM) -> None:
    """Raises a FctrainError if the model has a feature that `write_gguf` would write wrongly."""
    config = load_model_config(base.folder)
    if config.model_type not in _ARCHITECTURES:
        feature = f"the {config.model_type} architecture"
    elif (rope := config.rope_parameters["rope_type"]) not in ("default", "llama3"):
        feature = f"{rope} rotary embeddings"
    elif config.hidden_act != "silu" or getattr(config, "use_sliding_window", False):
        feature = "its kind of layers"
    elif not _pre_tokenizer(base):
        feature = "its kind of tokenizer"
    else:
        return
    raise FctrainError(
        f"fctrain cannot write {base.name} as GGUF, because of {feature}. "
        "Export it --to merged, and give that folder to llama.cpp's convert_hf_to_gguf.py."
    )


def write_gguf(model: PreTrainedModel, base: BaseLM, precision: Precision, name: str, path: Path) -> None:
    """Writes the model's dimensions, vocabulary, chat template and weights to `path`."""
    config, architecture = model.config, _ARCHITECTURES[model.config.model_type]
    matrix_type, file_type = _TYPES[precision]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(name)
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_dimensions(writer, config)
    _add_vocabulary(writer, base, config.vocab_size)

    # The header comes first, and lists every tensor. Then they are converted and written one at a time.
    tensors = _tensors(model)
    types = {key: _storage_type(tensor, matrix_type) for key, tensor in tensors.items()}
    for key, tensor in tensors.items():
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, types[key])
        writer.add_tensor_info(key, shape, np.dtype(np.uint8), int(np.prod(shape)), types[key])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for key, tensor in tensors.items():
        writer.write_tensor_data(
            gguf.quantize(_in_llama_cpp_order(key, tensor, config).cpu().float().numpy(), types[key])
        )
    writer.close()


def load_gguf(path: Path, config: Any, base: BaseLM) -> PreTrainedModel:
    """Loads a GGUF file back as a transformers model, so that its predictions can be compared with the adapter's.

    It uses transformers' own reader, which shares no code with `write_gguf` and so would not repeat its mistakes.
    """
    with redirect_stderr(StringIO()):  # The reader has a progress bar that cannot be turned off.
        model = AutoModelForCausalLM.from_pretrained(
            path.parent,
            gguf_file=path.name,
            config=config,
            dtype=base.dtype,
            use_kernels=False,
            trust_remote_code=False,
        )
    return model.to(base.device)


def _add_dimensions(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_vocabulary(writer: gguf.GGUFWriter, base: BaseLM, size: int) -> None:
    tokenizer, dialect = base.tokenizer, base.encoder.dialect
    tokens = {index: token for token, index in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for index, token in tokenizer.added_tokens_decoder.items():
        # A server leaves control tokens out of a reply, so the call tags must not be among them.
        hidden = token.special and token.content not in dialect.call_tags
        kinds[index] = gguf.TokenType.CONTROL if hidden else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_pre_tokenizer(base)))
    writer.add_token_list([tokens.get(index, f"[PAD{index}]") for index in range(size)])
    writer.add_token_types([kinds.get(index, gguf.TokenType.UNUSED) for index in range(size)])
    writer.add_token_merges([" ".join(pair) for pair in json.loads(base.encoder.tokenizer.to_str())["model"]["merges"]])
    writer.add_eos_token_id(base.encoder.end_of_turn_id)
    writer.add_pad_token_id(tokenizer.pad_token_id)
    writer.add_bos_token_id(tokenizer.pad_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    writer.add_add_bos_token(False)  # A chat template that needs this token writes it itself.
    writer.add_chat_template(dialect.template)


def _pre_tokenizer(base: BaseLM) -> str | None:
    """Returns llama.cpp's name for the way that the tokenizer splits text before BPE, such as "qwen2".

    Returns None if it matches no entry of `_PRE_TOKENIZERS`, in which case fctrain cannot write the model as GGUF.
    """
    described = json.loads(base.encoder.tokenizer.to_str())
    pre_tokenizer = described["pre_tokenizer"]
    if described["model"]["type"] != "BPE" or not pre_tokenizer:
        return None
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    for name, wanted in _PRE_TOKENIZERS.items():
        if len(steps) == len(wanted) and all(
            part.items() <= step.items() for step, part in zip(steps, wanted, strict=True)
        ):
            return name
    return None


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _tensors(model: PreTrainedModel) -> dict[str, Tensor]:
    """Returns the weights under llama.cpp's names. A tied output head is left out, and llama.cpp uses the embedding."""
    config = model.config
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config.model_type], config.num_hidden_layers)
    tensors = {}
    for key, weight in model.named_parameters():
        layer, _, part = key.rpartition(".")
        tensors[f"{names[layer]}.{part}"] = weight.detach()
    if config.rope_parameters["rope_type"] == "llama3":  # llama.cpp stores a divisor for each unscaled frequency.
        unscaled = config.rope_parameters["rope_theta"] ** -(
            torch.arange(0, _head_size(config), 2) / _head_size(config)
        )
        tensors["rope_freqs.weight"] = unscaled / ROPE_INIT_FUNCTIONS["llama3"](config, "cpu")[0]
    return tensors


def _in_llama_cpp_order(key: str, tensor: Tensor, config: Any) -> Tensor:
    """Reorders the rows of Llama's query and key weights, and returns any other tensor unchanged.

    llama.cpp's rotary embedding pairs neighbouring dimensions of a head, whereas transformers pairs its two halves.
    """
    if config.model_type != "llama" or key.split(".")[-2] not in ("attn_q", "attn_k"):
        return tensor
    return tensor.unflatten(0, (-1, 2, _head_size(config) // 2)).transpose(1, 2).flatten(0, 2)


def _storage_type(tensor: Tensor, wanted: gguf.GGMLQuantizationType) -> gguf.GGMLQuantizationType:
    """Returns the number format in which a tensor is stored in the GGUF file, which is `wanted` where possible.

    Vectors stay in float32. A matrix whose rows do not divide into quantization blocks gets float16.
    """
    if tensor.dim() == 1:
        return gguf.GGMLQuantizationType.F32
    block, _ = gguf.GGML_QUANT_SIZES[wanted]
    return gguf.GGMLQuantizationType.F16 if tensor.size(-1) % block else wanted
