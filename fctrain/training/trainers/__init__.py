"""TRL's SFT and DPO trainers, changed to take one whole optimizer step at a time.

whole_step.py has the base class, which runs a step's passes and sums their gradients. sft.py and dpo.py add the losses.
"""

from fctrain.training.trainers.dpo import DpoTrainer, EncodedPair
from fctrain.training.trainers.sft import LazySftTrainer, SftTrainer
from fctrain.training.trainers.whole_step import TrainingJob

__all__ = ["DpoTrainer", "EncodedPair", "LazySftTrainer", "SftTrainer", "TrainingJob"]
