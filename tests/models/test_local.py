import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config

from fctrain.chat.model import Request
from fctrain.demo.conversations import demo_conversations
from fctrain.errors import FctrainError
from fctrain.models.local import cpu_weights
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.tree import batch_cache
from tests.samples import ONE_CALL, checked

PROMPTS = [
    c.before(index) for c in [*demo_conversations(6, "train", 0), checked(ONE_CALL)] for index, _ in c.trained_turns()
]


def replies(base, requests, budget=100_000):
    module = load_for_generation(base, None)
    if requests[0].temperature:  # so that replies end, at different lengths
        module.lm_head.weight.data[base.encoder.end_of_turn_id] *= 4
    module.generation_config.repetition_penalty = 1.5
    return LocalModel(base, module, 24, budget).reply(requests)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_shared_prefix_generation_equals_transformers_at_any_batch_size(open_tiny, temperature, monkeypatch):
    monkeypatch.setattr(batch_cache, "CACHE_GROWTH", 5)
    requests = [Request(prompt, temperature, f"{n}") for n, prompt in enumerate(PROMPTS * 2)]
    expected = replies(open_tiny(tree=False), requests)
    assert len({reply.text for reply in expected}) > 3
    assert not temperature or {reply.cut_off for reply in expected} == {True, False}
    for budget in (1, 1500, 100_000):
        assert replies(open_tiny(), requests, budget) == expected
    assert replies(open_tiny(), requests[::-1]) == expected[::-1]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This build of torch has no oneDNN.")
@pytest.mark.parametrize("bias", [False, True])
def test_a_packed_layer_gives_the_output_of_the_plain_one(monkeypatch, bias):
    monkeypatch.setattr(cpu_weights, "_packing_pays", lambda _: True)
    head = torch.nn.Linear(48, 1001, bias=bias).requires_grad_(False)
    batches = [torch.randn(shape) for shape in ((1, 1, 48), (5, 1, 48), (1, 70, 48), (1, 200, 48))]
    expected = [head(hidden) for hidden in batches]
    cpu_weights.lay_out_for_decoding(head, head)
    torch.testing.assert_close([head(hidden) for hidden in batches], expected)


def test_samples_follow_the_models_distribution(open_tiny):
    base = open_tiny(tree=False)
    module, prompt = load_for_generation(base, None), PROMPTS[-1]
    with torch.no_grad():
        logits = module(torch.tensor(base.encoder.encode_prompt(prompt))[None].long()).logits[0, -1]
    likeliest = (logits / 0.2).softmax(-1).max(-1)
    tree = open_tiny()
    drawn = LocalModel(tree, load_for_generation(tree, None), 1, 10**6).reply(
        [Request(prompt, 0.2, f"{n}") for n in range(1000)]
    )
    share = sum(reply.text == base.encoder.decode([int(likeliest.indices)]) for reply in drawn) / 1000
    assert 0.1 < likeliest.values < 0.9
    assert share == pytest.approx(float(likeliest.values), abs=0.05)


def test_another_architecture_gets_the_plain_path_and_the_dialects_template(open_tiny, tmp_path, caplog):
    AutoModelForCausalLM.from_config(
        GPT2Config(vocab_size=800, n_positions=2048, n_embd=16, n_layer=1, n_head=2)
    ).save_pretrained(tmp_path)
    tokenizer = open_tiny().tokenizer
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    base = open_tiny(folder=tmp_path)
    assert not base.tree and "uses packing=none" in caplog.text
    assert base.tokenizer.chat_template == base.encoder.dialect.template and "gets that template" in caplog.text
    assert len(replies(base, [Request(PROMPTS[0])])) == 1
    with pytest.raises(FctrainError, match="at most 2048 tokens"):
        open_tiny(folder=tmp_path, max_length=4096)
