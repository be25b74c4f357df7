"""Merging and GGUF, for each architecture, against the adapter's own logits."""

from dataclasses import replace

import pytest
import torch
from gguf import GGUFReader, TokenType
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from fctrain.errors import FctrainError
from fctrain.exporting import gguf, weights
from fctrain.exporting.options import ExportFormat, Precision
from fctrain.exporting.rounding import round_stochastically
from fctrain.exporting.serving import serving_instructions
from fctrain.models.local.adapters import load_with_adapter
from tests.exporting.random_models import random_model
from tests.samples import PARALLEL, checked
from tests.trainers import read


@pytest.fixture
def make(open_tiny, tiny_folder, tmp_path):
    return lambda *kind, **settings: random_model(open_tiny, tiny_folder, tmp_path, *kind, **settings)


@torch.no_grad()
def logits(model, base):
    return model.eval()(input_ids=torch.tensor(base.encoder.encode(checked(PARALLEL)).ids[None, -200:]).long()).logits


def error(model, base, adapter):
    return (logits(model, base) - logits(load_with_adapter(base, adapter), base)).abs().max()


@pytest.mark.parametrize("kind", ["qwen2", "llama"])  # untied and tied
def test_added_tokens_and_their_trained_rows_are_merged(make, tmp_path, kind):
    base, adapter = make(kind, dialect="chatml")
    weights.write_merged(weights.merge_adapter(base, adapter, Precision.FLOAT32), base, tmp_path / "out")
    assert error(AutoModelForCausalLM.from_pretrained(tmp_path / "out"), base, adapter) < 1e-4
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer.encode("<|tool_call|><|tool_end|>") == [len(tokenizer) - 2, len(tokenizer) - 1]
    assert read(tmp_path / "out/generation_config.json")["eos_token_id"] == [base.encoder.end_of_turn_id]
    as_adapter = serving_instructions(ExportFormat.ADAPTER, base, adapter, name="m", revision=None, context_length=99)
    assert not as_adapter.commands and "vLLM refuses" in as_adapter.caveats[0]


def test_vllms_limits_on_the_vocabulary_and_the_rank_are_named(make):
    base, adapter = make("llama", dialect="llama3")

    def serving(to):
        return serving_instructions(to, base, adapter, name="m", revision=None, context_length=99)

    assert serving(ExportFormat.MERGED).commands[0].endswith("llama3_json")
    assert "<|python_tag|>" in serving(ExportFormat.MERGED).caveats[0]
    base.tokenizer.add_tokens(["<|python_tag|>"])
    assert not serving(ExportFormat.MERGED).caveats
    (adapter / "adapter_config.json").write_text('{"r": 1024}')
    assert not serving(ExportFormat.ADAPTER).commands and "rank 512" in serving(ExportFormat.ADAPTER).caveats[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_picks_a_neighbour_and_is_right_on_average(dtype):
    gap = torch.finfo(dtype).eps
    exact = torch.tensor([1 + gap / 4, -1 - 3 * gap / 4, 1.0, 0.0]).repeat(10000, 1)
    rounded = round_stochastically(exact, dtype, torch.Generator().manual_seed(0)).double()
    assert [column.unique().tolist() for column in rounded.T] == [[1, 1 + gap], [-1 - gap, -1], [1], [0]]
    assert rounded.mean(0).tolist() == pytest.approx(exact[0].tolist(), abs=gap / 50)


@pytest.mark.parametrize("loaded_in", [torch.float32, torch.bfloat16])
def test_an_update_far_below_the_gap_between_bfloat16_values_survives_the_merge(make, loaded_in):
    base, adapter = make("qwen2")
    base.load().to(torch.bfloat16).save_pretrained(base.folder)
    factors = load_file(adapter / "adapter_model.safetensors")
    save_file({name: factor * 0.03 for name, factor in factors.items()}, adapter / "adapter_model.safetensors")

    def flattened(model):
        return torch.cat([weight.detach().flatten().float() for weight in model.parameters()])

    before = flattened(base.load())
    exact = flattened(weights.merge_adapter(base, adapter, Precision.FLOAT32))

    def share_kept(merged):
        return (merged - before).dot(exact - before) / (exact - before).square().sum()

    first, second = (weights.merge_adapter(replace(base, dtype=loaded_in), adapter, Precision.BFLOAT16) for _ in "12")
    assert share_kept(exact.bfloat16()) < 0.3 and share_kept(flattened(first)) == pytest.approx(1, abs=0.1)
    assert first.dtype == torch.bfloat16 and flattened(first).equal(flattened(second))


def test_qlora_is_merged_into_the_dequantized_base(make, tmp_path):
    base, adapter = make("qwen2", quantization="nf4")
    weights.write_merged(weights.merge_adapter(base, adapter, Precision.FLOAT32), base, tmp_path / "out")
    assert error(AutoModelForCausalLM.from_pretrained(tmp_path / "out"), base, adapter) < 1e-4
    assert error(weights.merge_adapter(replace(base, quantized=False), adapter, Precision.FLOAT32), base, adapter) > 0.1


@pytest.mark.parametrize(
    ("kind", "precision", "tolerance"), [("qwen2", "float32", 1e-4), ("llama", "float16", 0.02), ("qwen3", "q8_0", 0.2)]
)
def test_a_gguf_file_reads_back_as_the_adapter(make, tmp_path, kind, precision, tolerance):
    base, adapter = make(kind, dialect="chatml")
    model, path = weights.merge_adapter(base, adapter, Precision(precision)), tmp_path / "model.gguf"
    gguf.write_gguf(model, base, Precision(precision), "m", path)
    # With no config, the file's own dimensions are used. transformers cannot read the other two's.
    config = None if kind == "qwen2" else model.config
    assert error(gguf.load_gguf(path, config, base), base, adapter) < tolerance

    fields = {key.removeprefix("tokenizer."): field.contents() for key, field in GGUFReader(path).fields.items()}
    kinds = dict(zip(fields["ggml.tokens"], fields["ggml.token_type"], strict=True))
    assert (kinds["<|im_end|>"], kinds["<|tool_call|>"]) == (TokenType.CONTROL, TokenType.USER_DEFINED)
    assert fields["ggml.tokens"][fields["ggml.eos_token_id"]] == "<|im_end|>"
    assert (fields["chat_template"], fields["ggml.pre"]) == (base.encoder.dialect.template, "qwen2")


@pytest.mark.parametrize(
    ("kind", "changes", "said"),
    [
        ("mistral", {"head_dim": 16}, "the mistral architecture"),
        ("qwen2", {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}, "linear rotary"),
    ],
)
def test_what_would_be_written_wrongly_is_refused(make, kind, changes, said):
    with pytest.raises(FctrainError, match=f"{said}.*convert_hf_to_gguf"):
        gguf.require_convertible(make(kind, changes)[0])
