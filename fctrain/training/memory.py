"""A device's memory: an estimate from the model's dimensions, and what to lower when it runs out.

The estimate counts the tensors that the tree path allocates. docs/speed.md sets it beside measured peaks.
"""

from dataclasses import dataclass

from peft import PeftModel

from fctrain.config.settings import RuntimeConfig
from fctrain.tree.head import LOGITS_AT_ONCE
from fctrain.tree.layers import TOKENS_AT_ONCE

GIB = 2**30
NF4_BYTES = 0.5 + 1 / 64 + 4 / (64 * 256)  # a weight, its block's scale, and the scale of 256 such scales
OPTIMIZER_BYTES = {"adamw_torch_fused": 8, "adamw_torch": 8, "adamw_8bit": 2, "sgd": 0}
# Of a device's memory, what tensors can count on. The rest goes to the CUDA context and to gaps between allocations.
USABLE_SHARE, CONTEXT_BYTES = 0.85, GIB


@dataclass(frozen=True)
class MemoryEstimator:
    """Sizes in elements, unless they are called bytes."""

    layers: int
    hidden: int
    inner: int  # the MLP's width
    queries: int
    keys: int
    vocabulary: int
    layer_weights: int
    other_weights: int
    adapter: int
    element_bytes: int
    quantized: bool
    device: str

    @staticmethod
    def from_model(model: PeftModel, element_bytes: int, quantized: bool, device: str) -> "MemoryEstimator":
        """`model` need have no weights."""
        config, layers = model.config, model.get_decoder().layers
        in_layers = sum(parameter.numel() for parameter in layers.parameters() if not parameter.requires_grad)
        adapter, total = model.get_nb_trainable_parameters()
        attention = layers[0].self_attn
        widths = (
            config.hidden_size,
            config.intermediate_size,
            attention.q_proj.out_features,
            attention.k_proj.out_features,
        )
        weights = in_layers, total - adapter - in_layers, adapter
        return MemoryEstimator(len(layers), *widths, config.vocab_size, *weights, element_bytes, quantized, device)

    def weight_bytes(self, shards: int = 1) -> float:
        in_layers = self.layer_weights * (NF4_BYTES if self.quantized else self.element_bytes) / shards
        gathered = 2 * self.layer_weights / self.layers if shards > 1 else 0  # one layer in use, and the next
        unpacked = self.hidden * self.inner if self.quantized else 0
        return in_layers + (self.other_weights + gathered + unpacked) * self.element_bytes + 4 * self.adapter

    def kept_in_layer(self) -> int:
        """For each token: the norms' inputs and outputs, attention's inputs and output, and the MLP's three."""
        kept = 4 * self.hidden + 2 * self.queries + 2 * self.keys + 3 * self.inner
        # Without fused kernels, the activated gate and a step of each norm are kept too.
        return kept if self.device == "cuda" else kept + self.inner + 2 * self.hidden

    def training_bytes(self, tokens: int, optimizer: str, *, checkpointing: bool, shards: int = 1) -> float:
        """For one pass in which every token is trained."""
        kept = self.kept_in_layer()
        held = self.layers * (self.hidden if checkpointing else kept)
        in_backward = kept * checkpointing + 2 * self.inner + 3 * self.hidden
        logits = min(LOGITS_AT_ONCE[self.device], tokens * self.vocabulary) * 3 * self.element_bytes
        passing = max(tokens * in_backward * self.element_bytes, logits + tokens * 5 * self.hidden * self.element_bytes)
        states = self.adapter * (4 + OPTIMIZER_BYTES[optimizer] + self.element_bytes * (not checkpointing))
        return self.weight_bytes(shards) + states + tokens * held * self.element_bytes + passing

    def generation_bytes(self, tokens: int) -> float:
        """For a cache that is full of prompts with nothing in common."""
        per_token = 2 * self.layers * self.keys + 3 * self.hidden + 4 * self.queries
        return (
            self.weight_bytes()
            + (tokens * per_token + min(tokens, TOKENS_AT_ONCE) * 4 * self.inner) * self.element_bytes
        )


def usable_bytes(device_bytes: float) -> float:
    return USABLE_SHARE * (device_bytes - CONTEXT_BYTES)


SMALLER_MODEL = "In a new run_dir, try model.quantization=nf4, or a lower model.max_length."


def training_advice(runtime: RuntimeConfig, longest_row: int) -> str:
    """A row always goes through whole, so a budget below the longest saves nothing."""
    changes = [] if runtime.activation_checkpointing else ["runtime.activation_checkpointing=true"]
    if runtime.tokens_per_pass > longest_row:
        changes.append(f"runtime.tokens_per_pass={max(runtime.tokens_per_pass // 2, longest_row)}")
    if not changes:
        return f"The longest row has {longest_row} tokens, and a pass cannot be smaller. {SMALLER_MODEL}"
    return f"Run again with {' or '.join(changes)}, and the run continues."


def generation_advice(runtime: RuntimeConfig) -> str:
    return f"Run again with runtime.generation_tokens={max(1, runtime.generation_tokens // 2)}, and the run continues."
