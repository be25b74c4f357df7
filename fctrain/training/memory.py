"""Estimating how much device memory a run needs, and advising what to lower when the memory runs out.

The estimate adds up the tensors that the prefix-tree code allocates. docs/speed.md compares it with measured peaks.
"""

from dataclasses import dataclass

from peft import PeftModel

from fctrain.config.settings import RuntimeConfig
from fctrain.models.local.cpu_weights import MIN_WEIGHTS_TO_PACK
from fctrain.tree.head import LOGITS_PER_CHUNK
from fctrain.tree.layers import MLP_CHUNK_TOKENS

GIB = 2**30
FLOAT32_BYTES = 4
# NF4 stores 4 bits for each weight, one byte for each block of 64 weights, and one float32 for each 256 blocks.
NF4_BYTES = 0.5 + 1 / 64 + 4 / (64 * 256)
# The optimizer's state, in bytes for each trained parameter.
OPTIMIZER_BYTES = {"adamw_torch_fused": 8, "adamw_torch": 8, "adamw_8bit": 2, "sgd": 0, "muon": 4}
CUDA_CONTEXT_BYTES = GIB
USABLE_SHARE = 0.85  # The rest of a GPU's memory is lost to gaps between allocations.
MIN_ADVISED_BUDGET = 256  # A pass of fewer tokens saves too little memory to be worth advising.

SMALLER_MODEL_ADVICE = "In a new run_dir, try model.quantization=nf4, or a lower model.max_length."


@dataclass(frozen=True, kw_only=True)
class MemoryEstimator:
    """Estimates the peak memory of training and of generation from a model's dimensions."""

    num_layers: int
    hidden_size: int
    intermediate_size: int
    query_size: int  # The number of query heads times the head size.
    key_size: int  # The number of key heads times the head size.
    vocab_size: int
    layer_parameters: int  # The frozen parameters in the decoder layers.
    other_parameters: int  # The frozen parameters outside them, mostly the embeddings and the output head.
    adapter_parameters: int
    element_bytes: int  # The size of one number in the model's dtype.
    quantized: bool
    device: str  # Either "cpu" or "cuda".
    # For a mixture of experts: the experts' part of `layer_parameters`, and how many experts a token goes through.
    expert_parameters: int = 0
    num_experts: int = 1
    experts_per_token: int = 0

    @staticmethod
    def from_model(model: PeftModel, element_bytes: int, quantized: bool, device: str) -> "MemoryEstimator":
        """Builds a memory estimator from the dimensions of a model with its adapter. No weights need be loaded."""
        layers = model.get_decoder().layers
        layer_parameters = sum(parameter.numel() for parameter in layers.parameters() if not parameter.requires_grad)
        adapter_parameters, all_parameters = model.get_nb_trainable_parameters()
        config = model.config
        experts = [layer.mlp.experts for layer in layers if hasattr(layer.mlp, "experts")]
        expert_weights = [weight for module in experts for weight in module.parameters() if not weight.requires_grad]
        experts_per_token = config.num_experts_per_tok if experts else 0
        return MemoryEstimator(
            num_layers=len(layers),
            hidden_size=config.hidden_size,
            intermediate_size=experts_per_token * config.moe_intermediate_size if experts else config.intermediate_size,
            query_size=layers[0].self_attn.q_proj.out_features,
            key_size=layers[0].self_attn.k_proj.out_features,
            vocab_size=config.vocab_size,
            layer_parameters=layer_parameters,
            other_parameters=all_parameters - adapter_parameters - layer_parameters,
            adapter_parameters=adapter_parameters,
            element_bytes=element_bytes,
            quantized=quantized,
            device=device,
            expert_parameters=sum(weight.numel() for weight in expert_weights),
            num_experts=config.num_experts if experts else 1,
            experts_per_token=experts_per_token,
        )

    @property
    def active_layer_parameters(self) -> int:
        """The frozen parameters of the decoder layers that one token goes through."""
        active_experts = self.expert_parameters * self.experts_per_token // self.num_experts
        return self.layer_parameters - self.expert_parameters + active_experts

    def weight_bytes(self, shards: int = 1) -> float:
        """Returns the memory of the weights in one process, when the layers are sharded over `shards` processes."""
        in_4_bits = (
            self.layer_parameters - self.expert_parameters if self.quantized else 0
        )  # Experts are not quantized.
        layer_bytes = (in_4_bits * NF4_BYTES + (self.layer_parameters - in_4_bits) * self.element_bytes) / shards
        # FSDP holds two whole layers at a time: the one that is running, and the next.
        gathered = 2 * self.layer_parameters / self.num_layers if shards > 1 else 0
        dequantized = self.hidden_size * self.intermediate_size if self.quantized else 0
        other_bytes = (self.other_parameters + gathered + dequantized) * self.element_bytes
        return layer_bytes + other_bytes + FLOAT32_BYTES * self.adapter_parameters

    def activations_per_layer(self) -> int:
        """Returns how many numbers one decoder layer saves for the backward pass, for each token."""
        norms = 4 * self.hidden_size  # The input and the output of each of the two norms.
        attention = 2 * self.query_size + 2 * self.key_size  # The queries, the output, the keys and the values.
        mlp = 3 * self.intermediate_size  # SwiGLU's output, and its two inputs or its two derivatives.
        routed = 2 * self.experts_per_token * self.hidden_size  # Each chosen expert's input and output.
        return norms + attention + mlp + routed

    def kept_bytes(self, kept_tokens: int, *, checkpointing: bool) -> int:
        """Returns the memory of the keys and values that are kept for `kept_tokens` tokens between a step's passes.

        It includes their float32 gradients. `checkpointing` is whether activation checkpointing is on.
        """
        per_layer = kept_tokens * 2 * self.key_size
        # A layer joins a copy of them to the pass's own keys and values, and saves it for the backward pass.
        copies = 1 if checkpointing else self.num_layers
        return per_layer * (self.num_layers * (self.element_bytes + FLOAT32_BYTES) + copies * self.element_bytes)

    def training_bytes(
        self, tokens: int, optimizer: str, *, checkpointing: bool, shards: int = 1, kept_tokens: int = 0
    ) -> float:
        """Returns the peak memory of a forward and backward pass over `tokens` tokens, all of which are trained.

        It includes the weights and the optimizer's state. `kept_tokens` is how many tokens of the step's other passes
        have their keys and values in memory meanwhile.
        """
        # These three count numbers for each token.
        in_layer_backward = 2 * self.intermediate_size + 3 * self.hidden_size
        in_head = 5 * self.hidden_size
        if checkpointing:  # Only each layer's input is saved, and one layer at a time is computed again.
            saved = self.num_layers * self.hidden_size
            in_layer_backward += self.activations_per_layer()
        else:
            saved = self.num_layers * self.activations_per_layer()
        logits = 3 * min(LOGITS_PER_CHUNK[self.device], tokens * self.vocab_size)
        temporary = max(tokens * in_layer_backward, logits + tokens * in_head)

        bytes_per_adapter_parameter = FLOAT32_BYTES + OPTIMIZER_BYTES[optimizer]  # Its gradient and optimizer state.
        if not checkpointing:
            bytes_per_adapter_parameter += self.element_bytes  # A copy in the model's dtype is saved too.
        adapter_bytes = self.adapter_parameters * bytes_per_adapter_parameter
        activation_bytes = (tokens * saved + temporary) * self.element_bytes
        kept_bytes = self.kept_bytes(kept_tokens, checkpointing=checkpointing)
        return self.weight_bytes(shards) + adapter_bytes + activation_bytes + kept_bytes

    def copied_weight_bytes(self) -> int:
        """Returns the most memory that generation takes for its own copy of the weights, beside the run's base model.

        On a CPU, that copy is laid out for decoding, and in float32 it has the adapter merged in. A GPU holds only one
        copy at a time, so the result is 0 there.
        """
        if self.device != "cpu":
            return 0
        is_float32 = self.element_bytes == FLOAT32_BYTES
        head = self.vocab_size * self.hidden_size
        copied = head  # Every linear layer that is not quantized is copied, and the output head never is quantized.
        if not self.quantized:
            copied += self.layer_parameters
        if is_float32 and not self.quantized:  # Merging copies the input embeddings too, which are as large.
            copied += head
        if is_float32 and head >= MIN_WEIGHTS_TO_PACK:  # On AMD's CPUs, linear layers get another copy for oneDNN.
            copied += head if self.quantized else head + self.layer_parameters
        return copied * self.element_bytes

    def generation_bytes(self, tokens: int) -> float:
        """Returns the peak memory of generation, when the KV cache holds `tokens` tokens that share no prefix."""
        kv_cache = tokens * 2 * self.num_layers * self.key_size
        attention = tokens * (3 * self.hidden_size + 4 * self.query_size)
        mlp = min(tokens, MLP_CHUNK_TOKENS) * 4 * self.intermediate_size
        if self.experts_per_token:  # A mixture of experts takes all the tokens at once.
            mlp = tokens * (4 * self.intermediate_size + 2 * self.experts_per_token * self.hidden_size)
        return self.weight_bytes() + self.copied_weight_bytes() + (kv_cache + attention + mlp) * self.element_bytes


def usable_bytes(device_bytes: float) -> float:
    """Returns how much of a GPU's total memory its tensors can count on."""
    return USABLE_SHARE * (device_bytes - CUDA_CONTEXT_BYTES)


def training_advice(runtime: RuntimeConfig, *, tree: bool) -> str:
    """Says which settings to change after training ran out of memory. `tree` is whether it used the prefix tree."""
    changes = []
    if not runtime.activation_checkpointing:
        changes.append("runtime.activation_checkpointing=true")
    if runtime.tokens_per_pass > MIN_ADVISED_BUDGET:
        changes.append(f"runtime.tokens_per_pass={max(runtime.tokens_per_pass // 2, MIN_ADVISED_BUDGET)}")
    if not changes:
        return f"A smaller pass would save little. {SMALLER_MODEL_ADVICE}"
    advice = f"Run again with {' or '.join(changes)}, and the run continues."
    if tree:
        return advice
    return f"{advice} Without the prefix tree, a row that is longer than the budget still goes through in one pass."


def generation_advice(runtime: RuntimeConfig) -> str:
    """Says which setting to lower after generation ran out of memory."""
    return f"Run again with runtime.generation_tokens={max(1, runtime.generation_tokens // 2)}, and the run continues."
