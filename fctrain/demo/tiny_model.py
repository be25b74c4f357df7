"""A two-layer Qwen2 with random weights and a small vocabulary, for running the pipeline offline."""

import json
from pathlib import Path

import torch
from tokenizers import pre_tokenizers, trainers
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

from fctrain.chat.conversation import Conversation, User
from fctrain.chat.dialects.qwen import QWEN
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.tools.toolbox import specs_of


def save_tiny_model(folder: Path) -> None:
    """Writes the tiny model and its tokenizer to a folder.

    The weights are the same every time, so an adapter from one run can be loaded in another.
    """
    bpe = Qwen2Tokenizer().backend_tokenizer
    bpe.train_from_iterator(
        [QWEN.render(Conversation((User(""),), specs_of(DEMO_TOOLBOX))).text],
        trainers.BpeTrainer(vocab_size=700, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False),
    )
    learned = json.loads(bpe.to_str())["model"]
    tokenizer = Qwen2Tokenizer(vocab=learned["vocab"], merges=list(map(tuple, learned["merges"])))
    tokenizer.add_tokens(list(QWEN.turn_tokens), special_tokens=True)
    tokenizer.add_tokens(list(QWEN.call_tags))
    tokenizer.eos_token = QWEN.end_of_turn
    tokenizer.chat_template = QWEN.template
    tokenizer.save_pretrained(folder)

    config = Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=32768,
        initializer_range=0.1,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        Qwen2ForCausalLM(config).save_pretrained(folder)
