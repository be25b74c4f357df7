"""What the tests of training share."""

import json

import numpy as np
import torch

from fctrain.chat.encoder import Encoded
from fctrain.cli.settings import load_config
from fctrain.train.processes import Processes
from fctrain.train.trainers import Job
from fctrain.tree.packing import PLAIN, TREE

ALONE = Processes(torch.device("cpu"))


def smoke(*overrides, run_dir="unused"):
    return load_config(["recipe=smoke", f"run_dir={run_dir}", *overrides])


def adapted(base, seed=0, dropout=0.0):
    """With B matrices that are not zero, or the A matrices would get no gradient to compare."""
    model = base.with_new_adapter(smoke().adapter.model_copy(update={"dropout": dropout}), seed)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    return model


def job_for(base, folder, steps, **runtime):
    settings = smoke().runtime.model_copy(update=runtime)
    return Job("test", folder, steps, base.tokenizer, TREE if base.tree else PLAIN, ALONE, settings, seed=0)


def random_rows(seed, count):
    """Each row grows out of an earlier one, and some repeat it. The masks are unrelated to where they fork."""
    chance = np.random.default_rng(seed)
    rows = [chance.integers(3, 300, 30)]
    while len(rows) < count:
        parent = rows[chance.integers(len(rows))]
        grown = np.concatenate(
            [parent[: chance.integers(len(parent) + 1)], chance.integers(3, 300, chance.integers(3, 25))]
        )
        rows.append(parent if chance.random() < 0.2 else grown)
    masks = [np.r_[False, True, chance.random(len(ids) - 2) < 0.5] for ids in rows]
    return [Encoded(ids.astype(np.int32), mask) for ids, mask in zip(rows, masks, strict=True)]


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def adapter_bytes(run_dir):
    return [(run_dir / "final" / name).read_bytes() for name in ("adapter_model.safetensors", "adapter_config.json")]
