"""Running the same command again on a run folder that is damaged, or that someone has changed."""

import json
import shutil
from unittest.mock import Mock

import pytest
import torch

from fctrain import FctrainError, load_run
from fctrain.cli.main import main
from fctrain.models.local.generation import LocalModel
from fctrain.runs.digests import adapter_digest
from fctrain.training import mining, pipeline, preflight, scoring
from fctrain.verify.verdict import Verdict
from tests.samples import feeds, row, says, user, write_rows
from tests.trainers import adapter_bytes, read

ROWS = [row(user(f"Feed pen {n}"), feeds(f"{n}") if n % 3 else says("No.")) for n in range(30)]
SMALL = ["recipe=smoke", "eval.max_new_tokens=4", "dpo.rounds=1", "dpo.mining.min_pairs=12", "model.dtype=auto"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A finished run, and a copy of it from the moment when its DPO round had saved step 2 of 3."""
    folder = tmp_path_factory.mktemp("runs")
    log_step = pipeline.Tracker.log_step

    def copy_in_last_step(tracker, step, values):
        log_step(tracker, step, values)
        if (folder / "finished/stages/dpo-1/checkpoints/checkpoint-2").exists() and "loss" in values:
            shutil.copytree(folder / "finished", folder / "interrupted")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline.Tracker, "log_step", copy_in_last_step)
        data = write_rows(folder / "rows.jsonl", ROWS)
        assert main(["train", *SMALL, f"data.train={data}", f"run_dir={folder / 'finished'}"]) == 0
    return folder


@pytest.fixture
def finished(runs, tmp_path):
    return shutil.copytree(runs / "finished", tmp_path / "run")


@pytest.fixture
def interrupted(runs, tmp_path):
    return shutil.copytree(runs / "interrupted", tmp_path / "run")


@pytest.fixture
def rerun(fctrain, runs, tmp_path):
    return lambda *overrides: fctrain(
        "train", *SMALL, f"data.train={runs / 'rows.jsonl'}", f"run_dir={tmp_path / 'run'}", *overrides
    )


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def adapter_bytes_in(folder):
    return (folder / "adapter_model.safetensors").read_bytes()


def assert_same_result(run, runs):
    assert adapter_bytes(run)[0] == adapter_bytes(runs / "finished")[0]
    assert read(run / "metrics.json") == read(runs / "finished/metrics.json")


def test_without_its_stages_a_run_still_refuses_other_settings(finished, rerun, runs):
    shutil.rmtree(finished / "stages")
    code, _, err = rerun("sft.learning_rate=0.5")
    assert code == 2 and "sft.learning_rate was 0.01, and is now 0.5" in err
    assert load_run(finished).adapter == finished / "final"
    code, _, err = rerun()
    assert code == 0 and "nothing is trained" in err and not (finished / "stages").exists()
    assert_same_result(finished, runs)


def test_a_run_that_fails_before_its_first_answer_takes_other_settings(rerun, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(LocalModel, "reply", Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory.")))
        assert rerun()[0] == 2
    assert rerun("model.max_length=2000", "dpo.rounds=0")[0] == 0


def test_without_its_record_a_run_is_refused_and_its_config_stays_true(finished, rerun):
    (finished / "run.json").unlink()
    config = (finished / "config.yaml").read_text()
    code, _, err = rerun("seed=1")
    assert code == 2 and "run.json is missing" in err
    assert (finished / "config.yaml").read_text() == config


def test_a_damaged_final_adapter_is_refused_by_readers_and_restored_by_a_rerun(finished, rerun, runs):
    truncate(finished / "final/adapter_model.safetensors")
    (finished / "final/tokenizer.json").unlink()
    (finished / "final/NOTES.md").write_text("mine")
    with pytest.raises(FctrainError, match=r"adapter_model\.safetensors is missing or is not the adapter"):
        load_run(finished)
    code, _, err = rerun()
    assert code == 0 and "is written again" in err and " steps." not in err
    assert_same_result(finished, runs)
    assert (finished / "final/tokenizer.json").exists() and (finished / "final/NOTES.md").read_text() == "mine"


@pytest.mark.parametrize(
    "name",
    [
        "metrics.json",
        "config.yaml",
        "stages/base/results.jsonl",
        "stages/sft-single_turn/adapter/adapter_model.safetensors",
        "stages/sft-single_turn/stage.json",
        "stages/dpo-1/history.json",
        "stages/dpo-1/pairs.jsonl",
    ],
)
def test_a_damaged_file_of_a_finished_run_is_made_again(finished, rerun, runs, name):
    truncate(finished / name)
    if (
        name.startswith("stages/") and "results" not in name
    ):  # Only training brings these back, which must be asked for.
        assert f"{name} is missing or damaged. The run is finished" in rerun()[2]
        (finished / "metrics.json").unlink()
    code, _, err = rerun()
    assert code == 0 and (name in err or "/" not in name)
    assert_same_result(finished, runs)
    assert (finished / name).stat().st_size == pytest.approx((runs / "finished" / name).stat().st_size, rel=0.1)


@pytest.mark.parametrize(
    "names",
    [
        ["dpo-1/checkpoints/checkpoint-2/complete.json"],
        ["dpo-1/reference.json"],
        ["dpo-1/pairs.jsonl", "dpo-1/samples/rank-0.jsonl"],
        ["sft-single_turn/results.jsonl", "sft-single_turn/replies/rank-0.jsonl"],
    ],
)
def test_a_damaged_file_of_an_interrupted_run_is_made_again_with_a_warning(interrupted, rerun, runs, names):
    for name in names:
        truncate(interrupted / "stages" / name)
    code, _, err = rerun()
    assert code == 0 and all(name.removesuffix("/complete.json") in err for name in names)
    assert_same_result(interrupted, runs)


def test_a_damaged_record_is_named(finished, rerun):
    (finished / "run.json").write_text('{"format_version": 2, "libraries": []}')
    code, _, err = rerun()
    assert code == 2 and "run.json is damaged" in err


def test_a_stage_that_comes_out_differently_takes_the_later_stages_and_final_with_it(finished, rerun, monkeypatch):
    before = adapter_bytes(finished)[0]
    shutil.rmtree(finished / "stages/sft-single_turn/adapter")
    (finished / "metrics.json").unlink()
    new_adapter = pipeline.load_with_new_adapter
    monkeypatch.setattr(pipeline, "load_with_new_adapter", lambda base, adapter, _: new_adapter(base, adapter, 99))
    code, _, err = rerun()
    assert code == 0 and "dpo-1 started from an adapter that has changed" in err
    run = load_run(finished)
    assert adapter_bytes(finished)[0] != before == adapter_bytes_in(finished / "replaced/1/final")
    assert adapter_bytes_in(finished / "replaced/1/stages/dpo-1/adapter") == before
    assert adapter_digest(run.adapter) == adapter_digest(run.folder.stage(run.metrics.final).adapter)


def test_a_continued_round_reads_its_pairs_back(interrupted, rerun, runs, monkeypatch):
    monkeypatch.setattr(mining, "mine", lambda *_: pytest.fail("the pairs were mined again"))
    code, _, err = rerun()
    assert code == 0 and "dpo:1: continuing after step 2" in err
    assert_same_result(interrupted, runs)


def test_verdicts_and_promotions_are_read_back_even_if_the_rules_have_changed(finished, rerun, monkeypatch):
    record = finished / "stages/dpo-1/stage.json"
    record.write_text(json.dumps(read(record) | {"promoted": False}))
    accuracies = [stage.accuracy for stage in load_run(finished).stages]
    monkeypatch.setattr("fctrain.evaluation.grading._judge_turns", lambda *_: Verdict())
    monkeypatch.setattr(scoring, "evaluate_stage", lambda *_: pytest.fail("a stage was scored again"))
    assert rerun()[0] == 0
    run = load_run(finished)
    assert [stage.accuracy for stage in run.stages] == accuracies and 1 not in accuracies
    assert run.metrics.final == "sft:single_turn"
    assert adapter_digest(run.adapter) == adapter_digest(finished / "stages/sft-single_turn/adapter")


def test_a_run_keeps_the_precision_that_auto_first_chose(interrupted, rerun, runs, monkeypatch):
    resolve = preflight.resolve_dtype
    monkeypatch.setattr(
        preflight, "resolve_dtype", lambda name, device: torch.bfloat16 if name == "auto" else resolve(name, device)
    )
    code, _, err = rerun()
    assert code == 0 and "This run began in float32" in err
    assert_same_result(interrupted, runs)
