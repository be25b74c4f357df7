"""A run with an environment and shared optimizers, continued after each kind of its files is damaged in turn."""

import random
import re
import shutil
from pathlib import Path

import pytest

import fctrain as library
from fctrain.files import write_json
from fctrain.runs.digests import adapter_digest
from fctrain.runs.record import ENVIRONMENT_REPLAYS, ENVIRONMENT_TOOLS
from fctrain.runs.stage_files import read_verdicts
from fctrain.training import pipeline
from tests.orders import CANCEL_TASK, READ_TASK, SETUP, Orders
from tests.samples import feeds, pair, user
from tests.trainers import read

TASKS = [
    task | {"id": f"{task['id']}-{number}", "setup": SETUP | {"customer": number}}
    for number in range(4)
    for task in (CANCEL_TASK, READ_TASK)
]
PAIRS = [pair([user(f"Feed pen {number}.")], feeds(f"{number}"), feeds("hens")) for number in range(2)]
SETTINGS = {"data.train": [], "data.validation_size": 1, "data.test_size": 1, "eval.max_new_tokens": 1}
SETTINGS |= {"curriculum": "cumulative", "sft.rows_per_step": 2, "general_chat.rows": 1, "runtime.save_steps": 1}
SETTINGS |= {"dpo.rounds": 2, "dpo.shared_schedule": True, "dpo.rehearsal_weight": 1, "dpo.rows_per_step": 1}
SETTINGS |= {"dpo.mining.max_prompts": 1, "dpo.mining.samples": 1, "dpo.mining.min_pairs": 0}
SETTINGS |= {"runtime.save_replies": 256}


def train(folder):
    return library.train("smoke", folder, env=Orders, tasks=TASKS, preferences=PAIRS, settings=SETTINGS)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A finished run, and a copy of it from the last step of its last round."""
    folder = tmp_path_factory.mktemp("runs")
    log_step = pipeline.Tracker.log_step

    def copy_at_each_step(tracker, step, values):
        log_step(tracker, step, values)
        if (folder / "run/stages/dpo-2/checkpoints/checkpoint-1").exists() and "loss" in values:
            restore(folder / "run", folder / "interrupted")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline.Tracker, "log_step", copy_at_each_step)
        train(folder / "run")
    (folder / "run").rename(folder / "finished")
    return folder


def restore(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target)


def files_by_kind(folder):
    """Files are of one kind if their paths differ only in a stage's name, a split or a number."""
    kinds = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.stat().st_size:
            name = path.relative_to(folder).as_posix()
            kinds.setdefault(re.sub(r"stages/[^/]+|\d+|validation|test", "*", name), []).append(name)
    return kinds


def flip_a_bit(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def truncate(path, rng):
    path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size)])


def delete(path, rng):
    path.unlink()


def test_each_kind_of_damage_ends_with_the_same_adapter_or_a_message_that_names_the_file(runs):
    kinds = {}
    for state in ("finished", "interrupted"):  # If both have a kind of file, the run that has work left is used.
        kinds |= {kind: (state, names) for kind, names in files_by_kind(runs / state).items()}
    assert {"*/optimizer.pt", "*/checkpoints/checkpoint-*/optimizer.pt", "*/samples/rank-*.jsonl"} < kinds.keys()
    refused = []
    for kind, (state, names) in kinds.items():
        rng = random.Random(kind)
        name, damage = rng.choice(names), rng.choice([flip_a_bit, truncate, delete])
        print(damage.__name__, name, "of the run that is", state)  # pytest shows this if the test fails
        damage(restore(runs / state, runs / "run") / name, rng)
        try:
            run = train(runs / "run")
        except library.FctrainError as error:
            assert Path(name).name in str(error)
            refused.append(name)
        else:
            assert adapter_digest(run.adapter) == adapter_digest(runs / "finished/final")
    assert set(refused) <= {"run.json"}  # all else can be made again


def test_an_optimizer_that_was_handed_on_is_trained_again_if_it_is_damaged(runs, caplog):
    run = restore(runs / "interrupted", runs / "run")
    shutil.rmtree(run / "stages/dpo-2/checkpoints")
    flip_a_bit(run / "stages/dpo-1/optimizer.pt", random.Random(0))
    assert adapter_digest(train(run).adapter) == adapter_digest(runs / "finished/final")
    assert "dpo-1/optimizer.pt is missing or damaged" in caplog.text


def cancel_without_a_refund(self, order_id: str) -> dict:
    """Cancels an order."""
    self._orders[order_id]["status"] = "cancelled"
    return {"refund": 0}


def cancel_to_another_status(self, order_id: str) -> dict:
    """Cancels an order."""
    self._orders[order_id]["status"] = "void"
    return {"refund": self._orders[order_id]["total"]}


def cancel_with_a_reason(self, order_id: str, reason: str = "") -> dict:
    """Cancels an order."""
    self._orders[order_id]["status"] = "cancelled"
    return {"refund": self._orders[order_id]["total"]}


def cancel_in_other_words(self, order_id: str) -> dict:
    """Cancels an order."""
    order = self._orders[order_id]
    order.update(status="cancelled")
    return {"refund": order["total"]}


def edit_the_class(monkeypatch, method):
    monkeypatch.setattr(method, "__name__", "cancel_order")
    monkeypatch.setattr(Orders, "cancel_order", method)


@pytest.mark.parametrize(
    ("method", "changed"),
    [
        (cancel_without_a_refund, ENVIRONMENT_REPLAYS),
        (cancel_to_another_status, ENVIRONMENT_REPLAYS),
        (cancel_with_a_reason, ENVIRONMENT_TOOLS),
    ],
)
def test_a_class_that_now_behaves_differently_is_refused(runs, monkeypatch, method, changed):
    edit_the_class(monkeypatch, method)
    with pytest.raises(library.FctrainError, match=f"{changed} changed"):
        train(restore(runs / "interrupted", runs / "run"))


@pytest.mark.parametrize("unrecorded", [(), (ENVIRONMENT_TOOLS, ENVIRONMENT_REPLAYS)])
def test_a_class_that_behaves_the_same_goes_on_even_in_an_earlier_releases_run(runs, monkeypatch, unrecorded):
    edit_the_class(monkeypatch, cancel_in_other_words)
    run = restore(runs / "interrupted", runs / "run")
    record = read(run / "run.json")
    for name in unrecorded:
        del record["fingerprints"][name]
    write_json(run / "run.json", record)
    assert adapter_digest(train(run).adapter) == adapter_digest(runs / "finished/final")


def test_a_case_has_one_digest_in_every_stage_and_no_other_case_has_it(runs):
    stages = [read_verdicts(path) for path in (runs / "finished").glob("stages/*/results.jsonl")]
    [digests] = {tuple(verdict.case_digest for verdict in verdicts) for verdicts in stages}
    assert all(digests) and len(set(digests)) == 2
