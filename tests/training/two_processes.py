"""Takes an SFT step, a DPO step and a step with the KL penalty under torchrun, for test_parity.py to compare.

The passes are far smaller than the rows, and the processes have different numbers of both kinds of pass.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from fctrain.config.settings import ModelConfig
from fctrain.models.local.base import open_model
from fctrain.training.distributed import distributed_context
from fctrain.training.trainers import DpoTrainer, SftTrainer
from tests.trainers import (
    CHAT_PENALTY,
    UNCLIPPED,
    adapted,
    encoded_pairs,
    first_step,
    job_for,
    move_from_reference,
    random_pairs,
    random_rows,
)

ROWS, TRIPLES = random_rows(3, 7), random_pairs(3)


def main(model_folder, folder):
    settings = ModelConfig(name=model_folder, revision=None, dtype="float32", dialect="qwen", max_length=2048)
    with distributed_context("cpu") as distributed:

        def job(base, rows, sharded):
            runtime = {"tokens_per_pass": 9, "shard_base": sharded, "activation_checkpointing": sharded}
            return replace(job_for(base, folder, [list(range(len(rows)))], **runtime), distributed=distributed)

        for sharded in (False, True):
            base = open_model(settings, distributed.device, tree=True)
            sft = first_step(SftTrainer(adapted(base), ROWS, job(base, ROWS, sharded), UNCLIPPED.sft))
            trainer = DpoTrainer(adapted(base), encoded_pairs(TRIPLES), job(base, TRIPLES, sharded), UNCLIPPED.dpo)
            trainer.reference = trainer.log_probs()
            move_from_reference(trainer.model)
            dpo = first_step(trainer)
            penalized_job = replace(job(base, ROWS, sharded), chat_penalty=CHAT_PENALTY)
            _, penalized = first_step(SftTrainer(adapted(base), ROWS, penalized_job, UNCLIPPED.sft))
            if distributed.is_main:
                torch.save((sft, dpo, penalized - sft[1]), folder / f"sharded-{sharded}.pt")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
