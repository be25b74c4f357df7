"""`fctrain.train`, `plan` and `load_run`, called as a program would call them."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from datasets import Dataset, DatasetDict
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fctrain
from fctrain.cli.main import main
from fctrain.training import pipeline
from tests.samples import FEEDINGS, TWO_REQUESTS, feeds, json_lines, row, says, user, write_rows
from tests.trainers import adapter_bytes, read

ROWS = [row(user(f"喂 {n}"), feeds(f"{n}") if n % 3 else says("No.")) for n in range(30)]
QUICK = {"dpo.rounds": 0, "eval.max_new_tokens": 4}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fctrain.train("smoke", tmp_path_factory.mktemp("api") / "run", data=ROWS, settings=QUICK)


def test_a_run_has_typed_results_and_is_a_path(run):
    assert [stage.name for stage in run.stages] == ["base", "sft:single_turn"]
    assert run.accuracy == run.stages[-1].test.accuracy == read(run.path / "metrics.json")["stages"][-1]["accuracy"]
    assert run.stages[-1].change.baseline == "base"
    assert fctrain.load_run(run) == run == fctrain.load_run(run.adapter)


def test_rows_a_file_and_a_dataset_train_the_same_adapter_on_any_thread(run, tmp_path, capsys):
    async def in_a_notebook():
        return fctrain.train("smoke", tmp_path / "a", data=Dataset.from_list(ROWS), settings=QUICK)

    from_dataset = asyncio.run(in_a_notebook())
    with ThreadPoolExecutor(1) as pool:
        file = write_rows(tmp_path / "数据, ${x}.jsonl", ROWS)
        from_file = pool.submit(fctrain.train, "smoke", tmp_path / "b", data=file, settings=QUICK).result()
    assert adapter_bytes(from_dataset.path)[0] == adapter_bytes(from_file.path)[0] == adapter_bytes(run.path)[0]
    assert capsys.readouterr().out == ""


def test_a_run_on_rows_in_memory_continues_from_its_config_and_refuses_other_rows(run, capsys):
    assert main(["train", f"recipe={run.path / 'config.yaml'}"]) == 0
    assert "Continuing" in capsys.readouterr().err
    with pytest.raises(fctrain.FctrainError, match="holds a different run"):
        fctrain.train("smoke", run.path, data=ROWS[1:], settings=QUICK)
    assert json_lines((run.path / "data/train-1.jsonl").read_text()) == ROWS


def test_plan_takes_a_dataset_dicts_splits_and_tools_in_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bare = [{"messages": example["messages"]} for example in ROWS]
    splits = DatasetDict(train=Dataset.from_list(bare[:20]), test=Dataset.from_list(bare[20:]))
    plan = fctrain.plan("smoke", data=splits, tools=ROWS[0]["tools"], settings=QUICK | {"data.validation_size": 0})
    assert (plan.rows["train"], plan.rows["test"], plan.stages[0].steps) == (20, 10, 3)
    assert json.loads(json.dumps(plan.as_dict()))["stages"][0]["name"] == "sft:single_turn"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": [ROWS[0], {"messages": 1}]}, "<data>:2"),
        ({"data": []}, "has no rows"),
        ({"settings": {"sft.epoch": 1}}, "Did you mean sft.epochs?"),
        ({"settings": ["dpo.rounds=0"]}, "settings must be a dict"),
        ({"run_dir": "/dev/null/run"}, "/dev/null/run"),
    ],
)
def test_a_mistake_raises_fctrain_error(tmp_path, arguments, message):
    with pytest.raises(fctrain.FctrainError, match=message):
        fctrain.train(**{"recipe": "smoke", "run_dir": tmp_path} | arguments)


def test_load_run_imports_no_torch(run):
    script = f"import sys, fctrain; fctrain.load_run({str(run.path)!r}).accuracy; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_run_and_evaluate_give_one_model_one_accuracy(learned_run, tmp_path):
    """The cap on cases falls inside a conversation, and the learned model passes some turns and fails others."""
    settings = {"init_from": learned_run, "adapter.rank": 16, "sft.learning_rate": 1e-6, "dpo.rounds": 0}
    settings |= {"eval.max_cases": 7, "eval.max_new_tokens": 60, "data.validation_size": 0}
    run = fctrain.train("smoke", tmp_path, data=ROWS[:2], test=[*FEEDINGS, TWO_REQUESTS, *ROWS[2:8]], settings=settings)
    [scored] = fctrain.evaluate(run.path / "held_out/test.jsonl", run).models
    assert 0 < run.accuracy < 1
    assert (scored.accuracy, scored.cases, scored.interval) == (run.accuracy, 7, run.stages[-1].test.interval)
    assert run.stages[0].test.cases == 7
    assert json_lines((run.path / "held_out/unscored/test.jsonl").read_text())


def test_a_tracker_gets_one_lasting_log_with_continuing_steps_and_the_scores(tmp_path, monkeypatch):
    settings = QUICK | {"dpo.rounds": 1, "report_to": "tensorboard"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline.Pipeline, "run_dpo_round", Mock(side_effect=KeyboardInterrupt))
        fctrain.train("smoke", tmp_path, data=ROWS, settings=settings)
    run = fctrain.train("smoke", tmp_path, data=ROWS, settings=settings)

    log = EventAccumulator(str(tmp_path / "logs")).Reload()
    sft_steps, dpo_steps = (stage.steps for stage in run.stages[1:])
    assert [event.step for event in log.Scalars("train/loss")] == list(range(1, sft_steps + dpo_steps + 1))
    assert [event.step for event in log.Scalars("eval/accuracy")] == [0, sft_steps, sft_steps + dpo_steps]
    assert [event.value for event in log.Scalars("test/accuracy")] == pytest.approx([s.accuracy for s in run.stages])
