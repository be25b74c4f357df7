"""Generating replies with a model whose weights are loaded in this process."""

import random
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from fctrain.chat.encoder import Encoder, TokenIds
from fctrain.chat.model import Reply, Request, Usage, reply_of
from fctrain.chat.truncation import fit_prompt
from fctrain.errors import PromptTooLong
from fctrain.models.local.adapters import load_with_adapter
from fctrain.models.local.base import BaseLM
from fctrain.models.local.cpu_weights import lay_out_for_decoding
from fctrain.tree import decoding
from fctrain.tree.capture import can_capture
from fctrain.tree.decoding_graphs import DecodingGraphs
from fctrain.tree.prefix_cache import PrefixCache


@dataclass(eq=False)
class LocalModel:
    """A model whose weights are loaded in this process, and which generates replies to requests in batches.

    With the prefix tree, it caches the keys and values of recent prompts and replies, so a conversation's next turn
    computes only its new tokens. That cache is valid only for these weights, so another adapter needs another
    `LocalModel`. Threads that share one take turns.
    """

    base: BaseLM
    module: torch.nn.Module
    max_new_tokens: int
    cache_tokens: int  # The most tokens that the running batch and the kept keys and values may hold together.
    on_replies: Callable[[int], None] = lambda count: None  # It is called with the size of each finished batch.
    folder: Path | None = None  # The folder that the model was loaded from.
    cuda_graphs: bool = False
    cache: PrefixCache = field(init=False, repr=False)
    _graphs: DecodingGraphs | None = field(init=False, repr=False, default=None)
    _lock: threading.Lock = field(init=False, repr=False, default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.cache = PrefixCache(self.cache_tokens)
        if self.cuda_graphs and self.base.tree and can_capture(self.module):
            self._graphs = DecodingGraphs(self.module)

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = self._encode_prompts(requests)
        with self._lock:
            try:
                outputs = self._generate(requests, prompts)
            except BaseException:  # Ctrl-C or a lack of memory may have left the cache half written.
                self.cache.clear()
                raise
        return list(map(self._reply_of, requests, prompts, outputs))

    def _generate(self, requests: Sequence[Request], prompts: Sequence[TokenIds]) -> list[list[int]]:
        encoder = self.base.encoder
        self.cache.expect(prompts)
        outputs: dict[int, list[int]] = {}
        for batch in decoding.batches(prompts, self.max_new_tokens, self.cache_tokens, shared=self.base.tree):
            sample = _with_one_stop_token(_sampler([requests[index] for index in batch]), encoder)
            arguments = self.module, [prompts[index] for index in batch], sample, encoder.end_of_turn_id
            if self.base.tree:
                generated = decoding.generate(*arguments, self.max_new_tokens, self.cache, self._graphs)
            else:
                generated = _generate_padded(*arguments, self.max_new_tokens)
            outputs.update(zip(batch, generated, strict=True))
            self.on_replies(len(batch))
        return [outputs[index] for index in range(len(prompts))]

    def _reply_of(self, request: Request, prompt: TokenIds, output: list[int]) -> Reply:
        encoder = self.base.encoder
        cut_off = output[-1] != encoder.end_of_turn_id
        text = encoder.opened_reasoning(prompt) + encoder.decode(output if cut_off else output[:-1])
        reply = reply_of(text, cut_off, encoder.dialect, request.prompt.tools)
        return replace(reply, usage=Usage(None, len(prompt) + len(output), len(output)))

    def _encode_prompts(self, requests: Sequence[Request]) -> list[TokenIds]:
        """Tokenizes each request's prompt, truncated to fit the model's context. Equal prompts are tokenized once."""
        encoded = {}
        for prompt in {request.prompt for request in requests}:
            ids = fit_prompt(prompt, self.base.encoder, self.base.window)
            if ids is None:
                raise PromptTooLong(f"The tools and the last exchange exceed the window of {self.base.window} tokens.")
            encoded[prompt] = ids
        return [encoded[request.prompt] for request in requests]


def load_for_generation(base: BaseLM, adapter: Path | None) -> torch.nn.Module:
    """Loads the base model, with an adapter if one is given, in the form that generates fastest."""
    model: Any
    if adapter is None:
        model = base.load()
    elif base.dtype == torch.float32 and not base.quantized:
        model = load_with_adapter(base, adapter, writable=True).merge_and_unload()
    else:  # Merging the adapter is faster, but in 16 or 4 bits it would round away a DPO round's small update.
        model = load_with_adapter(base, adapter)
    if base.device.type == "cpu":
        lay_out_for_decoding(model, model.get_output_embeddings())
    return model.eval()


def _with_one_stop_token(sample: decoding.Sampler, encoder: Encoder) -> decoding.Sampler:
    """Wraps a sampler so that it returns the end-of-turn token in place of any other token that ends a turn."""
    end_of_turn, *other_stop_ids = encoder.stop_ids

    def sample_with_one_stop_token(logits: Tensor, indices: list[int], rows: list[int]) -> Tensor:
        tokens = sample(logits, indices, rows)
        return tokens.masked_fill(torch.isin(tokens, tokens.new_tensor(other_stop_ids)), end_of_turn)

    return sample_with_one_stop_token if other_stop_ids else sample


def _sampler(requests: Sequence[Request]) -> decoding.Sampler:
    """Returns a sampler that uses each request's temperature, and is greedy where that is zero.

    Each request has a random generator of its own, so its reply does not depend on which others share its batch.
    """
    rngs = [random.Random(request.seed) for request in requests]

    def sample(logits: Tensor, indices: list[int], rows: list[int]) -> Tensor:
        # Requests with the same row and temperature draw from one distribution, which is computed once.
        groups = defaultdict(list)
        for position, (index, row) in enumerate(zip(indices, rows, strict=True)):
            if requests[index].temperature:
                groups[row, requests[index].temperature].append(position)
        positions = [position for group in groups.values() for position in group]
        if len(positions) < len(indices):
            tokens = logits.argmax(-1)[rows]
        else:
            tokens = logits.new_empty(len(indices), dtype=torch.long)
        if groups:
            draws = [[rngs[indices[position]].random() for position in group] for group in groups.values()]
            group_rows, temperatures = zip(*groups, strict=True)
            tokens[positions] = _draw_tokens(logits[list(group_rows)], temperatures, draws)
        return tokens

    return sample


def _draw_tokens(logits: Tensor, temperatures: Sequence[float], draws: list[list[float]]) -> Tensor:
    """Samples token ids from softmax(logits / temperature), using the uniform random numbers in `draws`.

    Each row of `logits` [rows, vocabulary] has one temperature and a list of numbers in [0, 1). Each number selects a
    token from the row's cumulative distribution, and the tokens are returned in one flat tensor.
    """
    divisors = torch.tensor(temperatures, device=logits.device)[:, None].clamp(min=1e-4)
    cumulative = (logits.float() / divisors).softmax(-1).cumsum(-1)
    most = max(map(len, draws))
    padded = torch.tensor([row + [-1.0] * (most - len(row)) for row in draws], device=logits.device)  # [rows, most]
    return torch.searchsorted(cumulative, padded * cumulative[:, -1:])[padded >= 0]


def _generate_padded(
    model: torch.nn.Module, prompts: Sequence[TokenIds], sample: decoding.Sampler, stop_id: int, max_new_tokens: int
) -> list[list[int]]:
    """Generates each prompt's reply with transformers' `generate`, for a model that cannot use the prefix tree.

    A logits processor leaves only the token that `sample` chose, so the replies are those that the tree would give.
    """

    def force_sampled_token(_ids: Tensor, logits: Tensor) -> Tensor:
        indices = list(range(len(prompts)))
        tokens = sample(logits, indices, indices)
        return torch.full_like(logits, -torch.inf).scatter(1, tokens[:, None], 0.0)

    device = next(model.parameters()).device
    sequences = [torch.tensor(prompt, dtype=torch.long) for prompt in prompts]
    ids = pad_sequence(sequences, batch_first=True, padding_value=-1, padding_side="left").to(device)
    # A model's own generation settings, such as Qwen's repetition penalty, would change what is measured.
    settings = GenerationConfig(
        max_new_tokens=max_new_tokens,
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=stop_id,
        pad_token_id=stop_id,
    )
    generated = model.generate(  # type: ignore[operator]
        input_ids=ids.clamp(min=0),
        attention_mask=(ids >= 0).long(),
        generation_config=settings,
        logits_processor=[force_sampled_token],
    )
    outputs = generated[:, ids.size(1) :].tolist()
    return [output[: output.index(stop_id) + 1] if stop_id in output else output for output in outputs]
