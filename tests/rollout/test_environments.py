import asyncio
import json
import sqlite3
import threading
import uuid

import pytest
import yaml

from fctrain import FctrainError
from fctrain.data.sources import MemoryRows
from fctrain.errors import PromptTooLong, RequestError
from fctrain.rollout.attempt import Attempt, AttemptSettings, run_attempts
from fctrain.rollout.loading import load_environment
from fctrain.rollout.reference import load_tasks, task_warnings
from tests.orders import ASK, CANCEL, CANCEL_TASK, DONE, LOOK, READ_TASK, Orders, Player, attempt, checked
from tests.scripted import call

NOTE_TASK = {"turns": [{"user": "Note it.", "calls": [{"name": "note", "arguments": {"text": "a"}}]}]}


def problems_of(*tasks, cls=Orders):
    return [str(problem) for problem in load_tasks([MemoryRows(list(tasks))], load_environment(cls))[1]]


def with_turn(**changes):
    return READ_TASK | {"turns": [READ_TASK["turns"][0] | changes]}


def test_an_instance_keeps_one_thread_and_one_event_loop():
    class Notes:
        def __init__(self):
            self._database = sqlite3.connect(":memory:")  # it refuses any other thread

        async def reset(self):
            self._loop = asyncio.get_running_loop()
            self._database.execute("create table notes (text)")
            return "\nThe notebook is empty."

        @property
        def state(self):
            return self._database.execute("select * from notes").fetchall()

        async def note(self, text: str) -> str:
            """Saves a note."""
            assert asyncio.get_running_loop() is self._loop
            self._database.execute("insert into notes values (?)", [text])
            return json.dumps({"saved": text})

    outcome = attempt(call("note", text="a"), "Noted.", task=NOTE_TASK, cls=Notes).outcome
    assert outcome.verdict.passed
    assert [message.content for message in outcome.messages[:3:2]] == [
        "Note it.\nThe notebook is empty.",
        '{"saved": "a"}',
    ]


def test_attempts_advance_in_one_batch_and_release_their_threads():
    before = set(threading.enumerate())
    model, settings, task = Player(ASK, CANCEL, DONE), AttemptSettings(load_environment(Orders)), checked()
    attempts = [Attempt(task, model, settings) for _ in range(300)]
    run_attempts(attempts)
    assert all(made.outcome.verdict.passed for made in attempts)
    assert list(map(len, model.batches)) == [300] * 3
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize("error", [RequestError("refused"), PromptTooLong("too long")])
def test_one_refused_prompt_ends_one_attempt_and_no_tool_runs_twice(error):
    runs = []

    class Counted(Orders):
        def get_order(self, order_id: str) -> dict:
            """Looks an order up."""
            runs.append(order_id)
            return {}

    class Refusing(Player):
        def reply(self, requests):
            if any("long" in request.prompt.requests() and request.prompt.calls() for request in requests):
                raise error
            return super().reply(requests)

    tasks = [checked(with_turn(user=user), Counted) for user in ["short"] * 5 + ["long"] + ["short"] * 2]
    model, settings = Refusing(LOOK, "Open."), AttemptSettings(load_environment(Counted))
    attempts = [Attempt(task, model, settings) for task in tasks]
    runs.clear()
    run_attempts(attempts)
    refused = attempts.pop(5)
    assert len(runs) == 8 and all(made.outcome.verdict.passed for made in attempts)
    if isinstance(error, PromptTooLong):  # the model filled its own window, which must not shrink its denominator
        assert refused.outcome.verdict.failure == "no_answer"
    else:
        assert refused.error is error and refused.outcome is None


def test_a_broken_state_or_a_hanging_tool_is_an_error_and_not_a_failed_task():
    release = threading.Event()

    class Fragile(Orders):
        @property
        def state(self):
            return self.missing if self._orders["B2"]["status"] == "cancelled" else self._orders

        def wait(self) -> None:
            """Waits."""
            release.wait()

    broken = attempt(call("cancel_order", order_id="B2"), ASK, cls=Fragile)
    hanging = attempt(call("wait"), ASK, cls=Fragile, tool_timeout=0.05)
    release.set()
    assert broken.outcome is None and "Fragile: state raised AttributeError" in str(broken.error)
    assert hanging.outcome is None and "wait took more than 0.05 s" in str(hanging.error)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (READ_TASK | {"setup": {}}, "read: Orders: reset raised TypeError"),
        (with_turn(calls=[{"name": "get_ordr"}]), "read: turns[0].calls[0] fails: "),
        (with_turn(calls=[{"name": "get_order", "arguments": {"order_id": 1}}]), "must be a string"),
        (with_turn(calls=[{"name": "get_order", "arguments": {"order_id": "Z"}}]), "give the call `fails: true`"),
        (with_turn(calls=[{"name": "get_order", "params": {}}]), "turns[0].calls[0].params is not read"),
        (with_turn(say=["open"]), "turns[0].say is not read"),
        (with_turn(says=["open"], reply="Shipped."), "turns[0].reply would itself fail"),
        (with_turn(says=[" "]), "turns[0].says is blank"),
        (with_turn(user=None), "turns[0].user is missing"),
        (READ_TASK | {"says": ["open"]}, "says belongs inside one of the task's turns"),
        (READ_TASK | {"turns": []}, "turns is empty"),
        ({"id": "x", "turn": []}, "write turns"),
        (CANCEL_TASK, "its id is also that of <rows>:1"),
    ],
)
def test_a_faulty_task_is_named(task, message):
    [problem] = problems_of(CANCEL_TASK, task)
    assert problem.startswith("<rows>:2: ") and message in problem


def test_a_reference_call_may_be_meant_to_fail():
    assert not problems_of(with_turn(calls=[{"name": "get_order", "arguments": {"order_id": "Z"}, "fails": True}]))


def test_a_state_that_no_model_could_reach_again_is_refused():
    class RandomIds:
        def reset(self):
            self.state = []

        def note(self, text: str) -> None:
            """Saves a note."""
            self.state.append(uuid.uuid4().hex)

    class Shared:
        state = {}  # noqa: RUF012

        def reset(self):
            pass

        def note(self, text: str) -> None:
            """Saves a note."""
            self.state["note"] = text

    for cls, message in ((RandomIds, "two replays leave different states"), (Shared, "changed another's state")):
        [problem] = problems_of(NOTE_TASK, cls=cls)
        assert message in problem


def test_doubtful_tasks_are_warned_of():
    class Doubtful:
        def reset(self):
            pass

        def note(self, text: str) -> dict:
            """Saves a note."""
            return {"error": "full", "trace": uuid.uuid4().hex * 10}

    warnings = "\n".join(task_warnings([checked(NOTE_TASK, Doubtful)], 300))
    assert all(text in warnings for text in ("neither `state`", "returns an error", "over 300", "other results"))
    assert not list(task_warnings([checked()], 300))


def test_files_as_people_save_them_give_the_same_tasks(tmp_path):
    rows = [CANCEL_TASK, READ_TASK]
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    texts = {
        "a.jsonl": "\ufeff" + lines,
        "b.json": json.dumps({"tasks": rows}, indent=2),
        "c.YML": yaml.safe_dump(rows, sort_keys=False),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        tasks, problems = load_tasks([str(tmp_path / name)], load_environment(Orders))
        assert not problems and [task.task for task in tasks] == [checked(row).task for row in rows]


def test_generated_tasks_differ_by_split_and_only_training_tasks_by_seed():
    class Generating(Orders):
        @classmethod
        def generate_task(cls, split, rng):
            task = with_turn(user=f"{split} {rng.random()}") | {"language": rng.choice(["en", "zh"])}
            return {key: value for key, value in task.items() if key != "id"}

    environment = load_environment(Generating)

    def load(source, **options):
        return [task.task for task in load_tasks([source], environment, **options)[0]]

    assert [task.id for task in load("test:2")] == ["test-1", "test-2"]
    assert load("test:3") == load("test:5", seed=1)[:3]
    assert load("train:3") != load("train:3", seed=1)
    assert len(load("test:9", where={"language": "zh"})) == 9
    assert "generate_task" not in [tool.name for tool in checked(cls=Generating).opening.tools]
    with pytest.raises(FctrainError, match="has no generate_task"):
        load_tasks(["test:3"], load_environment(Orders))


def test_a_class_that_is_no_environment_is_refused_with_the_reason(tmp_path):
    file = tmp_path / "shop.py"
    file.write_text("class A:\n    def reset(self): ...\n    def helper(self, x): ...\nclass B: ...\n")
    for name, message in {
        f"{file}:A": r"A\.helper cannot be a tool.*needs a type hint",
        f"{file}:B": "has no reset",
        f"{file}:C": "has no class C. It has A",
        str(file): "FILE.py:Class",
        f"{tmp_path}/none.py:A": "Cannot load the environment",
    }.items():
        with pytest.raises(FctrainError, match=message):
            load_environment(name)
    with pytest.raises(FctrainError, match="not a Orders object"):
        load_environment(Orders())
