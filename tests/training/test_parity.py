"""Our trainers against stock TRL, on one optimizer step. The losses, metrics and gradients must agree."""

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate.utils.other import get_free_port
from datasets import Dataset
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from fctrain.chat.encoder import Encoded
from fctrain.training.trainers import DpoTrainer, SftTrainer
from fctrain.tree import kernels
from fctrain.tree.passes import TokenScores
from tests.architectures import TEXT_MODELS, save_architecture
from tests.trainers import (
    UNCLIPPED,
    adapted,
    encoded_pairs,
    first_step,
    job_for,
    move_from_reference,
    random_pairs,
    random_rows,
    stock_penalty,
)
from tests.training import two_processes

STOCK = {
    "max_steps": 1,
    "max_grad_norm": 0,
    "bf16": False,
    "use_cpu": True,
    "logging_steps": 1,
    "max_length": None,
    "router_aux_loss_coef": 0.0,
    "save_strategy": "no",
    "report_to": [],
    "disable_tqdm": True,
}
# Whether the prefix tree is used, the token budget, and activation checkpointing. The first row has 30 tokens.
LAYOUTS = [
    (True, 8, False),
    (True, 32, True),
    (True, 10_000, False),
    (True, 10_000, True),
    (False, 120, False),
    (False, 10_000, True),
]


def assert_same_step(ours, stock, metrics):
    assert stock[1].norm() > 0.01
    assert (ours[1] - stock[1]).norm() / stock[1].norm() < 1e-5
    assert ours[0]["loss"] == pytest.approx(stock[0]["loss"], rel=1e-5)
    for name in metrics:
        assert ours[0][name] == pytest.approx(stock[0][name], rel=1e-4, abs=1e-5), name


def stock_sft(base, rows, folder, **adapter):
    columns = {
        "input_ids": [r.ids.tolist() for r in rows],
        "labels": [np.where(r.loss_mask, r.ids, -100).tolist() for r in rows],
    }
    args = SFTConfig(str(folder), per_device_train_batch_size=len(rows), **STOCK)
    return first_step(
        SFTTrainer(
            adapted(base, **adapter), args, train_dataset=Dataset.from_dict(columns), processing_class=base.tokenizer
        )
    )


@pytest.mark.parametrize("seed", range(3))
def test_sft_equals_stock_trl(open_tiny, tmp_path, seed):
    rows = random_rows(seed, 12)
    rows += rows[:2]
    stock = stock_sft(open_tiny(tree=False), rows, tmp_path)
    for tree, budget, checkpointing in LAYOUTS:
        base = open_tiny(tree)
        job = job_for(
            base, tmp_path, [list(range(len(rows)))], tokens_per_pass=budget, activation_checkpointing=checkpointing
        )
        trainer = SftTrainer(adapted(base), rows, job, UNCLIPPED.sft)
        assert_same_step(first_step(trainer), stock, ["entropy", "mean_token_accuracy", "grad_norm"])
        assert trainer.model.is_gradient_checkpointing == checkpointing


@pytest.mark.parametrize("model_type", TEXT_MODELS)
def test_every_architecture_equals_stock_trl_on_the_tree_or_off_it(open_tiny, tmp_path, caplog, model_type):
    save_architecture(model_type, tmp_path, open_tiny().tokenizer)
    base, rows = open_tiny(folder=tmp_path), random_rows(0, 8)
    assert base.tree == (model_type in ("llama", "mistral", "qwen3", "qwen3_moe"))
    assert (f"does not support the {model_type} architecture" in caplog.text) != base.tree
    job = job_for(base, tmp_path, [list(range(8))], tokens_per_pass=64, activation_checkpointing=True)
    ours = first_step(SftTrainer(adapted(base), rows, job, UNCLIPPED.sft))
    assert_same_step(ours, stock_sft(open_tiny(False, tmp_path), rows, tmp_path), [])


@pytest.mark.parametrize("targets", ["all-linear", ("q_proj", "v_proj", "up_proj")])
def test_large_products_and_partly_adapted_layers_equal_stock_trl(open_tiny, tmp_path, monkeypatch, targets):
    """The tiny model's products are too small for oneDNN, unless it is told to take them all."""
    monkeypatch.setattr(kernels, "MIN_ONEDNN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(kernels, "mkl_is_slow", torch.backends.mkldnn.is_available)
    base, rows = open_tiny(), random_rows(0, 12)
    job = job_for(base, tmp_path, [list(range(12))], activation_checkpointing=True)
    ours = first_step(SftTrainer(adapted(base, target_modules=targets), rows, job, UNCLIPPED.sft))
    assert_same_step(ours, stock_sft(open_tiny(tree=False), rows, tmp_path, target_modules=targets), [])


class TokenizedDpo(DPOTrainer):
    def _prepare_dataset(self, dataset, *_):
        return dataset


def stock_dpo(base, triples, folder, nll_weight=0.2):
    dataset = Dataset.from_list(
        [dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), t, strict=True)) for t in triples]
    )
    args = DPOConfig(
        str(folder),
        per_device_train_batch_size=len(triples),
        loss_type=["sigmoid", "sft"],
        loss_weights=[1.0, nll_weight],
        **STOCK,
    )
    trainer = TokenizedDpo(adapted(base), args=args, train_dataset=dataset, processing_class=base.tokenizer)
    move_from_reference(trainer.model)
    stock = first_step(trainer)
    assert abs(stock[0]["rewards/chosen"]) > 1e-3
    return stock


@pytest.mark.parametrize(("seed", "rated"), [(0, False), (1, False), (2, True)])
def test_dpo_equals_stock_trl(open_tiny, tmp_path, seed, rated):
    triples = random_pairs(seed)
    stock = stock_dpo(open_tiny(tree=False), triples, tmp_path, nll_weight=0.0 if rated else 0.2)
    for tree, budget, checkpointing in LAYOUTS:
        base = open_tiny(tree)
        job = job_for(
            base, tmp_path, [list(range(len(triples)))], tokens_per_pass=budget, activation_checkpointing=checkpointing
        )
        trainer = DpoTrainer(adapted(base), encoded_pairs(triples, rated), job, UNCLIPPED.dpo)
        trainer.reference = trainer.log_probs()
        move_from_reference(trainer.model)
        assert_same_step(first_step(trainer), stock, ["rewards/chosen", "rewards/margins", "logps/rejected"])


def test_dpo_on_a_mixture_of_experts_equals_stock_trl(open_tiny, tmp_path):
    save_architecture("qwen3_moe", tmp_path, open_tiny().tokenizer)
    base, triples = open_tiny(folder=tmp_path), random_pairs(0)
    job = job_for(base, tmp_path, [list(range(len(triples)))], tokens_per_pass=32)
    trainer = DpoTrainer(adapted(base), encoded_pairs(triples), job, UNCLIPPED.dpo)
    trainer.reference = trainer.log_probs()
    move_from_reference(trainer.model)
    assert_same_step(first_step(trainer), stock_dpo(open_tiny(False, tmp_path), triples, tmp_path), ["rewards/margins"])


def test_two_processes_with_small_passes_equal_stock_trl(open_tiny, tiny_folder, tmp_path):
    place = "--master-addr=127.0.0.1", f"--master-port={get_free_port()}"
    launch = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place
    command = *launch, "-m", two_processes.__name__, tiny_folder, tmp_path
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    plain = open_tiny(tree=False)
    sft, dpo = stock_sft(plain, two_processes.ROWS, tmp_path), stock_dpo(plain, two_processes.TRIPLES, tmp_path)
    _, penalty = stock_penalty(plain)
    for sharded in (False, True):
        our_sft, our_dpo, our_penalty = torch.load(tmp_path / f"sharded-{sharded}.pt")
        assert (our_penalty - penalty).norm() / penalty.norm() < 1e-3
        assert_same_step(our_sft, sft, ["entropy", "mean_token_accuracy"])
        assert_same_step(our_dpo, dpo, ["rewards/chosen", "rewards/margins", "logps/rejected"])


def with_fixed_log_probs(job, model, log_prob_of):
    """A packing that gives each trained token of a sequence the log-probability that the test names."""

    def score(_, sequences):
        mask = torch.nn.utils.rnn.pad_sequence([torch.tensor(s.loss_mask[1:]) for s in sequences], batch_first=True)
        linked = 0 * sum(p.sum() for p in model.parameters() if p.requires_grad)
        values = mask * torch.tensor([log_prob_of(s) for s in sequences])[:, None] + linked
        return TokenScores(values, mask * 0.0, mask, mask * 0.0, mask)

    return SimpleNamespace(**vars(job) | {"packing": replace(job.packing, score=score, cuts_batches=False)})


@pytest.mark.parametrize("budget", [1, 10_000])
def test_sft_weighs_tokens_and_not_passes(open_tiny, tmp_path, budget):
    rows = [Encoded(np.arange(n + 1, dtype=np.int32), np.arange(n + 1) > 0) for n in (1, 9)]
    model = adapted(open_tiny())
    job = job_for(open_tiny(), tmp_path, [[0, 1]], tokens_per_pass=budget)
    job = with_fixed_log_probs(job, model, lambda row: -4.0 if len(row) == 2 else -1.0)
    assert first_step(SftTrainer(model, rows, job, UNCLIPPED.sft))[0]["loss"] == pytest.approx((4 + 9) / 10)


def test_the_dpo_loss_equals_the_formula_on_fixed_log_probabilities(open_tiny, tmp_path):
    model = adapted(open_tiny())
    job = with_fixed_log_probs(job_for(open_tiny(), tmp_path, [[0]]), model, lambda row: -30.0 * int(row.ids[-1]))
    trainer = DpoTrainer(model, encoded_pairs([([5], [1], [2])]), job, UNCLIPPED.dpo)
    trainer.reference = [[-10.0, -12.0]]
    logs, _ = first_step(trainer)
    assert [logs[f"rewards/{name}"] for name in ("chosen", "rejected", "margins")] == pytest.approx([-2.0, -4.8, 2.8])
    assert logs["sigmoid_loss"] == pytest.approx(math.log(1 + math.exp(-2.8)), rel=1e-5)
    assert logs["loss"] == pytest.approx(0.0590 + 0.2 * 30, abs=1e-4)
