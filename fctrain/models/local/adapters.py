"""Creating, loading and saving the LoRA adapter that sits on a base model."""

from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from fctrain.config.settings import AdapterConfig
from fctrain.errors import FctrainError
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import attach_adapter, build_without_weights
from fctrain.models.local.special_tokens import (
    embedding_layer_names,
    find_untrained_tokens,
    initialize_embeddings,
    special_token_ids,
)

ALL_LINEAR = "all-linear"
# In a mixture of experts, PEFT takes these names to mean the router and the stacked weights of all the experts too.
_MLP_LAYERS = ("gate", "gate_proj", "up_proj", "down_proj", "w1", "w2", "w3")


def check_adapter(base: BaseLM, settings: AdapterConfig) -> PeftModel:
    """Checks that the adapter's settings suit the base model, before any weights are loaded.

    Returns the adapted model on torch's meta device, where it has shapes but takes no memory.
    """
    model = build_without_weights(AutoModelForCausalLM, base.folder)
    with torch.device("meta"):
        adapted = _add_lora(model, base.name, settings, trainable_token_ids=[])
    if not settings.train_markers and (untrained := _untrained_tokens(base, model)):
        raise FctrainError(
            f"{base.name} was never trained on {', '.join(untrained)}, and LoRA cannot teach it to write them. "
            "Set adapter.train_markers=true to train their embeddings, or use the model's instruct version."
        )
    return adapted


def load_with_new_adapter(base: BaseLM, settings: AdapterConfig, seed: int) -> PeftModel:
    """Loads the base model and gives it an untrained adapter.

    The adapter also trains the embeddings of the tokens that were added to the vocabulary. With
    `adapter.train_markers`, it trains those of all the dialect's special tokens.
    """
    model = base.load()
    token_ids = special_token_ids(base.tokenizer, base.encoder.dialect)
    if settings.train_markers:
        trainable_tokens = list(token_ids)
        tokens_to_initialize = [*base.added_tokens, *_untrained_tokens(base, model)]
    else:
        trainable_tokens = tokens_to_initialize = list(base.added_tokens)
    torch.manual_seed(seed)
    adapted = _add_lora(model, base.name, settings, [token_ids[token] for token in trainable_tokens])
    initialize_embeddings(adapted, base.tokenizer, tokens_to_initialize)
    _expose_head_bias(adapted)
    return adapted


def load_with_adapter(base: BaseLM, folder: Path, *, writable: bool = False) -> PeftModel:
    """Loads the base model with the adapter that is saved in `folder`, ready for further training.

    Pass `writable=True` if the adapter will be merged, so that merging does not change weights that other stages use.
    """
    adapted = attach_adapter(base.load(writable=writable), folder, trainable=True)
    _expose_head_bias(adapted)
    return adapted


def save_adapter(model: PeftModel, folder: Path) -> None:
    """Saves the adapter in PEFT's format. The same adapter always gives the same bytes."""
    config = model.peft_config["default"]
    if isinstance(config.target_modules, set):  # A set's order depends on the process's hash seed.
        config.target_modules = sorted(config.target_modules)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT writes a blank model card.


def _untrained_tokens(base: BaseLM, model: PreTrainedModel) -> list[str]:
    """Returns the dialect's special tokens that were in the model's own vocabulary, but were never trained."""
    token_ids = special_token_ids(base.tokenizer, base.encoder.dialect)
    original_ids = {token: token_id for token, token_id in token_ids.items() if token not in base.added_tokens}
    return find_untrained_tokens(base.folder, embedding_layer_names(model), original_ids)


def _add_lora(model: PreTrainedModel, name: str, settings: AdapterConfig, trainable_token_ids: list[int]) -> PeftModel:
    layer_names = embedding_layer_names(model)
    trainable_token_indices: list[int] | dict[str, list[int]] | None
    if not trainable_token_ids:
        trainable_token_indices = None
    elif len(layer_names) == 1:
        trainable_token_indices = trainable_token_ids
    else:  # PEFT trains an untied output head only if it is named.
        trainable_token_indices = dict.fromkeys(layer_names, trainable_token_ids)
    targets = _all_linear(model) if settings.target_modules == ALL_LINEAR else settings.target_modules
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=targets if isinstance(targets, str) else list(targets),
        trainable_token_indices=trainable_token_indices,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),  # GPT-2 stores weights this way.
    )
    try:
        adapted = get_peft_model(model, config)
    except ValueError as error:
        raise FctrainError(f"adapter.target_modules does not fit {name}: {error}") from error
    if not trainable_token_ids and not isinstance(adapted.get_output_embeddings(), torch.nn.Linear):
        raise FctrainError("adapter.target_modules must not name the output head.")
    return adapted


def _all_linear(model: PreTrainedModel) -> str | list[str]:
    """Returns the LoRA targets for `all-linear`, which leave out vision and audio towers, and a mixture's MLPs.

    Text never reaches a tower. For LoRA on experts, PEFT builds the update of every expert in every forward pass, even
    for one generated token.
    """
    decoder_modules = set(model.get_decoder().modules())
    head = model.get_output_embeddings()
    linear = {name: layer for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    linear = {name: layer for name, layer in linear.items() if layer is not head}
    names = [name for name, layer in linear.items() if layer in decoder_modules]
    if any(hasattr(module, "experts") for module in decoder_modules):
        return [name for name in names if name.rpartition(".")[2] not in _MLP_LAYERS]
    return names if model.config.get_text_config() is not model.config else ALL_LINEAR


def _expose_head_bias(model: PeftModel) -> None:
    """Gives the output head the `bias` attribute that TRL reads. PEFT's wrapper for trainable tokens lacks it."""
    head = model.get_output_embeddings()
    if not hasattr(head, "bias"):
        head.bias = head.token_adapter.base_layer.bias
