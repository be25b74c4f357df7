"""The trainers for supervised fine-tuning, on rows that are tokenized in advance or one step at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from peft import PeftModel
from torch import Tensor
from trl import SFTConfig, SFTTrainer
from typing_extensions import override

from fctrain.chat.encoder import Encoded
from fctrain.config.settings import TrainingConfig
from fctrain.training.trainers.whole_step import TrainingJob, WholeStepTrainer, count_trained_tokens, training_arguments
from fctrain.tree.packing import padded_batch
from fctrain.tree.passes import TokenScores


class SftTrainer(WholeStepTrainer, SFTTrainer):
    """Supervised fine-tuning. The loss is the mean negative log-likelihood over all the trained tokens of a step."""

    def __init__(self, model: PeftModel, rows: Sequence[Encoded], job: TrainingJob, settings: TrainingConfig) -> None:
        args = SFTConfig(**training_arguments(job, settings, model))
        super().__init__(model, [(row,) for row in rows], job, args, settings.optimizer)

    def batch_loss(self, scores: TokenScores, batch: list[int], step: list[int]) -> tuple[Tensor, float]:
        sequences = [self.rows[index][0] for index in batch]
        step_tokens = count_trained_tokens([self.rows[index][0] for index in step])
        inputs = padded_batch(sequences, self.args.device)
        loss = self.compute_loss(lambda **_: scores, inputs, num_items_in_batch=step_tokens)
        return loss, count_trained_tokens(sequences) / step_tokens


class LazySftTrainer(SftTrainer):
    """An SFT trainer that tokenizes each step's rows only when it reaches that step, so that training starts at once.

    `encode_step` takes a step's number, counted from 0, and returns that step's tokenized rows.
    """

    def __init__(
        self,
        model: PeftModel,
        encode_step: Callable[[int], Sequence[Encoded]],
        job: TrainingJob,
        settings: TrainingConfig,
    ) -> None:
        super().__init__(model, [], job, settings)
        self.encode_step = encode_step

    @override
    def training_step(self, model: Any, inputs: dict[str, list[int]], num_items_in_batch: Any = None) -> Tensor:
        self.rows = [(row,) for row in self.encode_step(self.state.global_step)]
        return super().training_step(model, {"rows": list(range(len(self.rows)))}, num_items_in_batch)
