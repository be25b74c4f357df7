"""Generation reads each distinct prefix once, and gives the replies that it would give without sharing anything."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from fctrain import Agent
from fctrain.chat.conversation import Assistant, User
from fctrain.chat.model import Request
from fctrain.demo.conversations import demo_conversations
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.tree import batch_cache, decoding, prefix_cache
from fctrain.tree.prefix_cache import PrefixCache

PROMPTS = [conversation.before(1) for conversation in demo_conversations(4, "test", 0)]


@pytest.fixture
def model(open_tiny):
    base = open_tiny()
    return LocalModel(base, load_for_generation(base, None), 8, 100_000)


def count_tokens_read(model):
    """Returns a list that gets the number of tokens in each forward pass."""
    read = []
    model.module.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    return read


def alone(model, requests):
    """Answers each request in a batch of its own, with an empty cache."""
    return [replace(model).reply([request])[0] for request in requests]


@pytest.mark.parametrize("budget", [1, 90, 250, 10_000])
def test_every_logit_is_that_of_the_plain_model_as_conversations_grow_fork_and_are_cut(
    model, open_tiny, budget, monkeypatch
):
    monkeypatch.setattr(batch_cache, "CACHE_GROWTH", 2)
    monkeypatch.setattr(batch_cache, "QUERIES_PER_TILE", {"cpu": 5})
    monkeypatch.setattr(prefix_cache, "IDLE_TOKENS", 20)
    plain, cache, rng, stop_id = open_tiny(tree=False).load(), PrefixCache(budget), np.random.default_rng(budget), 3

    def generate_and_check(prompts):
        seen = [[] for _ in prompts]

        def sample(logits, indices, rows):
            shared = min(decoding.shared_length(prompts[0], prompt) for prompt in prompts)
            batch_tokens = shared + len(prompts) * (max(map(len, prompts)) - shared + 5)
            assert cache.capacity <= max(0, budget - batch_tokens)
            for index, row in zip(indices, rows, strict=True):
                seen[index].append(logits[row])
            return torch.tensor(rng.choice([stop_id, 4, 5], len(indices), p=[0.2, 0.6, 0.2]))

        outputs = decoding.generate(model.module, prompts, sample, stop_id, 5, cache)
        assert cache.capacity <= budget
        sequences = [np.append(*parts).astype(np.int32) for parts in zip(prompts, outputs, strict=True)]
        for ids, logits in zip(sequences, seen, strict=True):
            with torch.no_grad():
                expected = plain(torch.tensor(ids[None, :-1]).long()).logits[0, -len(logits) :]
            torch.testing.assert_close(torch.stack(logits), expected, atol=1e-4, rtol=1e-4)
        return sequences

    history = [rng.integers(6, 300, 20, dtype=np.int32)]
    for _ in range(6):
        prompts = []
        for _ in range(4):
            earlier = history[-rng.integers(1, min(len(history), 10) + 1)]
            kept = earlier if rng.random() < 0.6 else earlier[: rng.integers(1, len(earlier))]
            added = rng.integers(6, 300, rng.choice([0, 2, 9]), dtype=np.int32)
            prompts += [np.append(kept, added)] * rng.integers(1, 4)
        cache.expect(prompts)
        for batch in decoding.batches(prompts, 5, budget, shared=True):
            history += generate_and_check([prompts[index] for index in batch])


def test_equal_samples_are_one_row(model):
    read = count_tokens_read(model)
    replace(model, max_new_tokens=3).reply([Request(PROMPTS[0], 1e-4, f"{n}") for n in range(5)])
    assert read == [len(model.base.encoder.encode_prompt(PROMPTS[0])), 1, 1]


def test_samples_that_share_rows_are_those_drawn_alone(model):
    model.module.lm_head.weight.data[model.base.encoder.end_of_turn_id] *= 4  # so that some replies end early
    temperatures = [0.0, 0.0, 1.0, *[0.6] * 6]
    requests = [Request(prompt, value, f"{n}") for prompt in PROMPTS[:3] for n, value in enumerate(temperatures)]
    expected = alone(model, requests)
    read = count_tokens_read(model)
    assert model.reply(requests) == expected
    assert 3 < max(read[1:]) < len(requests)  # Rows fork, but some stay shared.


def test_a_later_turn_of_each_episode_reads_only_its_new_tokens(model):
    model.reply([Request(prompt) for prompt in PROMPTS])
    requests = [Request(prompt.then(Assistant("Yes."), User("Why?"))) for prompt in PROMPTS]
    expected = alone(model, requests)
    read = count_tokens_read(model)
    assert model.reply(requests) == expected
    encode = model.base.encoder.encode_prompt
    assert read[0] <= len(PROMPTS) * (len(encode(requests[0].prompt)) - len(encode(PROMPTS[0])))


def test_another_request_reuses_the_tool_list_and_other_tools_are_read_again(model):
    first = PROMPTS[0]
    same_tools = replace(first, messages=(*first.preamble, User("Something else.")))
    requests = [Request(prompt) for prompt in (first, same_tools, replace(first, tools=first.tools[1:]))]
    expected = alone(model, requests)
    read = count_tokens_read(model)
    prefilled = []
    for request, reply in zip(requests, expected, strict=True):
        read.clear()
        assert model.reply([request]) == [reply]
        prefilled.append(read[0])
    assert prefilled[1] < 30 < prefilled[2]


def test_sequences_that_nothing_continues_do_not_fill_the_budget(model, monkeypatch):
    monkeypatch.setattr(prefix_cache, "IDLE_TOKENS", 100)
    for first_token in range(10, 40):
        prompts = [np.full(50, first_token, dtype=np.int32)]
        model.cache.expect(prompts)
        decoding.generate(model.module, prompts, lambda logits, *_: logits.argmax(-1), -1, 1, model.cache)
    assert model.cache.capacity <= 250


def test_agents_on_two_threads_can_share_a_model(model):
    def converse(chat_model, name):
        agent = Agent(chat_model, DEMO_TOOLBOX, system=f"You are {name}.")
        return [agent.ask(f"{name} asks question {n}.").messages for n in range(3)]

    class Recording:
        def __init__(self):
            self.exchanges = []

        def reply(self, requests):
            replies = model.reply(requests)
            self.exchanges += zip(requests, replies, strict=True)
            return replies

    recording = Recording()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(converse, [recording] * 2, ["Ann", "Bob"]))
    requests, replies = zip(*recording.exchanges, strict=True)
    assert len(replies) == 6 and list(replies) == alone(model, requests)


def test_an_interruption_while_the_cache_is_written_leaves_nothing_wrong(model, monkeypatch):
    requests = [Request(prompt) for prompt in PROMPTS]
    model.reply(requests[:1])
    drain = batch_cache.BatchCache.drain

    def interrupted(*arguments):
        yield next(drain(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch_cache.BatchCache, "drain", interrupted)
        model.reply(requests)
    assert model.reply(requests) == alone(model, requests)
