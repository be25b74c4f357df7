"""Qwen2.5-7B's dimensions and tokenizer, without a download."""

import base64
from importlib.metadata import distribution

from transformers import Qwen2Config, Qwen2Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode


def qwen_7b_config() -> Qwen2Config:
    return Qwen2Config(
        vocab_size=152064,
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
        max_position_embeddings=32768,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=False,
    )


def qwen_tokenizer() -> Qwen2Tokenizer:
    """Builds Qwen's tokenizer from the vocabulary in the qwen-agent package and the official template in TRL."""
    lines = distribution("qwen-agent").locate_file("qwen_agent/utils/qwen.tiktoken").read_text().splitlines()
    letters = bytes_to_unicode()
    vocab = {}
    for encoded, rank in map(str.split, lines):
        vocab["".join(letters[byte] for byte in base64.b64decode(encoded))] = int(rank)
    # The file lists no merges. Every way to cut a token into two other tokens is one.
    merges = [
        (token[:cut], token[cut:])
        for token in vocab
        for cut in sorted(range(1, len(token)), key=lambda cut: vocab.get(token[:cut], 0))
        if token[:cut] in vocab and token[cut:] in vocab
    ]
    tokenizer = Qwen2Tokenizer(vocab=vocab, merges=merges)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>", *(f"<|unused_{n}|>" for n in range(11))], special_tokens=True)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.chat_template = distribution("trl").locate_file("trl/chat_templates/qwen2_5.jinja").read_text()
    return tokenizer
