"""The base class that makes a TRL trainer take one whole optimizer step at a time, and the arguments it is given.

A step is split into batches, and each batch's loss is weighted by its share of the whole step. The gradients then only
need to be summed, over passes and over processes, however unevenly the rows are spread. A padded batch is one forward
pass. With the prefix tree, a process has one batch, which runs in as many passes as the token budget requires.

The losses and metrics are TRL's own. TRL is given a stand-in for the model, which returns the per-token outputs that
fctrain has already computed.

This overrides private methods of TRL and transformers. Each is marked with `@override`, and tests/test_private_api.py
checks it against the installed libraries.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from datasets import Dataset
from peft import PeftModel
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerBase, PrinterCallback, Trainer
from typing_extensions import override

from fctrain.chat.encoder import Encoded
from fctrain.config.settings import RuntimeConfig, TrainingConfig
from fctrain.errors import FctrainError
from fctrain.models.local.adapters import save_adapter
from fctrain.runs.checkpoints import seal
from fctrain.runs.disk import explain_write_errors
from fctrain.runs.seals import SEAL
from fctrain.training.distributed import DistributedContext
from fctrain.training.schedules import SharedSchedule
from fctrain.training.sharding import Lockstep, shard_frozen_layers
from fctrain.training.stopping import Terminated
from fctrain.training.trainers.chat_penalty import ChatPenalty, divergence_from_base
from fctrain.training.trainers.muon import Muon
from fctrain.tree.capture import can_capture
from fctrain.tree.packing import Packing
from fctrain.tree.passes import TokenScores, run_passes
from fctrain.tree.schedule import SequenceGroup, scoring_schedule, sequences_of, training_schedule
from fctrain.tree.training_graphs import TrainingGraphs


@dataclass(frozen=True)
class TrainingJob:
    """What a trainer needs to run one stage, besides the model, the rows and the stage's hyperparameters."""

    name: str  # The stage's name, for messages.
    checkpoints: Path
    steps: list[list[int]]  # For each optimizer step, the indices of its rows.
    tokenizer: PreTrainedTokenizerBase
    packing: Packing
    distributed: DistributedContext
    runtime: RuntimeConfig
    seed: int
    shared_schedule: SharedSchedule | None = None  # None gives the stage a schedule and an optimizer of its own.
    optimizer_from: Path | None = None  # The file with the optimizer's state at the end of the stage before.
    chat_penalty: ChatPenalty | None = None


class WholeStepTrainer(Trainer):
    """The base class of the SFT and DPO trainers. It runs all the passes of a step, and sums their gradients.

    A subclass inherits from this class first and from a TRL trainer second, and implements `batch_loss`.
    """

    def __init__(
        self,
        model: PeftModel,
        rows: Sequence[SequenceGroup],
        job: TrainingJob,
        args: Any,
        optimizer: str,
        **options: Any,
    ) -> None:
        self.rows = rows
        self.job = job
        self.terminated = Event()  # Set this in any process, and all of them save and stop after the current step.
        self.stopping = False  # Whether `terminated` was set in some process during the last step.

        # TRL rounds a quantized model's adapter to 16 bits, in which a DPO round's small updates would vanish. The
        # float32 weights are kept here, and put back after TRL's constructor has run.
        float32_weights = [parameter.data for parameter in model.parameters() if parameter.requires_grad]
        args._n_gpu = min(args.n_gpu, 1)  # Otherwise one process that sees several GPUs would use nn.DataParallel.
        placeholder = Dataset.from_dict({"row": [0]})  # TRL requires a dataset, which is never read.
        super().__init__(model=model, args=args, train_dataset=placeholder, processing_class=job.tokenizer, **options)
        self.remove_callback(PrinterCallback)
        if optimizer == "muon":
            self.optimizer_cls_and_kwargs = (Muon, {"lr": args.learning_rate})
        self.adapter_parameters = torch.nn.ParameterList(
            parameter for parameter in model.parameters() if parameter.requires_grad
        )
        for parameter, weights in zip(self.adapter_parameters, float32_weights, strict=True):
            parameter.data = weights
        model.train()
        sharded = job.distributed.shards_base_model(job.runtime)
        if sharded:
            shard_frozen_layers(model, job.distributed)
        self.lockstep = Lockstep(model, job.packing, job.distributed, enabled=sharded)
        self.graphs = None
        if job.runtime.cuda_graphs and job.packing.cuts_batches and not sharded and can_capture(model):
            checkpointing = job.runtime.activation_checkpointing
            self.graphs = TrainingGraphs(model, job.runtime.tokens_per_pass, checkpointing=checkpointing)

    def batch_loss(self, scores: TokenScores, batch: list[int], step: list[int]) -> tuple[Tensor, float]:
        """Computes what one batch of rows adds to the loss of an optimizer step, from the model's per-token `scores`.

        `batch` and `step` are row indices, and `batch` is a part of `step`. Returns the batch's term of the step's
        loss, and the weight that the batch's metrics have in the step's averages.
        """
        raise NotImplementedError

    def own_batches(self, indices: Sequence[int]) -> list[list[int]]:
        """Divides the rows at `indices` between the processes, and returns this one's share as batches of indices."""
        job = self.job
        rows = [self.rows[index] for index in indices]
        by_rank = job.packing.batches(rows, job.runtime.tokens_per_pass, job.distributed.world_size)
        return [[indices[position] for position in positions] for positions in by_rank[job.distributed.rank]]

    def run_batch(self, batch: list[int], backward: Callable[[TokenScores], None] | None = None) -> TokenScores:
        """Runs the rows whose indices are `batch` through the model, and returns its per-token outputs.

        To train, give a `backward` function that computes the loss from such outputs and backpropagates it. It is
        called after each forward pass that builds an autograd graph.
        """
        rows = [self.rows[index] for index in batch]
        if self.job.packing.cuts_batches:
            plan_passes = training_schedule if backward else scoring_schedule
            schedule = plan_passes(rows, self.job.runtime.tokens_per_pass)
            return run_passes(self.model, schedule, backward, self.lockstep.before_pass, self.graphs)
        self.lockstep.before_pass(backward is not None)
        scores = self.job.packing.score(self.model, sequences_of(rows))
        if backward:
            backward(scores)
        return scores

    def train_on_batch(self, batch: list[int], step: list[int]) -> dict[str, float]:
        """Runs one batch of an optimizer step forward and backward, which adds to the adapter's gradients.

        `batch` and `step` are row indices. Returns what the batch adds to the step's loss and to each metric, by name.
        """
        terms: dict[str, float] = {}

        def backward(scores: TokenScores) -> None:
            with self._as_single_process() as metrics:
                loss, metric_weight = self.batch_loss(scores, batch, step)
            loss.backward()
            # Only the batch's last pass has all of its scores, so each pass replaces the figures of the one before.
            terms.update({name: metric_weight * values[0] for name, values in metrics.items()}, loss=loss.item())

        self.run_batch(batch, backward)
        return terms

    @override
    def training_step(self, model: Any, inputs: dict[str, list[int]], num_items_in_batch: Any = None) -> Tensor:
        """Computes the gradients of one whole optimizer step, summed over all processes, and returns its loss."""
        step = inputs["rows"]
        own_totals = defaultdict[str, float](float)
        for batch in self.own_batches(step):
            for name, term in self.train_on_batch(batch, step).items():
                own_totals[name] += term
        if self.job.chat_penalty and self.job.distributed.is_main:
            for name, term in self._train_on_penalty(self.job.chat_penalty).items():
                own_totals[name] += term
        self.lockstep.finish()
        self.job.distributed.sum_gradients(self.adapter_parameters)

        own_totals["terminated"] = self.terminated.is_set()
        totals_by_rank = self.job.distributed.gather(own_totals)
        names = sorted(set().union(*totals_by_rank))
        totals = {name: sum(of_rank[name] for of_rank in totals_by_rank) for name in names}
        self.stopping = bool(totals.pop("terminated"))
        step_loss = self._require_finite("loss", totals.pop("loss"))
        totals["num_tokens"] = sum(len(sequence) for index in step for sequence in self.rows[index])
        self._metrics["train"].update({name: [value] for name, value in totals.items()})
        return torch.tensor(step_loss, device=self.args.device)

    def _train_on_penalty(self, penalty: ChatPenalty) -> dict[str, float]:
        """Adds the KL penalty's gradient to the adapter's, and returns what it adds to the step's loss and metrics."""
        rows = penalty.rows_of_step(self.state.global_step, f"{self.job.seed} {self.job.name}")
        divergence = divergence_from_base(self.model, rows, self.lockstep)
        (penalty.weight * divergence).backward()
        return {"general_chat_kl": divergence.item(), "loss": penalty.weight * divergence.item()}

    @contextmanager
    def _as_single_process(self) -> Iterator[dict[str, list[float]]]:
        """Makes TRL's loss code act as if this were the only process, and yields the metrics that it records meanwhile.

        TRL otherwise gathers its metrics from all processes in every forward pass, which would hang when they run
        different numbers of passes.
        """
        saved: tuple[Any, Any] = self.accelerator, self._metrics  # type: ignore[has-type]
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
            self.accelerator, self._metrics = saved

    def _require_finite(self, name: str, value: float) -> float:
        if not math.isfinite(value):
            raise FctrainError(
                f"{self.job.name}: the {name} is {value} at step {self.state.global_step + 1}, so the run stops and "
                "keeps nothing from that step. Try a lower learning rate, in a new run_dir."
            )
        return value

    @override
    def get_train_dataloader(self) -> DataLoader[Any]:
        """Returns a loader in which each item is the list of one whole step's row indices."""
        steps: Any = self.job.steps
        # With a generator of its own, starting the loader does not advance the random state that dropout draws on.
        return DataLoader(steps, collate_fn=lambda batch: {"rows": batch[0]}, generator=torch.Generator())

    @override
    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """Creates the optimizer, with the moments that the stage before left if the two share a schedule."""
        optimizer: torch.optim.Optimizer = super().create_optimizer(model)
        if self.job.optimizer_from:
            earlier = torch.load(self.job.optimizer_from, map_location=self.args.device, weights_only=True)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": earlier["state"]})
        return optimizer

    @override
    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> LRScheduler:
        """Creates this stage's part of a schedule that spans several stages, or else transformers' own schedule."""
        if schedule := self.job.shared_schedule:
            # A scheduler's checkpoint would hold a callable object's attributes, but nothing of a plain function.
            self.lr_scheduler = LambdaLR(optimizer or self.optimizer, lambda step: schedule.factor(step))
        return super().create_scheduler(num_training_steps, optimizer)

    @override
    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        """Skips TRL's tokenization, because the rows are already tokenized."""
        return dataset

    @override
    def _wrap_model(self, model: Any, *_: Any, **__: Any) -> torch.nn.Module:
        """Returns only the adapter's parameters, where Trainer would wrap the model in DDP.

        DDP is not needed, because `training_step` sums the gradients over the processes itself. Trainer zeroes and
        clips the gradients of the module that this returns.
        """
        return self.adapter_parameters

    @override
    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> float:
        """Returns the gradient norm, or stops the run before the optimizer changes any weight if it is not finite."""
        return self._require_finite("gradient norm", float(super()._get_grad_norm(model, grad_norm)))

    @override
    def _maybe_log_save_evaluate(self, *arguments: Any, **options: Any) -> None:
        """Logs and saves after a step as Trainer does. If the run has received SIGTERM, it also checkpoints and stops.

        It stops by raising `Terminated`, except after the stage's last step, whose adapter has yet to be saved.
        """
        super()._maybe_log_save_evaluate(*arguments, **options)
        if self.stopping and self.state.global_step < self.state.max_steps:
            self.save_and_stop()

    def save_and_stop(self) -> NoReturn:
        """Checkpoints the last finished step, unless that is done, and raises `Terminated`. All processes call it."""
        job, step = self.job, self.state.global_step
        if not step:
            raise Terminated(f"{job.name} had not finished a step.")
        if not job.distributed.on_main((job.checkpoints / f"checkpoint-{step}" / SEAL).exists):
            self._save_checkpoint(self.model, None)
        raise Terminated(f"{job.name} is saved after step {step}.")

    @override
    def _save(self, output_dir: str, state_dict: Any = None) -> None:
        """Saves only the adapter in a checkpoint, without the tokenizer or the pickled training arguments."""
        if self.job.distributed.is_main:
            save_adapter(self.model, Path(output_dir))

    @override
    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Saves a checkpoint, and marks it as complete once every process has written its files."""
        step = self.state.global_step
        if step >= self.state.max_steps:  # The last step needs none, because it is saved as the stage's adapter.
            return
        with explain_write_errors(f"step {step}'s checkpoint", self.job.checkpoints):
            super()._save_checkpoint(model, trial)
            self.job.distributed.gather(None)
            self.job.distributed.on_main(lambda: seal(self.job.checkpoints / f"checkpoint-{step}"))

    @override
    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Does nothing. TRL would write a model card with every checkpoint."""

    @override
    def _send_telemetry(self) -> None:
        """Does nothing. TRL would report each new trainer to the Hugging Face Hub."""


def count_trained_tokens(sequences: Sequence[Encoded]) -> int:
    return sum(int(sequence.loss_mask.sum()) for sequence in sequences)


def training_arguments(job: TrainingJob, settings: TrainingConfig, model: PeftModel) -> dict[str, Any]:
    """Translates fctrain's settings into the arguments that SFTConfig and DPOConfig share."""
    return {
        "output_dir": str(job.checkpoints),
        "run_name": job.name,
        "seed": job.seed,
        "max_steps": len(job.steps),
        "per_device_train_batch_size": 1,  # One item of the loader is a whole step.
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": settings.scheduler,
        # Warm-up starts at a rate of zero, so rounding up would waste the only step of a short stage.
        "warmup_steps": int(settings.warmup * len(job.steps)),
        **({} if settings.optimizer == "muon" else {"optim": settings.optimizer}),  # transformers has no Muon.
        "weight_decay": settings.weight_decay,
        "max_grad_norm": settings.max_grad_norm,
        "max_length": None,
        # A mixture of experts' load-balancing loss depends on which tokens share a pass, and so on the token budget.
        "router_aux_loss_coef": 0.0,
        "use_cpu": job.distributed.device.type == "cpu",
        "bf16": model.dtype == torch.bfloat16,
        "activation_checkpointing": job.runtime.activation_checkpointing,
        "save_steps": job.runtime.save_steps,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": [],  # The run reports to trackers itself, so that one log spans all of its stages.
    }
