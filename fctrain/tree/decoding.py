"""Batched generation with a shared prefix.

The prompts are prefilled together, as one prefix tree. The KV cache then holds the prefix that all the prompts have in
common once, and the rest of each sequence separately.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from fctrain.chat.encoder import TokenIds
from fctrain.tree.attention import tree_attention
from fctrain.tree.layout import PrefixTree, build_tree, shared_length, sort_key

# (logits [batch, vocabulary], the index of the prompt that each row of them continues) -> next tokens [batch]
Sampler = Callable[[Tensor, list[int]], Tensor]

# Dropping finished sequences from a batch copies the cache, so it is put off until this share of them has finished.
MIN_FINISHED_SHARE = 0.2
# The cache grows by this many slots at a time, because most replies end long before the token limit.
CACHE_GROWTH = 64


def batches(prompts: Sequence[TokenIds], max_new_tokens: int, budget: int, *, shared: bool) -> Iterator[list[int]]:
    """Yields the indices of the prompts in each batch, so that a batch's KV cache holds at most `budget` tokens.

    With `shared`, prompts with a common prefix go together and that prefix counts once. Without it, prompts of similar
    length go together. A prompt that is over the budget gets a batch to itself.
    """
    order = sorted(range(len(prompts)), key=lambda index: sort_key(prompts[index]) if shared else len(prompts[index]))
    batch: list[int] = []
    longest = 0
    for index in order:
        longest = max(longest, len(prompts[index]))
        prefix_length = shared_length(prompts[batch[0]], prompts[index]) if batch and shared else 0
        cache_tokens = prefix_length + (len(batch) + 1) * (longest - prefix_length + max_new_tokens)
        if batch and cache_tokens > budget:
            yield batch
            batch = []
            longest = len(prompts[index])
        batch.append(index)
    if batch:
        yield batch


@dataclass
class _LayerCache:
    prefix_keys: Tensor  # [key heads, prefix length, head size]
    prefix_values: Tensor
    suffix_keys: Tensor  # [batch, key heads, slots, head size]
    suffix_values: Tensor


class _SharedPrefixCache:
    """A KV cache that stores the batch's common prefix once, with the two attention functions that use it.

    Each sequence's suffix is padded on the left, so that all sequences write their next token to the same slot. Unused
    slots are masked and not sliced off, because a product with a slice is four times slower on a CPU in bfloat16.
    """

    def __init__(self, tree: PrefixTree, device: torch.device, dtype: torch.dtype) -> None:
        self.prefix_length = min(shared_length(tree.paths[0], path) for path in tree.paths)
        suffixes = [torch.from_numpy(path[self.prefix_length :]) for path in tree.paths]
        nodes = pad_sequence(suffixes, batch_first=True, padding_value=-1, padding_side="left")
        self.next_slot = nodes.size(1)
        nodes = pad(nodes, (0, CACHE_GROWTH), value=-1).to(device)
        self.suffix_nodes = nodes.clamp(min=0)  # [batch, slots]: the tree node that each slot is filled from.
        self.is_masked = nodes < 0  # [batch, slots]
        self.is_masked[:, self.next_slot] = False
        self.attend_in_tree = tree_attention(tree, device, dtype)
        self.layers: dict[int, _LayerCache] = {}

    def prefill(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Attends over the tree of all the prompts, and stores the layer's keys and values."""
        self.layers[layer] = _LayerCache(
            prefix_keys=key[0, :, : self.prefix_length].contiguous(),
            prefix_values=value[0, :, : self.prefix_length].contiguous(),
            suffix_keys=key[0][:, self.suffix_nodes].transpose(0, 1).contiguous(),
            suffix_values=value[0][:, self.suffix_nodes].transpose(0, 1).contiguous(),
        )
        return self.attend_in_tree(query, key, value, scale)

    def decode(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Stores each sequence's one new key and value, and attends to the prefix and to that sequence's suffix."""
        cache = self.layers[layer]
        cache.suffix_keys[:, :, self.next_slot] = key[:, :, 0]
        cache.suffix_values[:, :, self.next_slot] = value[:, :, 0]
        # b: batch, h: key head, g: query head within that key head's group, t: cached token, d: head size
        query_bhgd = query.reshape(len(query), key.size(1), -1, query.size(-1)) * scale
        prefix_scores = torch.einsum("bhgd,htd->bhgt", query_bhgd, cache.prefix_keys)
        suffix_scores = (query_bhgd @ cache.suffix_keys.mT).masked_fill(self.is_masked[:, None, None], -torch.inf)
        weights = torch.cat([prefix_scores, suffix_scores], dim=-1).softmax(-1, dtype=torch.float32).to(value.dtype)
        prefix_output = torch.einsum("bhgt,htd->bhgd", weights[..., : self.prefix_length], cache.prefix_values)
        suffix_output = weights[..., self.prefix_length :] @ cache.suffix_values
        return (prefix_output + suffix_output).reshape(query.shape)

    def advance(self) -> None:
        """Moves on to the next slot, and grows the cache if it is full."""
        self.next_slot += 1
        if self.next_slot == self.is_masked.size(1):
            self.is_masked = pad(self.is_masked, (0, CACHE_GROWTH), value=True)
            for cache in self.layers.values():
                cache.suffix_keys = pad(cache.suffix_keys, (0, 0, 0, CACHE_GROWTH))
                cache.suffix_values = pad(cache.suffix_values, (0, 0, 0, CACHE_GROWTH))
        self.is_masked[:, self.next_slot] = False

    def keep(self, batch_indices: Tensor) -> None:
        """Drops all the sequences except those at `batch_indices`."""
        self.is_masked = self.is_masked[batch_indices]
        for cache in self.layers.values():
            cache.suffix_keys = cache.suffix_keys[batch_indices]
            cache.suffix_values = cache.suffix_values[batch_indices]


@torch.no_grad()
def generate(
    model: torch.nn.Module, prompts: Sequence[TokenIds], sample: Sampler, stop_id: int, max_new_tokens: int
) -> list[list[int]]:
    """Returns the tokens generated after each prompt. A reply ends with `stop_id`, unless it ran into the limit."""
    weight = next(model.parameters())
    device = weight.device
    tree = build_tree(prompts)
    cache = _SharedPrefixCache(tree, device, weight.dtype)
    logits = model(
        input_ids=torch.tensor(tree.tokens, device=device)[None],
        position_ids=torch.tensor(tree.positions, device=device)[None],
        logits_to_keep=torch.tensor([path[-1] for path in tree.paths], device=device),
        attend=cache.prefill,
        use_cache=False,
    ).logits[0]

    outputs: list[list[int]] = [[] for _ in prompts]
    batch = list(range(len(prompts)))  # The indices of the prompts that are still in the cache.
    prompt_lengths = torch.tensor([len(prompt) for prompt in prompts], device=device)
    for step in range(max_new_tokens):
        tokens = sample(logits, batch)
        for index, token in zip(batch, tokens.tolist(), strict=True):
            if step == 0 or outputs[index][-1] != stop_id:
                outputs[index].append(token)
        unfinished = [position for position, index in enumerate(batch) if outputs[index][-1] != stop_id]
        if not unfinished or step + 1 == max_new_tokens:
            break
        if len(unfinished) <= (1 - MIN_FINISHED_SHARE) * len(batch):
            kept = torch.tensor(unfinished, device=device)
            cache.keep(kept)
            batch = [batch[position] for position in unfinished]
            tokens, prompt_lengths = tokens[kept], prompt_lengths[kept]
        logits = model(
            input_ids=tokens[:, None], position_ids=prompt_lengths[:, None] + step, attend=cache.decode, use_cache=False
        ).logits[:, 0]
        cache.advance()
    return outputs
