import json
import shutil

import pytest

import fctrain as library
from fctrain.config.compose import config_from
from fctrain.exporting.check import choose_prompts
from fctrain.rollout.loading import load_environment
from fctrain.runs.digests import adapter_digest
from fctrain.training.corpus import load_corpus
from tests.orders import CANCEL_TASK, SETUP, Orders


class Generating(Orders):
    @classmethod
    def generate_task(cls, split, rng):
        first, second = CANCEL_TASK["turns"]
        return {"setup": SETUP, "turns": [first | {"user": f"Cancel A1, {rng.randrange(10**6)}."}, second]}


SETTINGS = {"data.train": [], "environment.tasks": "train:8", "data.validation_size": 2, "data.test_size": 3}
SETTINGS |= {"dpo.mining.max_prompts": 3, "dpo.rounds": 1, "curriculum": "mixed", "sft.epochs": 30}
SETTINGS |= {"adapter.rank": 16, "dpo.rehearsal_weight": 1, "runtime.save_steps": 99}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return library.train("smoke", tmp_path_factory.mktemp("tasks") / "run", env=Generating, settings=SETTINGS)


def test_a_run_trains_on_solutions_and_mines_fresh_tasks(run):
    base, sft, dpo = run.stages
    pairs = [json.loads(line) for line in run.folder.stage("dpo:1").pairs.read_text().splitlines()]
    assert (base.test.cases, base.validation.cases, sft.rows) == (3, 2, 8)
    assert sum(dpo.pairs.samples.values()) == 6 and pairs
    assert {pair["id"] for pair in pairs} <= {"train-9", "train-10", "train-11"}
    assert "of the test tasks done" in run.report.read_text()


def test_eval_gives_the_same_attempts_as_the_run(run):
    [model] = library.evaluate(run.folder.held_out("test"), run.path, env=Generating).models
    stored = [json.loads(line) for line in run.folder.stage(run.metrics.final).results.read_text().splitlines()]
    assert [(result.id, result.output) for result in model.results] == [
        (row["id"], row["output"]) for row in stored[2:]
    ]
    assert model.accuracy == run.accuracy


def test_a_continued_run_ends_with_the_same_adapter_and_refuses_other_tasks(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    (copy / "metrics.json").unlink()
    shutil.rmtree(copy / "final")
    shutil.rmtree(copy / run.folder.stage("dpo:1").path.relative_to(run.path))
    continued = library.train("smoke", copy, env=Generating, settings=SETTINGS)
    assert adapter_digest(continued.adapter) == adapter_digest(run.adapter)
    with pytest.raises(library.FctrainError, match="changed"):
        library.train("smoke", copy, env=Generating, settings=SETTINGS | {"environment.tasks": "train:9"})


def test_tasks_from_a_file_are_held_out_by_setup_and_words(tmp_path):
    tasks = [CANCEL_TASK | {"id": str(n), "setup": SETUP | {"customer": n // 2}} for n in range(20)]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    settings = SETTINGS | {"environment.name": "x:y", "environment.tasks": str(tmp_path / "tasks.json")}
    corpus = load_corpus(config_from("smoke", settings), environment=load_environment(Orders))
    customers = [{(row.number - 1) // 2 for row in rows} for rows in corpus.parts().values() if rows]
    assert len(customers) == 4 and sum(map(len, customers)) == 10 == len(set().union(*customers))


def test_plan_counts_tasks():
    plan = library.plan("smoke", env=Generating, settings=SETTINGS, tflops=1)
    assert (plan.rows["train"], plan.rows["mining"], plan.stages[-1].samples) == (8, 3, 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"environment.tasks": "test:5"}, "would train on held-out tasks"),
        ({"data.test": "demo"}, "scored on tasks"),
    ],
)
def test_settings_that_would_mislead_are_refused(settings, message):
    with pytest.raises(library.FctrainError, match=message):
        library.plan("smoke", env=Generating, settings=SETTINGS | settings)


def test_rows_that_repeat_a_held_out_task_are_not_trained_on(tmp_path):
    rows = library.synthesize(env=Generating, split="test", rows=5, out=tmp_path / "rows.jsonl").rows
    settings = SETTINGS | {"environment.name": "x:y", "data.train": str(tmp_path / "rows.jsonl")}
    corpus = load_corpus(config_from("smoke", settings), environment=load_environment(Generating))
    assert [problem.code for problem in corpus.dropped] == ["overlap"] * 3 and len(corpus.train) == 8 + 2
    with pytest.raises(library.FctrainError, match="takes no validation or test rows"):
        library.plan("smoke", env=Generating, test=rows, settings=SETTINGS)


def test_an_export_is_checked_on_the_runs_own_tasks(run, open_tiny):
    assert {prompt.tools[0].name for prompt in choose_prompts(run, open_tiny(), 4)} == {"cancel_order"}
