"""fctrain's trainers and stock TRL's, set up to take the same optimizer steps on the same tokens and labels."""

import math
import tempfile
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AttentionInterface
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from fctrain.config.compose import load_config
from fctrain.training.distributed import DistributedContext
from fctrain.training.trainers import DpoTrainer, EncodedPair, SftTrainer, TrainingJob
from fctrain.tree.layers import use_tree
from fctrain.tree.packing import TREE
from fctrain.tree.schedule import SequenceGroup, training_schedule
from fctrain.tree.training_graphs import MAX_SHARE_OF_BUDGET
from speed.measure import Measurement, measure, now
from speed.model import BenchmarkModel, perturb_adapter
from speed.workloads import Step

LEARNING_RATE = 5e-6
MAX_MICRO_BATCH_TOKENS = {"cpu": 4096, "cuda": 14000}  # A larger micro-batch is not worth trying.
# TRL's batch layouts. cuDNN's attention, its default on an H100, makes a new plan for each shape, so it is only fast
# when the lengths are padded to a few values.
PADDED, PADDING_FREE, CUDNN = "padded", "padding-free", "padded to 128 for cuDNN"


@dataclass(frozen=True)
class FctrainSettings:
    """fctrain's settings that affect its speed."""

    tokens_per_pass: int
    activation_checkpointing: bool = False
    cuda_graphs: bool = True


def run_fctrain(benchmark_model: BenchmarkModel, steps: list[Step], settings: FctrainSettings) -> Measurement:
    """Trains a fresh adapter on the steps with fctrain. Rows of one sequence mean SFT, and rows of two mean DPO."""
    model = benchmark_model.fresh()
    rows = [row for step in steps for row in step]
    use_tree(model.get_base_model())
    shared = f"learning_rate={LEARNING_RATE}", "scheduler=constant_with_warmup", "warmup=0"
    config = load_config(
        [
            "run_dir=unused",
            *(f"{stage}.{setting}" for stage in ("sft", "dpo") for setting in shared),
            "dpo.nll_weight=0",  # TRL averages this term by micro-batch, so it would depend on their size.
            *(f"runtime.{name}={value}" for name, value in asdict(settings).items()),
        ]
    )
    indices = [list(range(*bounds)) for bounds in pairwise(accumulate(map(len, steps), initial=0))]
    with tempfile.TemporaryDirectory() as folder:
        job = TrainingJob(
            name="benchmark",
            checkpoints=Path(folder),
            steps=indices,
            tokenizer=benchmark_model.tokenizer,
            packing=TREE,
            distributed=DistributedContext(model.device),
            runtime=config.runtime,
            seed=0,
        )
        if len(rows[0]) == 1:
            return _measure_after_recording(SftTrainer(model, [row[0] for row in rows], job, config.sft))
        trainer = DpoTrainer(model, [EncodedPair(row[0], row[1]) for row in rows], job, config.dpo)
        start = now(model.device)
        trainer.reference = trainer.log_probs()
        seconds = now(model.device) - start
        perturb_adapter(model, seed=1)  # Otherwise the first loss would be ln 2, whatever was computed.
        return _measure_after_recording(trainer, seconds)


def _measure_after_recording(trainer: SftTrainer | DpoTrainer, seconds_before: float = 0.0) -> Measurement:
    """Records the CUDA graphs of every shape before the timing starts, as TRL gets to make its cuDNN plans."""
    budget, start = trainer.job.runtime.tokens_per_pass, now(trainer.args.device)

    def tokens(step: list[int]) -> int:
        return training_schedule([trainer.rows[index] for index in step], budget).computed_tokens

    small = [step for step in trainer.job.steps if tokens(step) < MAX_SHARE_OF_BUDGET * budget]
    if not trainer.graphs or not small:
        return measure(trainer, seconds_before)
    for step in sorted(small, key=tokens, reverse=True):  # A larger step would discard the graphs before it.
        trainer.train_on_batch(step, step)
    trainer.model.zero_grad()
    recording_seconds = now(trainer.args.device) - start
    return replace(measure(trainer, seconds_before), recording_seconds=recording_seconds)


@dataclass(frozen=True)
class TrlSettings:
    """TRL's settings that affect its speed. Activation checkpointing is off, and a step's rows are sorted by length."""

    micro_batch: int
    layout: str = PADDED
    liger: bool = False

    def __str__(self) -> str:
        description = f"micro-batch {self.micro_batch}, {self.layout}"
        return f"{description}, Liger" if self.liger else description

    def batches(self, step: Step) -> list[list[SequenceGroup]]:
        rows = sorted(step, key=lambda row: -max(map(len, row)))
        return [rows[start : start + self.micro_batch] for start in range(0, len(rows), self.micro_batch)]

    def lengths(self, batch: list[SequenceGroup]) -> list[int]:
        """Returns the length of each of a micro-batch's sequences, including its padding."""
        lengths = [len(sequence) for row in batch for sequence in row]
        if self.layout == PADDING_FREE:
            return lengths
        multiple = 128 if self.layout == CUDNN else 1
        return [math.ceil(max(lengths) / multiple) * multiple] * len(lengths)


def micro_batches(step: Step, device: torch.device) -> list[int]:
    """Returns up to three micro-batch sizes to try for TRL, beginning with the one most likely to be fastest."""
    tokens = sum(len(sequence) for row in step for sequence in row) / len(step)
    sizes = [
        size
        for size in (1, 2, 4, 8, 16)
        if len(step) % size == 0 and size * tokens <= MAX_MICRO_BATCH_TOKENS[device.type]
    ]
    return (sizes if device.type == "cpu" else sizes[::-1])[:3] or [1]


def layouts(step: Step, device: torch.device) -> list[str]:
    """Returns the batch layouts to try for TRL."""
    if device.type == "cpu":
        return [PADDED]
    return [PADDING_FREE, CUDNN, PADDED] if len(step[0]) == 1 else [CUDNN, PADDED]  # TRL's DPO always pads.


def run_trl(benchmark_model: BenchmarkModel, steps: list[Step], trl_settings: TrlSettings) -> Measurement:
    """Trains a fresh adapter on the steps with TRL's own trainer."""
    model = benchmark_model.fresh()
    rows = [row for step in steps for batch in trl_settings.batches(step) for row in batch]
    torch.backends.cuda.enable_cudnn_sdp(trl_settings.layout == CUDNN)
    if trl_settings.layout == PADDING_FREE:
        model.set_attn_implementation("torch_varlen")
    with tempfile.TemporaryDirectory() as folder:
        settings = trl_arguments(model, steps, trl_settings, folder)
        inputs = {
            "train_dataset": Dataset.from_list(list(map(trl_columns, rows))),
            "processing_class": benchmark_model.tokenizer,
        }
        if len(rows[0]) == 1:
            return measure(SFTTrainer(model, SFTConfig(**settings), **inputs))
        trainer = TokenizedDpoTrainer(model, args=DPOConfig(**settings), **inputs)
        perturb_adapter(model, seed=1)
        return measure(trainer)


def trl_arguments(model: PeftModel, steps: list[Step], trl_settings: TrlSettings, folder: str) -> dict[str, Any]:
    """Returns the arguments that SFTConfig and DPOConfig share, for training on these steps in order."""
    return {
        "output_dir": folder,
        "max_steps": len(steps),
        "per_device_train_batch_size": trl_settings.micro_batch,
        "gradient_accumulation_steps": len(steps[0]) // trl_settings.micro_batch,
        "train_sampling_strategy": "sequential",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "optim": "adamw_torch_fused",
        "max_length": None,
        "pad_to_multiple_of": 128 if trl_settings.layout == CUDNN else None,
        "padding_free": trl_settings.layout == PADDING_FREE,
        "use_liger_kernel": trl_settings.liger,
        "activation_checkpointing": False,
        "use_cpu": model.device.type == "cpu",
        "bf16": model.dtype == torch.bfloat16,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": [],
    }


def trl_columns(row: SequenceGroup) -> dict[str, list[int]]:
    """Converts a row to the columns of a tokenized TRL dataset."""
    if len(row) == 1:
        return {"input_ids": row[0].ids.tolist(), "labels": np.where(row[0].loss_mask, row[0].ids, -100).tolist()}
    chosen, rejected = (side.ids[side.loss_mask].tolist() for side in row)
    return {
        "prompt_ids": row[0].ids[: row[0].loss_mask.argmax()].tolist(),
        "chosen_ids": chosen,
        "rejected_ids": rejected,
    }


class TokenizedDpoTrainer(DPOTrainer):
    """TRL's DPO trainer, made to accept rows that are already tokenized."""

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset


def _varlen(module: Any, *tensors: torch.Tensor, scaling: float, **batch: Any) -> tuple[torch.Tensor, None]:
    """Gives padding-free TRL the flash kernel that is built into torch, so that flash-attn need not be installed."""
    layout = (batch[name] for name in ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"))
    by_token = (tensor.squeeze(0).transpose(0, 1).to(torch.bfloat16) for tensor in tensors[:3])
    return torch.ops.aten._flash_attention_forward(*by_token, *layout, 0.0, True, False, scale=scaling)[0][None], None


AttentionInterface.register("torch_varlen", _varlen)
