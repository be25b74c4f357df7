"""The embeddings of special tokens that are added, or were never trained, are trained, saved and reloaded."""

import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from fctrain.chat.dialects import DIALECTS
from fctrain.training.trainers import SftTrainer
from tests.samples import ONE_CALL, PARALLEL, checked, write_rows
from tests.trainers import adapted, job_for, read
from tests.training.test_parity import UNCLIPPED, assert_same_step, first_step, stock_sft

SPECIAL_TOKENS = ["<|im_end|>", "<tool_call>", "</tool_call>"]
OVERFIT = ["adapter.rank=16", "sft.epochs=80", "sft.rows_per_step=1", "dpo.rounds=0", "runtime.save_steps=99"]


@pytest.fixture
def train(fctrain, tmp_path):
    def run(*overrides, rows=(ONE_CALL,)):
        data = write_rows(tmp_path / "rows.jsonl", rows)
        return fctrain("train", "recipe=smoke", f"run_dir={tmp_path / 'run'}", f"data.train={data}", *overrides)

    return run


def changed_model(tiny_folder, folder, change=None, **config):
    shutil.copytree(tiny_folder, folder)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder, **config))
    if change:
        change(model, AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(SPECIAL_TOKENS))
    model.save_pretrained(folder)
    return folder


def zero(model, ids):
    model.lm_head.weight.data[ids] = model.model.embed_tokens.weight.data[ids] = 0


def make_alike(model, ids):
    model.lm_head.weight.data[ids] = model.lm_head.weight.data[ids[0]].clone()


def assert_emits_its_call_and_stops(final, dialect):
    """With stock libraries alone."""
    model, tokenizer = AutoPeftModelForCausalLM.from_pretrained(final), AutoTokenizer.from_pretrained(final)
    prompt = tokenizer.apply_chat_template(
        ONE_CALL["messages"][:1], ONE_CALL["tools"], add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(**prompt, max_new_tokens=80, eos_token_id=tokenizer.eos_token_id)[0]
    expected = dialect.render_turn(checked(ONE_CALL).messages[1]) + dialect.end_of_turn
    assert tokenizer.decode(output[prompt["input_ids"].size(1) :]) == expected
    assert all(len(tokenizer.encode(token)) == 1 for token in dialect.tokens)


@pytest.mark.parametrize(("dialect", "tied"), [("chatml", False), ("chatml", True), ("llama3", False)])
def test_a_model_overfitted_in_a_dialect_emits_its_call_and_stops(train, tiny_folder, tmp_path, dialect, tied):
    model = changed_model(tiny_folder, tmp_path / "model", tie_word_embeddings=tied)
    assert train(f"model.name={model}", f"model.dialect={dialect}", *OVERFIT)[0] == 0
    assert_emits_its_call_and_stops(tmp_path / "run/final", DIALECTS[dialect])


@pytest.mark.parametrize("change", [zero, make_alike])
def test_untrained_special_tokens_are_named_and_refused(train, tiny_folder, tmp_path, change):
    code, _, err = train(f"model.name={changed_model(tiny_folder, tmp_path / 'model', change)}")
    assert code == 2 and f"never trained on {', '.join(SPECIAL_TOKENS)}" in err and "adapter.train_markers=true" in err


def test_untrained_special_tokens_can_be_trained(train, tiny_folder, tmp_path):
    model = changed_model(tiny_folder, tmp_path / "model", zero)
    attention = "adapter.target_modules=[q_proj,k_proj,v_proj,o_proj]"
    assert train(f"model.name={model}", "adapter.train_markers=true", attention, *OVERFIT)[0] == 0
    assert_emits_its_call_and_stops(tmp_path / "run/final", DIALECTS["qwen"])


@pytest.mark.parametrize("tied", [False, True])
def test_the_gradients_of_trainable_embeddings_equal_those_of_stock_trl(open_tiny, tiny_folder, tmp_path, tied):
    model = changed_model(tiny_folder, tmp_path / "model", tie_word_embeddings=tied)
    base, plain = (open_tiny(tree, model, dialect="chatml") for tree in (True, False))
    rows = [base.encoder.encode(checked(value)) for value in (ONE_CALL, PARALLEL)]
    trainer = SftTrainer(adapted(base), rows, job_for(base, tmp_path, [[0, 1]]), UNCLIPPED.sft)
    trained = [name for name, parameter in trainer.model.named_parameters() if parameter.requires_grad]
    assert sum("trainable_tokens_delta" in name for name in trained) == 2 - tied
    assert_same_step(first_step(trainer), stock_sft(plain, rows, tmp_path), ["entropy"])


@pytest.mark.parametrize("overrides", [["model.dialect=chatml", "model.dtype=bfloat16"], ["model.dialect=llama3"]])
def test_every_stage_goes_through_with_added_tokens_and_augmentation(fctrain, tmp_path, overrides):
    augment = ["augment=generalist", "augment.distractor_tools=fctrain.tools.demo_desk", "augment.parallel=0"]
    small = ["data.train=[{path:demo,rows:40}]", "dpo.rounds=1", "eval.max_new_tokens=4", "dpo.mining.min_pairs=8"]
    code, _, err = fctrain("train", "recipe=smoke", f"run_dir={tmp_path}", *augment, *small, *overrides)
    assert code == 0, err
    assert read(tmp_path / "metrics.json")["stages"][-1]["first_sigmoid_loss"] == pytest.approx(0.693, abs=0.02)
