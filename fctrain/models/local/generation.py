"""A model in this process, as a `ChatModel`."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from fctrain.chat.encoder import Encoder, TokenIds
from fctrain.chat.model import Reply, Request, Usage, reply_of
from fctrain.chat.truncation import fit_prompt
from fctrain.errors import RequestError
from fctrain.models.local.adapters import load_with_adapter
from fctrain.models.local.base import BaseLM
from fctrain.tree import decoding


@dataclass(frozen=True)
class LocalModel:
    base: BaseLM
    module: torch.nn.Module
    max_new_tokens: int
    cache_tokens: int
    on_replies: Callable[[int], None] = lambda count: None
    folder: Path | None = None  # that it was loaded from

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        encoder, stop_id = self.base.encoder, self.base.encoder.end_of_turn_id
        encoded = {prompt: fit_prompt(prompt, encoder, self.base.window) for prompt in {r.prompt for r in requests}}
        prompts = [ids for request in requests if (ids := encoded[request.prompt]) is not None]
        if len(prompts) < len(requests):
            raise RequestError(f"The tools and the last exchange exceed the window of {self.base.window} tokens.")

        generate = decoding.generate if self.base.tree else _generate_padded
        replies = {}
        for batch in decoding.batches(prompts, self.max_new_tokens, self.cache_tokens, shared=self.base.tree):
            pick = _stopping(_sampler([requests[index] for index in batch]), encoder)
            outputs = generate(self.module, [prompts[index] for index in batch], pick, stop_id, self.max_new_tokens)
            for index, output in zip(batch, outputs, strict=True):
                cut_off = output[-1] != stop_id
                reply = reply_of(encoder.decode(output if cut_off else output[:-1]), cut_off, encoder.dialect)
                replies[index] = replace(reply, usage=Usage(None, len(prompts[index]) + len(output), len(output)))
            self.on_replies(len(batch))
        return [replies[index] for index in range(len(requests))]


def load_for_generation(base: BaseLM, adapter: Path | None) -> torch.nn.Module:
    """Loads the base model, with an adapter if one is given, in the form that generates fastest."""
    model = load_with_adapter(base, adapter) if adapter else base.load()
    # Merging the adapter is faster, but in 16 or 4 bits it would round away a DPO round's small update.
    if adapter and base.dtype == torch.float32 and not base.quantized:
        model = model.merge_and_unload()
    if base.device.type == "cpu":
        _store_weights_by_column(model)
    return model.eval()


def _store_weights_by_column(model: torch.nn.Module) -> None:
    """Stores linear weights in column-major order, in which a CPU multiplies a small batch about twice as fast."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.weight = torch.nn.Parameter(layer.weight.detach().T.contiguous().T, requires_grad=False)


def _stopping(pick: decoding.Sampler, encoder: Encoder) -> decoding.Sampler:
    """Makes any other token that ends a turn the end-of-turn token."""
    end_of_turn, *others = encoder.stop_ids

    def stopping(logits: Tensor, rows: list[int]) -> Tensor:
        tokens = pick(logits, rows)
        return tokens.masked_fill(torch.isin(tokens, tokens.new_tensor(others)), end_of_turn)

    return stopping if others else pick


def _sampler(requests: Sequence[Request]) -> decoding.Sampler:
    """Each request draws from a stream of its own, so its sample does not depend on its batch."""
    streams = [random.Random(request.seed) for request in requests]

    def pick(logits: Tensor, rows: list[int]) -> Tensor:
        greedy = logits.argmax(-1)
        if not any(requests[row].temperature for row in rows):
            return greedy
        temperatures = torch.tensor([requests[row].temperature for row in rows], device=logits.device)[:, None]
        draws = torch.tensor([streams[row].random() for row in rows], device=logits.device)[:, None]
        cumulative = (logits.float() / temperatures.clamp(min=1e-4)).softmax(-1).cumsum(-1)
        sampled = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        return torch.where(temperatures[:, 0] > 0, sampled[:, 0], greedy)

    return pick


def _generate_padded(
    model: torch.nn.Module, prompts: Sequence[TokenIds], pick: decoding.Sampler, stop_id: int, max_new_tokens: int
) -> list[list[int]]:
    """transformers' own `generate`, with our choice of token forced on it."""

    def force(_ids: Tensor, logits: Tensor) -> Tensor:
        return torch.full_like(logits, -torch.inf).scatter(1, pick(logits, list(range(len(prompts))))[:, None], 0.0)

    rows = [torch.tensor(prompt, dtype=torch.long) for prompt in prompts]
    ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left").to(
        next(model.parameters()).device
    )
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
        logits_processor=[force],
    )
    outputs = generated[:, ids.size(1) :].tolist()
    return [output[: output.index(stop_id) + 1] if stop_id in output else output for output in outputs]
