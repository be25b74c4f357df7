"""The DPO trainer, which also computes the log-probabilities that serve as its reference model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from trl import DPOConfig, DPOTrainer

from fctrain.chat.encoder import Encoded
from fctrain.config.settings import DpoConfig
from fctrain.training.trainers.whole_step import TrainingJob, WholeStepTrainer, count_trained_tokens, training_arguments
from fctrain.tree.packing import padded_batch
from fctrain.tree.passes import TokenScores
from fctrain.tree.schedule import SequenceGroup, sequences_of

REFERENCE_PAIRS_PER_BATCH = 256  # A batch's scores are padded to its longest row, so this bounds their memory.


@dataclass(frozen=True, slots=True)
class EncodedPair:
    """A tokenized preference pair. Each side holds the prompt and one completion."""

    chosen: Encoded
    rejected: Encoded
    rated: bool = False  # Whether a person chose between two of the model's own replies.

    def shared_tokens(self) -> int:
        """Returns how many tokens the two sides have in common before they first differ."""
        length = min(len(self.chosen), len(self.rejected))
        differences = np.flatnonzero(self.chosen.ids[:length] != self.rejected.ids[:length])
        return int(differences[0]) if differences.size else length


class DpoTrainer(WholeStepTrainer, DPOTrainer):
    """Trains on preference pairs, and on any SFT rows that are rehearsed beside them. A step's loss is

        preference_weight * the mean sigmoid loss of its pairs
        + nll_weight * the mean token loss of their chosen sides
        + rehearsal_weight * the mean token loss of its rehearsal rows.

    The job's steps index the pairs, and then the rehearsal rows. Before training, set `reference` to what
    `log_probs()` returns for the policy at the start of the round.
    """

    def __init__(
        self,
        model: PeftModel,
        pairs: Sequence[EncodedPair],
        job: TrainingJob,
        settings: DpoConfig,
        rehearsal: Sequence[Encoded] = (),
    ) -> None:
        args = DPOConfig(**training_arguments(job, settings, model), beta=settings.beta, loss_type=["sigmoid"])
        rows: list[SequenceGroup] = [(pair.chosen, pair.rejected) for pair in pairs]
        # Without a reference model TRL would copy the adapter, which fails for LoRA on experts. This one never runs.
        unused_reference = torch.nn.Module()
        unused_reference.config = model.config
        rows += [(row,) for row in rehearsal]
        super().__init__(model, rows, job, args, settings.optimizer, ref_model=unused_reference)
        self.precompute_ref_logps = True  # TRL then reads the reference's log-probabilities from the batch.
        self.pairs = pairs
        self.settings = settings
        self.reference: Sequence[Sequence[float]] = ()

    @torch.no_grad()
    def log_probs(self) -> list[list[float]]:
        """Returns, for each pair, the current policy's log-probabilities of the chosen and the rejected completion."""
        self.model.eval()
        own: dict[int, list[float]] = {}
        for batch in self.own_batches(range(len(self.pairs))):
            for start in range(0, len(batch), REFERENCE_PAIRS_PER_BATCH):
                indices = batch[start : start + REFERENCE_PAIRS_PER_BATCH]
                sums = self._compared(self.run_batch(indices), indices).log_probs.sum(dim=1)
                own |= zip(indices, sums.view(2, -1).T.tolist(), strict=True)
        self.lockstep.finish()
        self.model.train()
        by_index = {index: sides for of_rank in self.job.distributed.gather(own) for index, sides in of_rank.items()}
        return [by_index[index] for index in range(len(self.pairs))]

    def batch_loss(self, scores: TokenScores, batch: list[int], step: list[int]) -> tuple[Tensor, float]:
        def is_pair(index: int) -> bool:
            return index < len(self.pairs)

        def mean_token_loss(is_included: Callable[[int], bool]) -> Tensor:
            """Returns this batch's term of the step's mean loss over some rows. Of a pair, it takes the chosen side."""
            positions = [position for position, index in enumerate(batch) if is_included(index)]
            step_tokens = count_trained_tokens([self.rows[index][0] for index in step if is_included(index)])
            return -scores.log_probs[positions].sum() / max(step_tokens, 1)

        settings = self.settings
        share_of_step = sum(map(is_pair, batch)) / sum(map(is_pair, step))
        loss = settings.preference_weight * share_of_step * self._sigmoid_loss(scores, batch) if share_of_step else 0.0
        # Rated pairs are left out of the SFT term: their chosen side is the model's own text.
        chosen_loss = mean_token_loss(lambda index: is_pair(index) and not self.pairs[index].rated)
        rehearsal_loss = mean_token_loss(lambda index: not is_pair(index))
        return loss + settings.nll_weight * chosen_loss + settings.rehearsal_weight * rehearsal_loss, share_of_step

    def _sigmoid_loss(self, scores: TokenScores, batch: list[int]) -> Tensor:
        """Returns TRL's DPO loss over the pairs among a batch's rows, and has TRL record its metrics."""
        chosen_positions = [position for position, index in enumerate(batch) if index < len(self.pairs)]
        pairs = [batch[position] for position in chosen_positions]
        inputs = padded_batch(sequences_of([self.rows[index] for index in pairs]), self.args.device)
        reference = torch.tensor([self.reference[index] for index in pairs], device=self.args.device)  # [pairs, 2]
        inputs["ref_chosen_logps"], inputs["ref_rejected_logps"] = reference.T
        if len(pairs) < len(batch):
            sides, width = [*chosen_positions, *range(len(batch), len(batch) + len(pairs))], inputs["input_ids"].size(1)
            scores = TokenScores(**{name: values[sides, : width - 1] for name, values in vars(scores).items()})
        loss = self.compute_loss(lambda **_: self._compared(scores, pairs), inputs)
        self._metrics["train"]["sigmoid_loss"].append(loss.item())
        return loss

    def _compared(self, scores: TokenScores, pairs: list[int]) -> TokenScores:
        """Returns the scores of these pairs, with log-probabilities only for the tokens that the loss compares."""
        if self.settings.compare == "turn":
            return scores
        # Column t predicts token t + 1. Both sides of a pair differ at the same position.
        positions = torch.arange(1, scores.log_probs.size(1) + 1, device=scores.log_probs.device)
        first_difference = positions.new_tensor([self.pairs[index].shared_tokens() for index in pairs] * 2)
        return replace(scores, log_probs=scores.log_probs * (positions == first_difference[:, None]))
