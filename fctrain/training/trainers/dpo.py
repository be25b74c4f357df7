"""The DPO trainer, which also computes the log-probabilities that serve as its reference model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from peft import PeftModel
from torch import Tensor
from trl import DPOConfig, DPOTrainer

from fctrain.chat.encoder import Encoded
from fctrain.config.settings import DpoConfig
from fctrain.training.trainers.whole_step import TrainingJob, WholeStepTrainer, count_trained_tokens, training_arguments
from fctrain.tree.packing import padded_batch
from fctrain.tree.passes import TokenScores
from fctrain.tree.schedule import sequences_of

REFERENCE_PAIRS_PER_BATCH = 256  # A batch's scores are padded to its longest row, so this bounds their memory.


@dataclass(frozen=True, slots=True)
class EncodedPair:
    """A tokenized preference pair. Each side holds the prompt and one completion."""

    chosen: Encoded
    rejected: Encoded
    rated: bool = False  # Whether a person chose between two of the model's own replies.


class DpoTrainer(WholeStepTrainer, DPOTrainer):
    """Trains on preference pairs with DPO's mean sigmoid loss, plus `nll_weight` times an SFT loss on the chosen sides.

    Before training, set `reference` to what `log_probs()` returns for the policy at the start of the round.
    """

    def __init__(self, model: PeftModel, pairs: Sequence[EncodedPair], job: TrainingJob, settings: DpoConfig) -> None:
        args = DPOConfig(**training_arguments(job, settings, model), beta=settings.beta, loss_type=["sigmoid"])
        super().__init__(model, [(pair.chosen, pair.rejected) for pair in pairs], job, args)
        self.precompute_ref_logps = True  # TRL then reads the reference's log-probabilities from the batch.
        self.pairs = pairs
        self.nll_weight = settings.nll_weight
        self.reference: Sequence[Sequence[float]] = ()

    @torch.no_grad()
    def log_probs(self) -> list[list[float]]:
        """Returns, for each pair, the current policy's log-probabilities of the chosen and the rejected completion."""
        self.model.eval()
        own: dict[int, list[float]] = {}
        for batch in self.own_batches(range(len(self.pairs))):
            for start in range(0, len(batch), REFERENCE_PAIRS_PER_BATCH):
                indices = batch[start : start + REFERENCE_PAIRS_PER_BATCH]
                sums = self.run_batch(indices).log_probs.sum(dim=1)
                own |= zip(indices, sums.view(2, -1).T.tolist(), strict=True)
        self.lockstep.finish()
        self.model.train()
        by_index = {index: sides for of_rank in self.job.distributed.gather(own) for index, sides in of_rank.items()}
        return [by_index[index] for index in range(len(self.pairs))]

    def batch_loss(self, scores: TokenScores, batch: list[int], step: list[int]) -> tuple[Tensor, float]:
        sequences = sequences_of([self.rows[index] for index in batch])
        reference = torch.tensor([self.reference[index] for index in batch], device=self.args.device)  # [pairs, 2]
        inputs = padded_batch(sequences, self.args.device)
        inputs["ref_chosen_logps"], inputs["ref_rejected_logps"] = reference.T
        sigmoid_loss = self.compute_loss(lambda **_: scores, inputs)
        self._metrics["train"]["sigmoid_loss"].append(sigmoid_loss.item())

        # Rated pairs are left out of the SFT term: their chosen side is the model's own text.
        unrated = [position for position, index in enumerate(batch) if not self.pairs[index].rated]
        step_tokens = count_trained_tokens([self.pairs[index].chosen for index in step if not self.pairs[index].rated])
        nll_loss = -scores.log_probs[unrated].sum() / max(step_tokens, 1)
        share_of_step = len(batch) / len(step)
        return share_of_step * sigmoid_loss + self.nll_weight * nll_loss, share_of_step
