"""One experiment-tracker log for a whole run, through the integrations that transformers offers as `report_to`.

Each stage has a trainer of its own, which would start a new log at step 0. So the trainers report to nothing, and the
run calls the integrations itself, with step numbers that continue from stage to stage.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations import (
    TensorBoardCallback,
    WandbCallback,
    get_available_reporting_integrations,
    get_reporting_integration_callbacks,
)

from fctrain.errors import FctrainError
from fctrain.runs.folder import RunFolder
from fctrain.runs.metrics import StageMetrics
from fctrain.training.distributed import DistributedContext


@dataclass
class Tracker:
    """Sends a run's metrics to experiment trackers such as TensorBoard, through transformers' callbacks for them.

    With no callbacks it does nothing, which is the case in every process but the main one.
    """

    callbacks: list[TrainerCallback] = field(default_factory=list)
    args: TrainingArguments | None = None
    state: TrainerState = field(default_factory=TrainerState)

    def log_step(self, step: int, values: Mapping[str, float]) -> None:
        self.state.global_step = step
        for callback in self.callbacks:
            callback.on_log(self.args, self.state, TrainerControl(), logs=dict(values))

    def log_scores(self, step: int, stage: StageMetrics) -> None:
        """Logs a stage's validation and test accuracies to the experiment trackers, at the run's step number `step`.

        The names start with `eval_` and `test_`, which transformers' callbacks turn into the groups eval/ and test/.
        """
        values = {}
        for prefix, scores in (("eval", stage.validation), ("test", stage.test)):
            values[f"{prefix}_accuracy"] = scores.accuracy
            values[f"{prefix}_call_accuracy"] = scores.calls.accuracy
            values[f"{prefix}_decline_accuracy"] = scores.declines.accuracy
        self.log_step(step, {name: value for name, value in values.items() if value is not None})


def require_installed(report_to: tuple[str, ...]) -> None:
    if unknown := set(report_to) - {"none", *get_available_reporting_integrations()}:
        raise FctrainError(f"report_to={min(unknown)} is not a tracker that is installed here.")


@contextmanager
def tracking(report_to: tuple[str, ...], folder: RunFolder, distributed: DistributedContext) -> Iterator[Tracker]:
    names = [name for name in report_to if name != "none"]
    if not names:
        yield Tracker()
        return
    # Every process makes the arguments, because making them sets up accelerate's shared state.
    args = TrainingArguments(
        output_dir=str(folder.logs), run_name=folder.path.resolve().name, use_cpu=distributed.device.type == "cpu"
    )
    kinds = get_reporting_integration_callbacks(names) if distributed.is_main else []
    tracker = Tracker([kind() for kind in kinds], args)
    for callback in tracker.callbacks:
        if isinstance(callback, TensorBoardCallback) and not callback.logging_dir:
            # By default, each start of the run would get a subfolder and a curve of its own.
            callback.logging_dir = str(folder.logs)
        callback.on_train_begin(args, tracker.state, TrainerControl(), model=None)
    try:
        yield tracker
    finally:
        for callback in tracker.callbacks:
            if isinstance(callback, WandbCallback):  # its on_train_end leaves the log open for the next run of a sweep
                import wandb

                wandb.finish()
            else:
                callback.on_train_end(args, tracker.state, TrainerControl(), model=None)
