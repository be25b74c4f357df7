"""Batched generation that computes each distinct prefix of the prompts only once.

The prompts go through the model together, as one prefix tree, apart from the tokens whose keys and values an earlier
batch left in the `PrefixCache`. Requests with the same prompt are then decoded as one row of the batch. That row forks
into several when they sample different tokens.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fctrain.chat.encoder import TokenIds
from fctrain.tree.attention import head_size_of
from fctrain.tree.batch_cache import BatchCache, Prefill
from fctrain.tree.decoding_graphs import DecodingGraphs
from fctrain.tree.layout import build_tree, shared_length, sort_key
from fctrain.tree.prefix_cache import PrefixCache

# (logits [rows, vocabulary], the indices of n unfinished prompts, the row of each) -> each one's next token [n]
Sampler = Callable[[Tensor, list[int], list[int]], Tensor]

# Stored nodes are used only if they are this share of the tree, because attention over a whole tree is the faster kind.
MIN_STORED_SHARE = 0.1


class _Fork(NamedTuple):
    """A group of requests whose prompts and replies are identical so far, and which are therefore decoded as one.

    `row` is the batch row that they were in during this decoding step, `token` is what all of them have just sampled,
    and `indices` are their places in the list of prompts.
    """

    row: int
    token: int
    indices: list[int]


def batches(prompts: Sequence[TokenIds], max_new_tokens: int, budget: int, *, shared: bool) -> Iterator[list[int]]:
    """Divides prompts into batches for generation, and yields the indices of the prompts in each batch.

    A batch's KV cache holds at most `budget` tokens, but a prompt that is over the budget gets a batch to itself. With
    `shared`, prompts with a common prefix go together and that prefix counts once. Without it, prompts of similar
    length go together.
    """
    order = sorted(range(len(prompts)), key=lambda index: sort_key(prompts[index]) if shared else len(prompts[index]))
    batch: list[int] = []
    longest = 0
    for index in order:
        longest = max(longest, len(prompts[index]))
        prefix_length = shared_length(prompts[batch[0]], prompts[index]) if batch and shared else 0
        if batch and _cache_tokens(len(batch) + 1, prefix_length, longest + max_new_tokens) > budget:
            yield batch
            batch = []
            longest = len(prompts[index])
        batch.append(index)
    if batch:
        yield batch


def _cache_tokens(sequences: int, prefix_length: int, longest: int) -> int:
    """Returns the most tokens that the KV cache needs for a batch of sequences of at most `longest` tokens each.

    Their common prefix of `prefix_length` tokens is stored once, and the rest of each sequence separately.
    """
    return prefix_length + sequences * (longest - prefix_length)


@torch.no_grad()
def generate(
    model: torch.nn.Module,
    prompts: Sequence[TokenIds],
    sample: Sampler,
    stop_id: int,
    max_new_tokens: int,
    cache: PrefixCache,
    graphs: DecodingGraphs | None = None,
) -> list[list[int]]:
    """Generates a reply to each prompt of one batch, and returns the replies' token ids.

    A reply ends with `stop_id`, unless it reached `max_new_tokens`. Prompt tokens whose keys and values are in `cache`
    are not computed again, and this batch's prompts and replies are added to `cache` for later calls.
    """
    indices_by_prompt = defaultdict(list)
    for index, prompt in enumerate(prompts):
        indices_by_prompt[sort_key(prompt)].append(index)
    rows = list(indices_by_prompt.values())  # For each active row, the indices of the prompts that it decodes.
    logits, batch = _prefill(model, [prompts[row[0]] for row in rows], len(prompts), max_new_tokens, cache)

    outputs: list[list[int]] = [[] for _ in prompts]
    finished_sequences = []  # The tokens that each finished row has read, which are all but its last sample.
    for step in range(max_new_tokens):
        continuing = []
        finished: dict[int, int] = {}  # For each row in which a reply ends, the index of one such reply.
        for fork in _sample_forks(sample, logits, rows):
            for index in fork.indices:
                outputs[index].append(fork.token)
            if fork.token == stop_id or step + 1 == max_new_tokens:
                finished[fork.row] = fork.indices[0]
            else:
                continuing.append(fork)
        for index in finished.values():
            finished_sequences.append(np.append(prompts[index], np.array(outputs[index][:-1], dtype=np.int32)))
        forks = _assign_rows(continuing)
        batch.rearrange([fork.row for fork in forks], list(finished))
        if not forks:
            break
        rows = [fork.indices for fork in forks]
        tokens = torch.tensor([[fork.token] for fork in forks], device=logits.device)
        positions = batch.advance()[:, None]
        if graphs and (replayed := graphs.logits(tokens, positions, batch.decode)) is not None:
            logits = replayed
        else:
            logits = model(input_ids=tokens, position_ids=positions, attend=batch.decode, use_cache=False).logits[:, 0]
    cache.store(finished_sequences, batch.drain)
    return outputs


def _prefill(
    model: torch.nn.Module, prompts: Sequence[TokenIds], rows: int, max_new_tokens: int, cache: PrefixCache
) -> tuple[Tensor, BatchCache]:
    """Runs a batch's distinct prompts through the model as one prefix tree, reusing the tokens that `cache` holds.

    Returns the logits for the first token of each reply, and the batch's KV cache, with room for `rows` sequences.
    """
    weight = next(model.parameters())
    tree = build_tree(prompts)
    batch = BatchCache(tree.paths, rows, weight.device)
    last_nodes = [path[-1] for path in tree.paths]
    slots = cache.lookup(tree, prompts)
    slots[last_nodes] = -1  # The cache holds no logits, so a prompt's last token is always computed.
    if np.mean(slots >= 0) < MIN_STORED_SHARE:
        slots[:] = -1
    batch_tokens = _cache_tokens(rows, batch.prefix_length, max(map(len, prompts)) + max_new_tokens)
    stored = cache.take(slots[slots >= 0], batch_tokens)
    new_nodes = np.flatnonzero(slots < 0)
    logits = model(
        input_ids=torch.tensor(tree.tokens[new_nodes], device=weight.device)[None],
        position_ids=torch.tensor(tree.positions[new_nodes], device=weight.device)[None],
        output_nodes=torch.tensor(np.searchsorted(new_nodes, last_nodes), device=weight.device),
        attend=Prefill(tree, new_nodes, stored, batch, weight.dtype, head_size_of(model.config)),
        use_cache=False,
    ).logits[0]
    return logits, batch


def _sample_forks(sample: Sampler, logits: Tensor, rows: list[list[int]]) -> list[_Fork]:
    """Samples the next token of every unfinished reply, and returns the groups of replies that are still identical.

    `rows[i]` lists the indices of the requests that have been decoded as one so far, and that share `logits[i]`.
    """
    indices = [index for row in rows for index in row]
    row_of_index = [number for number, row in enumerate(rows) for _ in row]
    tokens = sample(logits, indices, row_of_index).tolist()
    groups = defaultdict(list)
    for index, row, token in zip(indices, row_of_index, tokens, strict=True):
        groups[row, token].append(index)
    return [_Fork(row, token, members) for (row, token), members in groups.items()]


def _assign_rows(forks: list[_Fork]) -> list[_Fork]:
    """Chooses the batch row in which each group of identical replies is decoded next, and returns them in that order.

    As many as possible keep their present row, because moving a row means copying its KV cache.
    """
    staying = {fork.row: fork for fork in forks}
    moving = (fork for fork in forks if fork.row >= len(forks) or staying[fork.row] is not fork)
    return [staying[row] if row in staying else next(moving) for row in range(len(forks))]
