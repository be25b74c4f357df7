"""TRL's SFT and DPO trainers, fed one whole optimizer step at a time. All use of their private API is in this file.

A step is cut into forward passes under a token budget, and each pass's loss is weighted by its share of the whole
step. So the gradients only need adding up, over passes and over processes, however unevenly the rows fall. The losses
and metrics are TRL's own: it is handed a stand-in for the model, which returns what the packing has computed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any

import torch
from datasets import Dataset
from peft import PeftModel
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerBase, PrinterCallback, Trainer
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from fctrain.chat.encoder import Encoded
from fctrain.config.settings import DpoConfig, RuntimeConfig, TrainingConfig
from fctrain.errors import FctrainError
from fctrain.models.local.adapters import save_adapter
from fctrain.runs.checkpoints import seal
from fctrain.runs.disk import if_unwritten
from fctrain.training.distributed import DistributedContext
from fctrain.training.sharding import shard_frozen_layers
from fctrain.training.stopping import Terminated
from fctrain.tree.packing import Packing, SequenceGroup, TokenScores, padded


@dataclass(frozen=True)
class TrainingJob:
    """What a trainer needs besides its model, its rows and its settings."""

    name: str
    checkpoints: Path
    steps: list[list[int]]  # the rows of each optimizer step
    tokenizer: PreTrainedTokenizerBase
    packing: Packing
    distributed: DistributedContext
    runtime: RuntimeConfig
    seed: int


@dataclass(frozen=True, slots=True)
class EncodedPair:
    chosen: Encoded
    rejected: Encoded
    rated: bool = False


class _WholeSteps(Trainer):
    """Goes between a TRL trainer and its caller. A subclass gives the loss of one pass."""

    def __init__(self, model: PeftModel, rows: Sequence[SequenceGroup], job: TrainingJob, args: Any) -> None:
        self.rows, self.job = rows, job
        self.terminated = Event()  # set it on any process, and all save and stop after their step
        self.stopping = False
        # TRL rounds a quantised model's adapter to 16 bits, in which a DPO round's small updates would vanish.
        adapter = [parameter.data for parameter in model.parameters() if parameter.requires_grad]
        args._n_gpu = min(args.n_gpu, 1)  # or one process that sees several GPUs would use nn.DataParallel
        index = Dataset.from_dict({"row": range(len(rows))})
        super().__init__(model=model, args=args, train_dataset=index, processing_class=job.tokenizer)
        self.remove_callback(PrinterCallback)
        if "ref" in model.peft_config:  # TRL's reference for DPO, which it would run in every step and without the tree
            model.delete_adapter("ref")
        self.trained = torch.nn.ParameterList(parameter for parameter in model.parameters() if parameter.requires_grad)
        for parameter, value in zip(self.trained, adapter, strict=True):
            parameter.data = value
        model.train()
        self.sharded = job.distributed.shards_base_model(job.runtime)
        if self.sharded:
            shard_frozen_layers(model, job.distributed)

    def pass_loss(self, indices: list[int], step: list[int]) -> tuple[Tensor, float]:
        """The pass's part of the step's loss, and the weight of its metrics in the step's."""
        raise NotImplementedError

    def score(self, sequences: Sequence[Encoded]) -> TokenScores:
        return self.job.packing.score(self.model, sequences)

    def passes(self, indices: Sequence[int]) -> Iterator[tuple[list[int], bool]]:
        """This process's passes, and whether each counts. Sharded layers need every process in every pass."""
        job, rows = self.job, [self.rows[index] for index in indices]
        everyone = job.packing.passes(rows, job.runtime.tokens_per_pass, job.distributed.world_size)
        own = everyone[job.distributed.rank]
        for places in own:
            yield [indices[place] for place in places], True
        for _ in range(max(map(len, everyone)) - len(own) if self.sharded else 0):
            yield [min(indices, key=lambda index: len(self.rows[index][0]))], False

    def training_step(self, model: Any, inputs: dict[str, list[int]], num_items_in_batch: Any = None) -> Tensor:
        step, totals = inputs["rows"], defaultdict[str, float](float)
        for indices, counts in self.passes(step):
            with self._as_if_alone() as metrics:
                loss, weight = self.pass_loss(indices, step)
            (loss * counts).backward()
            totals["loss"] += counts * loss.item()
            for name, values in metrics.items():
                totals[name] += counts * weight * values[0]
        self.job.distributed.sum_gradients(self.trained)

        totals["terminated"] = self.terminated.is_set()
        everyone = self.job.distributed.gather(totals)
        summed = {name: sum(own[name] for own in everyone) for name in sorted(set().union(*everyone))}
        self.stopping = bool(summed.pop("terminated"))
        step_loss = self._finite("loss", summed.pop("loss"))
        summed["num_tokens"] = sum(len(sequence) for index in step for sequence in self.rows[index])
        self._metrics["train"].update({name: [value] for name, value in summed.items()})
        return torch.tensor(step_loss, device=self.args.device)

    def _wrap_model(self, *_: Any, **__: Any) -> torch.nn.Module:
        """Trainer zeroes and clips what this returns, and puts no DDP around it."""
        return self.trained

    def _maybe_log_save_evaluate(self, *arguments: Any, **options: Any) -> None:
        stop = self.stopping and self.state.global_step < self.state.max_steps
        self.control.should_save |= stop
        super()._maybe_log_save_evaluate(*arguments, **options)
        if stop:
            raise Terminated(f"{self.job.name} is saved after step {self.state.global_step}.")

    @contextmanager
    def _as_if_alone(self) -> Iterator[dict[str, list[float]]]:
        """TRL gathers metrics in every pass, which would hang when processes run different numbers of them."""
        real: tuple[Any, Any] = self.accelerator, self._metrics  # type: ignore[has-type]
        self.accelerator = SimpleNamespace(
            device=self.args.device,
            num_processes=1,
            parallelism_config=None,
            gather=lambda tensor: tensor,
            gather_for_metrics=lambda tensor: tensor,
        )
        self._metrics: dict[str, dict[str, list[float]]] = {"train": defaultdict(list)}
        try:
            yield self._metrics["train"]
        finally:
            self.accelerator, self._metrics = real

    def _finite(self, name: str, value: float) -> float:
        if not math.isfinite(value):
            raise FctrainError(
                f"{self.job.name}: the {name} is {value} at step {self.state.global_step + 1}, so the run stops and "
                "keeps nothing from that step. Try a lower learning rate, in a new run_dir."
            )
        return value

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> float:
        return self._finite("gradient norm", float(super()._get_grad_norm(model, grad_norm)))

    def get_train_dataloader(self) -> DataLoader[Any]:
        # With a generator of its own, starting the loader does not move the random state that dropout draws on.
        steps: Any = self.job.steps
        return DataLoader(steps, collate_fn=lambda batch: {"rows": batch[0]}, generator=torch.Generator())

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """TRL would write one with every checkpoint."""

    def _save(self, output_dir: str, state_dict: Any = None) -> None:
        if self.job.distributed.is_main:
            save_adapter(self.model, Path(output_dir))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.state.global_step < self.state.max_steps:  # the last step is published as the stage's adapter
            with if_unwritten(f"step {self.state.global_step}'s checkpoint", self.job.checkpoints):
                super()._save_checkpoint(model, trial)
                self.job.distributed.gather(None)
                self.job.distributed.on_main(
                    lambda: seal(self.job.checkpoints / f"checkpoint-{self.state.global_step}")
                )


class SftTrainer(_WholeSteps, SFTTrainer):
    def __init__(self, model: PeftModel, rows: Sequence[Encoded], job: TrainingJob, settings: TrainingConfig) -> None:
        super().__init__(model, [(row,) for row in rows], job, SFTConfig(**_arguments(job, settings, model)))

    def pass_loss(self, indices: list[int], step: list[int]) -> tuple[Tensor, float]:
        sequences = [self.rows[index][0] for index in indices]
        scores = self.score(sequences)
        step_tokens = _trained_tokens([self.rows[index][0] for index in step])
        inputs = padded(sequences, self.args.device)
        loss = self.compute_loss(lambda **_: scores, inputs, num_items_in_batch=step_tokens)
        return loss, _trained_tokens(sequences) / step_tokens


class DpoTrainer(_WholeSteps, DPOTrainer):
    """Set `reference` before training, from `log_probs()` of the policy at the round's start."""

    def __init__(self, model: PeftModel, pairs: Sequence[EncodedPair], job: TrainingJob, settings: DpoConfig) -> None:
        args = DPOConfig(**_arguments(job, settings, model), beta=settings.beta, loss_type=["sigmoid"])
        super().__init__(model, [(pair.chosen, pair.rejected) for pair in pairs], job, args)
        self.precompute_ref_logps = True
        self.pairs, self.nll_weight = pairs, settings.nll_weight
        self.reference: Sequence[Sequence[float]] = ()

    @torch.no_grad()
    def log_probs(self) -> list[list[float]]:
        """The policy's log-probabilities of each pair's chosen and rejected side."""
        self.model.eval()
        own: dict[int, list[float]] = {}
        for indices, counts in self.passes(range(len(self.pairs))):
            sums = self.score(self._sides(indices)).log_probs.sum(dim=1)
            if counts:
                own |= zip(indices, sums.view(2, -1).T.tolist(), strict=True)
        self.model.train()
        found = {index: sides for part in self.job.distributed.gather(own) for index, sides in part.items()}
        return [found[index] for index in range(len(self.pairs))]

    def _sides(self, indices: list[int]) -> list[Encoded]:
        """All the chosen sides, then all the rejected ones, as TRL has them."""
        return [self.rows[index][side] for side in (0, 1) for index in indices]

    def pass_loss(self, indices: list[int], step: list[int]) -> tuple[Tensor, float]:
        sequences = self._sides(indices)
        scores = self.score(sequences)
        chosen, rejected = torch.tensor([self.reference[index] for index in indices], device=self.args.device).T
        inputs = padded(sequences, self.args.device) | {"ref_chosen_logps": chosen, "ref_rejected_logps": rejected}
        sigmoid = self.compute_loss(lambda **_: scores, inputs)
        self._metrics["train"]["sigmoid_loss"].append(sigmoid.item())

        # A rated pair's chosen side is the model's own text, and the model is never fine-tuned on that.
        imitated = [place for place, index in enumerate(indices) if not self.pairs[index].rated]
        step_tokens = _trained_tokens([self.pairs[index].chosen for index in step if not self.pairs[index].rated])
        nll = -scores.log_probs[imitated].sum() / max(step_tokens, 1)
        share = len(indices) / len(step)
        return share * sigmoid + self.nll_weight * nll, share


def _trained_tokens(sequences: Sequence[Encoded]) -> int:
    return sum(int(sequence.loss_mask.sum()) for sequence in sequences)


def _arguments(job: TrainingJob, settings: TrainingConfig, model: PeftModel) -> dict[str, Any]:
    return {
        "output_dir": str(job.checkpoints),
        "run_name": job.name,
        "seed": job.seed,
        "max_steps": len(job.steps),
        "per_device_train_batch_size": 1,  # one item of the loader is a whole step
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": settings.scheduler,
        # Warm-up starts at a rate of zero, so rounding up would waste the only step of a short stage.
        "warmup_steps": int(settings.warmup * len(job.steps)),
        "optim": settings.optimizer,
        "weight_decay": settings.weight_decay,
        "max_grad_norm": settings.max_grad_norm,
        "max_length": None,
        "use_cpu": job.distributed.device.type == "cpu",
        "bf16": model.dtype == torch.bfloat16,
        "activation_checkpointing": job.runtime.activation_checkpointing,
        "save_steps": job.runtime.save_steps,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": [],
    }
