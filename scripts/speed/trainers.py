"""fctrain's trainers and stock TRL's, set up to take the same optimizer steps on the same tokens and labels."""

import tempfile
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import AttentionInterface
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from fctrain.config.compose import load_config
from fctrain.training.distributed import DistributedContext
from fctrain.training.trainers import DpoTrainer, EncodedPair, SftTrainer, TrainingJob
from fctrain.tree.layers import use_tree
from fctrain.tree.packing import TREE, SequenceGroup
from speed.meter import Measured, measure, now
from speed.subject import Subject, nudge
from speed.workloads import Step

LEARNING_RATE = 5e-6
MOST_TOKENS = {"cpu": 4096, "cuda": 14000}  # in a micro-batch that is worth trying
# cuDNN's attention, TRL's default on an H100, plans anew for each shape. So it goes with lengths that recur.
PADDED, PADDING_FREE, CUDNN = "padded", "padding-free", "padded to 128 for cuDNN"


@dataclass(frozen=True)
class Passes:
    """fctrain's settings that bear on speed."""

    tokens_per_pass: int
    activation_checkpointing: bool = False


def run_ours(subject: Subject, steps: list[Step], passes: Passes) -> Measured:
    model, rows = subject.fresh(), [row for step in steps for row in step]
    use_tree(model.get_base_model())
    shared = f"learning_rate={LEARNING_RATE}", "scheduler=constant_with_warmup", "warmup=0"
    config = load_config(
        [
            "run_dir=unused",
            *(f"{stage}.{setting}" for stage in ("sft", "dpo") for setting in shared),
            "dpo.nll_weight=0",  # TRL averages this term by micro-batch, which would tie it to one size
            *(f"runtime.{name}={value}" for name, value in asdict(passes).items()),
        ]
    )
    indices = [list(range(*bounds)) for bounds in pairwise(accumulate(map(len, steps), initial=0))]
    with tempfile.TemporaryDirectory() as folder:
        job = TrainingJob(
            "benchmark",
            Path(folder),
            indices,
            subject.tokenizer,
            TREE,
            DistributedContext(model.device),
            config.runtime,
            0,
        )
        if len(rows[0]) == 1:
            return measure(SftTrainer(model, [row[0] for row in rows], job, config.sft))
        trainer = DpoTrainer(model, [EncodedPair(row[0], row[1]) for row in rows], job, config.dpo)
        start = now(model.device)
        trainer.reference = trainer.log_probs()
        seconds = now(model.device) - start
        nudge(model, seed=1)  # or the first loss would be ln 2, whatever was computed
        return measure(trainer, seconds)


@dataclass(frozen=True)
class Stock:
    """TRL's settings that bear on speed. Activation checkpointing is off, and a step's rows are sorted by length."""

    micro_batch: int
    layout: str = PADDED
    liger: bool = False

    def __str__(self) -> str:
        return f"micro-batch {self.micro_batch}, {self.layout}" + ", Liger" * self.liger

    def batches(self, step: Step) -> list[list[SequenceGroup]]:
        rows = sorted(step, key=lambda row: -max(map(len, row)))
        return [rows[start : start + self.micro_batch] for start in range(0, len(rows), self.micro_batch)]

    def lengths(self, batch: list[SequenceGroup]) -> list[int]:
        """Of a micro-batch's sequences, with their padding."""
        lengths = [len(sequence) for row in batch for sequence in row]
        multiple = 128 if self.layout == CUDNN else 1
        return lengths if self.layout == PADDING_FREE else [-(-max(lengths) // multiple) * multiple] * len(lengths)


def micro_batches(step: Step, device: torch.device) -> list[int]:
    """Those worth trying, the likeliest first."""
    tokens = sum(len(sequence) for row in step for sequence in row) / len(step)
    sizes = [size for size in (1, 2, 4, 8, 16) if len(step) % size == 0 and size * tokens <= MOST_TOKENS[device.type]]
    return (sizes if device.type == "cpu" else sizes[::-1])[:3] or [1]


def layouts(step: Step, device: torch.device) -> list[str]:
    if device.type == "cpu":
        return [PADDED]
    return [PADDING_FREE, CUDNN, PADDED] if len(step[0]) == 1 else [CUDNN, PADDED]  # TRL's DPO always pads


def run_stock(subject: Subject, steps: list[Step], stock: Stock) -> Measured:
    model = subject.fresh()
    rows = [row for step in steps for batch in stock.batches(step) for row in batch]
    torch.backends.cuda.enable_cudnn_sdp(stock.layout == CUDNN)
    if stock.layout == PADDING_FREE:
        model.set_attn_implementation("torch_varlen")
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "output_dir": folder,
            "max_steps": len(steps),
            "per_device_train_batch_size": stock.micro_batch,
            "gradient_accumulation_steps": len(steps[0]) // stock.micro_batch,
            "train_sampling_strategy": "sequential",
            "learning_rate": LEARNING_RATE,
            "lr_scheduler_type": "constant",
            "optim": "adamw_torch_fused",
            "max_length": None,
            "pad_to_multiple_of": 128 if stock.layout == CUDNN else None,
            "padding_free": stock.layout == PADDING_FREE,
            "use_liger_kernel": stock.liger,
            "activation_checkpointing": False,
            "use_cpu": model.device.type == "cpu",
            "bf16": model.dtype == torch.bfloat16,
            "logging_steps": 1,
            "save_strategy": "no",
            "disable_tqdm": True,
            "report_to": [],
        }
        inputs = {"train_dataset": Dataset.from_list(list(map(_columns, rows))), "processing_class": subject.tokenizer}
        if len(rows[0]) == 1:
            return measure(SFTTrainer(model, SFTConfig(**settings), **inputs))
        trainer = _TokenizedDpo(model, args=DPOConfig(**settings), **inputs)
        nudge(model, seed=1)
        return measure(trainer)


def _columns(row: SequenceGroup) -> dict[str, list[int]]:
    if len(row) == 1:
        return {"input_ids": row[0].ids.tolist(), "labels": np.where(row[0].loss_mask, row[0].ids, -100).tolist()}
    chosen, rejected = (side.ids[side.loss_mask].tolist() for side in row)
    return {
        "prompt_ids": row[0].ids[: row[0].loss_mask.argmax()].tolist(),
        "chosen_ids": chosen,
        "rejected_ids": rejected,
    }


class _TokenizedDpo(DPOTrainer):
    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset


def _varlen(module: Any, *tensors: torch.Tensor, scaling: float, **batch: Any) -> tuple[torch.Tensor, None]:
    """Padding-free TRL needs the flash-attn package. This gives it torch's build of the same kernel, as fctrain has."""
    layout = (batch[name] for name in ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"))
    by_token = (tensor.squeeze(0).transpose(0, 1).to(torch.bfloat16) for tensor in tensors[:3])
    return torch.ops.aten._flash_attention_forward(*by_token, *layout, 0.0, True, False, scale=scaling)[0][None], None


AttentionInterface.register("torch_varlen", _varlen)
