"""The embeddings of a dialect's special tokens, such as `<|im_end|>` and `<tool_call>`, which LoRA does not reach.

A model cannot write a token whose output embedding was never trained. That applies to a token that was just added to
the vocabulary. It also applies to the ChatML tokens of a base model such as Qwen2.5-7B, which then never ends its turn.
The adapter trains such embeddings directly, through PEFT's `trainable_token_indices`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from fctrain.chat.dialect import Dialect
from fctrain.models.local.loading import open_safetensors
from fctrain.tree.head import trainable_embeddings

# Two embeddings count as equal if their distance is below this share of a typical embedding's norm. It is small
# because special tokens that chat tuning did train can have short embeddings too.
RELATIVE_TOLERANCE = 1e-4
TYPICAL_TOKENS = 1024  # The typical norm is the median over this many tokens from the start of the vocabulary.


def special_token_ids(tokenizer: PreTrainedTokenizerBase, dialect: Dialect) -> dict[str, int]:
    """Returns the id of each of the dialect's special tokens and call tags that is a single token for this model."""
    added = tokenizer.get_added_vocab()
    return {token: added[token] for token in dialect.tokens + dialect.call_tags if token in added}


def embedding_layer_names(model: PreTrainedModel) -> list[str]:
    """Returns the module name of the input embeddings, followed by that of the output head unless the two are tied."""
    layers = [model.get_input_embeddings()]
    if not model.config.tie_word_embeddings:
        layers.append(model.get_output_embeddings())
    return [name for layer in layers for name, module in model.named_modules() if module is layer]


def find_untrained_tokens(folder: Path, layer_names: Sequence[str], token_ids: dict[str, int]) -> list[str]:
    """Returns the tokens that the model in `folder` was evidently never trained on.

    A token counts as untrained if one of its embeddings is zero, or if its output embedding equals another token's.
    Only a few embeddings are read from the weights files, so this is quick for a model of any size.
    """
    if not token_ids:
        return []
    untrained: set[str] = set()
    for path in folder.glob("*.safetensors"):
        with open_safetensors(path) as file:
            stored_names = set(file.keys())
            for name in layer_names:
                if f"{name}.weight" in stored_names:
                    embeddings = file.get_slice(f"{name}.weight")
                    untrained |= _untrained_in_layer(embeddings, token_ids, is_output_head=name == layer_names[-1])
    return [token for token in token_ids if token in untrained]


def _untrained_in_layer(embeddings: Any, token_ids: dict[str, int], *, is_output_head: bool) -> set[str]:
    """Returns the tokens in `token_ids` that look untrained in one embedding matrix, [vocabulary, hidden size].

    A token does if its embedding is zero or, in the output head, equals another token's. `embeddings` is a safetensors
    slice, so only the rows that are compared are read from disk.
    """
    tolerance = RELATIVE_TOLERANCE * embeddings[:TYPICAL_TOKENS].float().norm(dim=1).median()
    # The last embedding is compared too, because it is usually one of the unused ones that pad the matrix.
    last_id = embeddings.get_shape()[0] - 1
    by_id = {token_id: embeddings[token_id : token_id + 1].float() for token_id in {*token_ids.values(), last_id}}
    untrained = set()
    for token, token_id in token_ids.items():
        embedding = by_id[token_id]
        is_zero = embedding.norm() <= tolerance
        has_twin = any((embedding - by_id[other]).norm() <= tolerance for other in by_id if other != token_id)
        if is_zero or (is_output_head and has_twin):
            untrained.add(token)
    return untrained


@torch.no_grad()
def grow_embeddings(model: PreTrainedModel, vocabulary_size: int) -> None:
    """Enlarges the input embeddings and the output head to `vocabulary_size` tokens, if they have fewer.

    Each new token gets the mean embedding, so that the model does not generate it before it is trained.
    """
    old_size = len(model.get_input_embeddings().weight)
    if old_size >= vocabulary_size:
        return
    with torch.random.fork_rng(devices=[]):
        model.resize_token_embeddings(vocabulary_size, mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight[old_size:] = layer.weight[:old_size].mean(0)


@torch.no_grad()
def initialize_embeddings(model: PeftModel, tokenizer: PreTrainedTokenizerBase, tokens: Sequence[str]) -> None:
    """Sets the starting embeddings of special tokens that are about to be trained, from the subwords that spell them.

    For `<tool_call>`, these are the subwords of "tool_call". The new embedding points in the direction of their mean
    embedding, and has their mean norm.
    """
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        frozen, trainable_ids, trainable = trainable_embeddings(layer)
        for token in tokens:
            without_brackets = token[1:-1]
            subword_ids = [subword.id for subword in tokenizer.backend_tokenizer.model.tokenize(without_brackets)]
            subwords = frozen[subword_ids].float()
            embedding = torch.nn.functional.normalize(subwords.mean(0), dim=0) * subwords.norm(dim=1).mean()
            trainable[trainable_ids.index(tokenizer.convert_tokens_to_ids(token))] = embedding
