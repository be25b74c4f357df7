import math
import signal
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from fctrain.errors import FctrainError
from fctrain.models.local.adapters import load_with_new_adapter
from fctrain.runs.folder import StageFolder
from fctrain.runs.stage_store import StageRecord, StageStore, read_stage_record
from fctrain.training.curriculum import plan_steps
from fctrain.training.stage import chosen_drop_warning, train_stage
from fctrain.training.stopping import Terminated
from fctrain.training.trainers import DpoTrainer, EncodedPair, SftTrainer
from fctrain.training.trainers.chat_penalty import ChatPenalty
from tests.trainers import adapted, job_for, random_rows, read, smoke

ROWS = random_rows(0, 8)
PAIRS = [EncodedPair(chosen, rejected) for chosen, rejected in zip(ROWS[:4], ROWS[4:], strict=True)]


class StopAfter(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            raise KeyboardInterrupt


def fit(trainer, stage, resume_from=None):
    train_stage(
        trainer,
        StageStore(stage, read_stage_record(stage) if stage.record.exists() else StageRecord(None)),
        resume_from,
    )


def sft(base, stage):
    settings = smoke("sft.epochs=3", "sft.rows_per_step=1").sft
    job = job_for(base, stage.checkpoints, plan_steps(6, settings, "seed"), save_steps=4)
    return SftTrainer(adapted(base, dropout=0.3), ROWS[:6], job, settings)


def dpo(base, stage):
    return DpoTrainer(adapted(base), PAIRS, job_for(base, stage.checkpoints, [[0], [1], [2], [3]]), smoke().dpo)


def interrupted(make, base, folder, step):
    stage = StageFolder(folder)
    trainer = make(base, stage)
    trainer.add_callback(StopAfter(step))
    with pytest.raises(KeyboardInterrupt):
        fit(trainer, stage)
    return stage


def outcome(make, base, stage, resume_from=None):
    fit(make(base, stage), stage, resume_from)
    return read(stage.history), (stage.adapter / "adapter_model.safetensors").read_bytes()


@pytest.mark.parametrize(("make", "step"), [(sft, 8), (dpo, 2)])
def test_a_resumed_stage_has_the_steps_and_weights_of_an_unbroken_one(open_tiny, tmp_path, caplog, make, step):
    base = open_tiny()
    stage = interrupted(make, base, tmp_path / "broken", step)
    assert outcome(make, base, stage) == outcome(make, base, StageFolder(tmp_path / "whole"))
    assert f"continuing after step {step}" in caplog.text


def send_sigterm(trainer):
    signal.raise_signal(signal.SIGTERM)


def signal_another_process(trainer):
    trainer.terminated.set()


@pytest.mark.parametrize(
    ("make", "place", "step", "send", "message"),
    [
        (sft, "batch_loss", 1, send_sigterm, "had not finished a step"),
        (sft, "batch_loss", 3, send_sigterm, "saved after step 2"),  # dropout has drawn on the random state by then
        (sft, "batch_loss", 5, send_sigterm, "saved after step 4"),  # which has a checkpoint already
        (dpo, "_get_learning_rate", 1, send_sigterm, "saved after step 1"),  # the weights have changed by then
        (dpo, "_get_learning_rate", 4, send_sigterm, "is finished"),
        (dpo, "batch_loss", 3, signal_another_process, "saved after step 3"),
    ],
)
def test_sigterm_saves_the_last_whole_step(open_tiny, tmp_path, caplog, make, place, step, send, message):
    base, stage = open_tiny(), StageFolder(tmp_path / "stopped")
    trainer = make(base, stage)
    method = getattr(trainer, place)

    def with_signal(*arguments):
        if trainer.state.global_step + 1 == step:
            send(trainer)
        return method(*arguments)

    setattr(trainer, place, with_signal)
    with pytest.raises(Terminated, match=message):
        fit(trainer, stage)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if message != "is finished":
        fit(make(base, stage), stage)
    assert "saved" not in message or message.replace("saved", "continuing") in caplog.text
    stopped = read(stage.history), (stage.adapter / "adapter_model.safetensors").read_bytes()
    assert stopped == outcome(make, base, StageFolder(tmp_path / "whole"))


@pytest.mark.parametrize(("kind", "rows", "section"), [(SftTrainer, ROWS, "sft"), (DpoTrainer, PAIRS, "dpo")])
def test_muon_with_the_kl_penalty_resumes_to_the_same_bytes(open_tiny, tmp_path, kind, rows, section):
    base, config = open_tiny(), smoke(f"{section}.optimizer=muon")

    def make(base, stage):
        job = job_for(base, stage.checkpoints, [[0], [1], [2], [3]])
        job = replace(job, chat_penalty=ChatPenalty(ROWS[:7], weight=1.0))
        return kind(load_with_new_adapter(base, config.adapter, 0), rows, job, getattr(config, section))

    stage = interrupted(make, base, tmp_path / "broken", 2)
    assert outcome(make, base, stage) == outcome(make, base, StageFolder(tmp_path / "whole"))


@pytest.mark.parametrize(("kind", "rows", "section"), [(SftTrainer, ROWS, "sft"), (DpoTrainer, PAIRS, "dpo")])
def test_nf4_with_an_8_bit_optimizer_resumes_to_the_same_bytes(open_tiny, tmp_path, kind, rows, section):
    # bitsandbytes keeps the state of a small matrix in 32 bits, so the rank is high.
    base, config, made = open_tiny(quantization="nf4", dtype="bfloat16"), smoke("adapter.rank=64"), []
    settings = getattr(config, section).model_copy(update={"optimizer": "adamw_8bit"})

    def make(base, stage):
        job = job_for(base, stage.checkpoints, [[0], [1], [2], [3]])
        made.append(kind(load_with_new_adapter(base, config.adapter, 0), rows, job, settings))
        return made[-1]

    stage = interrupted(make, base, tmp_path / "broken", 2)
    assert outcome(make, base, stage) == outcome(make, base, StageFolder(tmp_path / "whole"))
    assert made[-1].model.get_decoder().layers[0].mlp.up_proj.base_layer.weight.dtype == torch.uint8
    assert torch.uint8 in {state["state1"].dtype for state in made[-1].optimizer.state.values()}
    assert {tensor.dtype for tensor in load_file(stage.adapter / "adapter_model.safetensors").values()} == {
        torch.float32
    }


@pytest.mark.parametrize("lost", ["*", "optimizer.pt", "no file"])
def test_a_half_written_checkpoint_is_skipped_and_refused_by_name(open_tiny, tmp_path, caplog, lost):
    base = open_tiny()
    stage = interrupted(sft, base, tmp_path / "broken", 9)
    for path in (stage.checkpoints / "checkpoint-8").glob(lost):
        path.unlink()
    if lost != "optimizer.pt":
        (stage.checkpoints / "checkpoint-8" / "adapter_model.safetensors").write_bytes(b"")
    with pytest.raises(FctrainError, match="checkpoint-8 is incomplete"):
        outcome(sft, base, stage, "checkpoint-8")
    with pytest.raises(FctrainError, match="has checkpoint-8, checkpoint-4"):
        outcome(sft, base, stage, "checkpoint-5")
    assert outcome(sft, base, stage) == outcome(sft, base, StageFolder(tmp_path / "whole"))
    assert "checkpoint-8, which is incomplete" in caplog.text and "continuing after step 4" in caplog.text


def test_the_reference_is_the_starting_adapter_and_not_the_base(open_tiny, tmp_path):
    base, stage = open_tiny(), StageFolder(tmp_path)
    start = dpo(base, stage)
    with start.model.disable_adapter():
        of_base = start.log_probs()
    history, _ = outcome(dpo, base, stage)
    assert history[0]["sigmoid_loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert history[0]["rewards/chosen"] == pytest.approx(0, abs=1e-5)
    assert read(stage.reference)["log_probs"] == start.log_probs()
    assert not torch.allclose(torch.tensor(of_base), torch.tensor(start.log_probs()), atol=0.1)


def test_a_wrong_reference_stops_the_round(open_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(DpoTrainer, "log_probs", lambda _: [[-1, -9]] * 4)
    with pytest.raises(FctrainError, match="not ln 2"):
        outcome(dpo, open_tiny(), StageFolder(tmp_path))


def test_a_saved_reference_is_used_for_the_same_pairs_and_for_no_others(open_tiny, tmp_path, monkeypatch):
    base = open_tiny()
    stage = interrupted(dpo, base, tmp_path, 1)
    saved = read(stage.reference)
    with monkeypatch.context() as patch:
        patch.setattr(DpoTrainer, "log_probs", lambda _: pytest.fail("the reference was computed again"))
        interrupted(dpo, base, tmp_path, 1)
    fit(DpoTrainer(adapted(base), PAIRS[::-1], dpo(base, stage).job, smoke().dpo), stage)
    assert torch.allclose(torch.tensor(read(stage.reference)["log_probs"]), torch.tensor(saved["log_probs"][::-1]))


def test_a_loss_that_is_not_finite_stops_before_anything_is_saved(open_tiny, tmp_path):
    stage = StageFolder(tmp_path)
    trainer = sft(open_tiny(), stage)
    trainer.model.get_output_embeddings().weight.data[0] = math.nan
    with pytest.raises(FctrainError, match="loss is nan at step 1"):
        fit(trainer, stage)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_falling_chosen_log_probability_is_warned_of_despite_perfect_accuracy():
    warning = chosen_drop_warning([{"rewards/chosen": -2.0, "rewards/accuracies": 1.0}], beta=0.1)
    assert "fell by 20.0" in warning and "100%" in warning
    assert chosen_drop_warning([{"rewards/chosen": 0.1, "rewards/accuracies": 1.0}], beta=0.1) is None
