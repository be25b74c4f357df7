"""What the tests of training share."""

import json

import numpy as np
import torch
from transformers import TrainerCallback

from fctrain.chat.encoder import Encoded
from fctrain.config.compose import load_config
from fctrain.models.local.adapters import load_with_new_adapter
from fctrain.training.distributed import DistributedContext
from fctrain.training.trainers import EncodedPair, TrainingJob
from fctrain.training.trainers.chat_penalty import ChatPenalty
from fctrain.tree.packing import PLAIN, TREE


def smoke(*overrides, run_dir="unused"):
    return load_config(["recipe=smoke", f"run_dir={run_dir}", *overrides])


UNCLIPPED = smoke("sft.max_grad_norm=0", "dpo.max_grad_norm=0")


def adapted(base, seed=0, **changes):
    """With B matrices that are not zero, or the A matrices would get no gradient to compare."""
    model = load_with_new_adapter(base, smoke().adapter.model_copy(update=changes), seed)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.copy_(torch.empty(parameter.shape).normal_(std=0.05))
    return model


def job_for(base, folder, steps, **runtime):
    settings = smoke().runtime.model_copy(update=runtime)
    return TrainingJob(
        "test",
        folder,
        steps,
        base.tokenizer,
        TREE if base.tree else PLAIN,
        DistributedContext(base.device),
        settings,
        seed=0,
    )


def random_rows(seed, count):
    """Each row grows out of an earlier one, and some repeat it. The masks are unrelated to where they fork."""
    rng = np.random.default_rng(seed)
    rows = [rng.integers(3, 300, 30)]
    while len(rows) < count:
        parent = rows[rng.integers(len(rows))]
        grown = np.concatenate([parent[: rng.integers(len(parent) + 1)], rng.integers(3, 300, rng.integers(3, 25))])
        rows.append(parent if rng.random() < 0.2 else grown)
    masks = [np.r_[False, True, rng.random(len(ids) - 2) < 0.5] for ids in rows]
    return [Encoded(ids.astype(np.int32), mask) for ids, mask in zip(rows, masks, strict=True)]


CHAT_PENALTY = ChatPenalty(random_rows(5, 4), weight=30.0)


def stock_penalty(plain_base):
    """The KL divergence of `CHAT_PENALTY` and its weighted gradient, from PEFT's own forward pass."""
    model, terms = adapted(plain_base), []
    for row in CHAT_PENALTY.rows:
        ids = torch.tensor(row.ids, dtype=torch.long)[None]
        with torch.no_grad(), model.disable_adapter():
            of_base = model(ids).logits[0, :-1].softmax(-1)
        of_model = model(ids).logits[0, :-1].softmax(-1)
        terms.append((of_base * (of_base / of_model).log()).sum(-1)[row.loss_mask[1:]])
    divergence = torch.cat(terms).mean()
    (CHAT_PENALTY.weight * divergence).backward()
    return divergence.item(), torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def first_step(trainer):
    gradients = []

    class Capture(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.extend(p.grad.flatten().clone() for p in model.parameters() if p.requires_grad)

    trainer.add_callback(Capture())
    trainer.train()
    return trainer.state.log_history[0], torch.cat(gradients)


def random_pairs(seed):
    """Token lists (prompt, chosen, rejected). Prompts share prefixes, sides share openings, and one pair repeats."""
    rng = np.random.default_rng(seed)
    triples = []
    for prompt in random_rows(seed, 6):
        opening = rng.integers(3, 6, rng.integers(0, 4)).tolist()
        sides = [opening + rng.integers(3, 300, rng.integers(1, 9)).tolist() for _ in range(2)]
        triples.append((prompt.ids.tolist(), *sides))
    return triples + triples[:1]


def encoded_pairs(triples, rated=False):
    def side(prompt, completion):
        return Encoded(
            np.array(prompt + completion, dtype=np.int32), np.arange(len(prompt + completion)) >= len(prompt)
        )

    return [EncodedPair(side(prompt, chosen), side(prompt, rejected), rated) for prompt, chosen, rejected in triples]


def move_from_reference(model):
    generator = torch.Generator().manual_seed(1)
    for name, parameter in model.named_parameters():
        if ".default." in name:
            parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator).to(parameter.device)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def adapter_bytes(run_dir):
    return [(run_dir / "final" / name).read_bytes() for name in ("adapter_model.safetensors", "adapter_config.json")]
