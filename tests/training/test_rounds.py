"""Rehearsal, the schedule that spans stages, promotion by a paired test, and pairs by reward."""

import re
import shutil

import pytest
import torch

import fctrain as library
from fctrain.chat.conversation import Assistant, Conversation, ToolCall, User
from fctrain.chat.model import Reply
from fctrain.data.structure import Structure, structure_of
from fctrain.demo.conversations import demo_conversations
from fctrain.evaluation.answers import Answer
from fctrain.evaluation.cases import Case
from fctrain.evaluation.grading import grade_answers
from fctrain.evaluation.metrics import summarize
from fctrain.evaluation.readers.tasks import case_of_task
from fctrain.training.curriculum import _has_decline, plan_curriculum, plan_steps, report_unreached_rows
from fctrain.training.pairs import DpoPair
from fctrain.training.promotion import reason_to_refuse
from fctrain.training.rehearsal import steps_with_rehearsal
from fctrain.training.task_mining import mine_attempts
from fctrain.training.trainers import DpoTrainer, SftTrainer
from tests.orders import ASK, CANCEL, CANCEL_TASK, DONE, LOOK, SETUP, Orders, attempt, checked
from tests.samples import feeds, row, says, user
from tests.trainers import (
    UNCLIPPED,
    adapted,
    adapter_bytes,
    encoded_pairs,
    first_step,
    job_for,
    move_from_reference,
    random_pairs,
    random_rows,
    read,
    smoke,
)


@pytest.mark.parametrize(("tree", "budget"), [(True, 9), (True, 10_000), (False, 120)])
def test_rehearsal_adds_an_sft_gradient_to_the_weighted_dpo_gradient(open_tiny, tmp_path, tree, budget):
    base, pairs, rows = open_tiny(tree), encoded_pairs(random_pairs(0)), random_rows(0, 9)

    def step(make, count):
        model = adapted(base)
        trainer = make(model, job_for(base, tmp_path, [list(range(count))], tokens_per_pass=budget))
        if isinstance(trainer, DpoTrainer):
            trainer.reference = trainer.log_probs()
        move_from_reference(model)
        return first_step(trainer)

    alone = UNCLIPPED.dpo.model_copy(update={"nll_weight": 0})
    mixed = alone.model_copy(update={"preference_weight": 0.5, "rehearsal_weight": 0.3})
    dpo_log, dpo = step(lambda model, job: DpoTrainer(model, pairs, job, alone), len(pairs))
    sft_log, sft = step(lambda model, job: SftTrainer(model, rows, job, UNCLIPPED.sft), len(rows))
    log, both = step(lambda model, job: DpoTrainer(model, pairs, job, mixed, rows), len(pairs) + len(rows))
    assert (both - 0.5 * dpo - 0.3 * sft).norm() / both.norm() < 1e-5
    assert log["loss"] == pytest.approx(0.5 * dpo_log["loss"] + 0.3 * sft_log["loss"], rel=1e-5)
    assert log["rewards/margins"] == pytest.approx(dpo_log["rewards/margins"], abs=1e-5)


def test_the_cumulative_curriculum_takes_the_shuffles_steps_and_keeps_declines_level():
    rows = demo_conversations(400, "train", 0)
    by_structure = {structure: [row for row in rows if structure_of(row) == structure] for structure in Structure}
    stages = plan_curriculum(by_structure, smoke("curriculum=cumulative", "sft.scheduler=linear"))
    steps = [len(plan_steps(len(stage.windows), stage.settings, "seed")) for stage in stages]
    assert steps == [stage.shared_schedule.steps for stage in stages] == [5, 8, 37]
    assert [len(set(map(structure_of, stage.windows))) for stage in stages] == [1, 2, 3]
    for stage in stages:
        share = sum(map(_has_decline, stage.windows)) / len(stage.windows)
        assert share == pytest.approx(sum(map(_has_decline, rows)) / len(rows), abs=0.01)
    rates = [
        stage.shared_schedule.factor(step) for stage, count in zip(stages, steps, strict=True) for step in range(count)
    ]
    assert rates[:14] == pytest.approx([1 / 3, 2 / 3] + [1] * 12) and rates[-1] == pytest.approx(1 / 37)


@pytest.mark.parametrize(("words", "share"), [((), 0.19), (("sft.epochs=1.4",), 0), (("curriculum=mixed",), 0)])
def test_rows_that_no_step_reaches_are_counted(caplog, words, share):
    rows = [Conversation((User(f"{number}?"), Assistant("Yes."))) for number in range(1000)]
    config = smoke("curriculum=cumulative", *words)
    stages = plan_curriculum({structure: [] for structure in Structure} | {Structure.SINGLE_TURN: rows}, config)
    report_unreached_rows(stages, config)
    found = re.search(r"(\d+) of the 1000 rows are in no step", caplog.text)
    assert (int(found[1]) if found else 0) == pytest.approx(1000 * share, rel=0.15)  # 0.9 * 0.85 * 0.25 are missed


def test_stages_and_rounds_hand_their_optimizer_on_and_resume_to_the_same_bytes(tmp_path):
    settings = {"curriculum": "cumulative", "dpo.shared_schedule": True, "dpo.rehearsal_weight": 1, "eval.max_cases": 2}
    settings |= {"dpo.promotion": "paired", "dpo.scheduler": "linear", "dpo.warmup": 0.0, "eval.max_new_tokens": 4}
    run = library.train("smoke", tmp_path / "whole", settings=settings)
    folders = [run.folder.stage(stage.name) for stage in run.stages[1:]]
    counts = [int(torch.load(folder.optimizer)["state"][0]["step"]) for folder in folders]
    steps = [stage.steps for stage in run.stages[1:]]
    assert counts == [steps[0], sum(steps[:2]), sum(steps[:3]), steps[3], sum(steps[3:])]
    assert [read(folder.history)[0]["learning_rate"] for folder in folders[3:]] == pytest.approx([1e-3, 5e-4])

    copy = shutil.copytree(run.path, tmp_path / "broken")
    shutil.rmtree(copy / "final")
    shutil.rmtree(copy / folders[4].path.relative_to(run.path))
    (copy / "metrics.json").unlink()
    (copy / folders[3].optimizer.relative_to(run.path)).write_bytes(b"damaged")
    library.train("smoke", copy, settings=settings)
    assert adapter_bytes(copy) == adapter_bytes(run.path)


def scored(missed, false):
    """Metrics on 30 calls and 30 declines, with the given indices of each wrong."""
    call, words = Assistant("", (ToolCall.of("f", {}),)), Assistant("No.")
    cases, answers = [], []
    for right, wrong, wrong_indices in ((call, words, missed), (words, call, false)):
        for index in range(30):
            cases.append(Case(str(len(cases)), Structure.SINGLE_TURN, Conversation((User("?"),)), right))
            answers.append(Answer((Reply("", wrong if index in wrong_indices else right),)))
    return summarize("model", grade_answers(cases, answers, None))


def test_a_paired_test_refuses_a_trade_of_errors_and_lets_noise_pass():
    paired, bare = smoke("dpo.promotion=paired").dpo, smoke().dpo
    before, traded, noisy = scored([], range(15)), scored(range(12), [0]), scored([3], range(1, 16))
    assert reason_to_refuse(before, traded, bare) is None
    assert "adds 12 missed calls" in reason_to_refuse(before, traded, paired)
    assert "validation went from" in reason_to_refuse(before, noisy, bare)
    assert reason_to_refuse(before, noisy, paired) is None
    assert "adds 8 failures" in reason_to_refuse(before, scored(range(4), range(19)), paired)


def mined_from(attempts, task, cls, base):
    answers = [Answer(tuple(made.replies), outcome=made.outcome) for made in attempts]
    settings = smoke().dpo.mining.model_copy(update={"samples": len(answers)})
    return mine_attempts([case_of_task(checked(task, cls))], answers, base, settings)


def test_a_failed_attempt_is_paired_with_the_reference_from_its_own_history(open_tiny):
    attempts = [attempt(ASK, CANCEL, DONE), *(attempt(LOOK, CANCEL, DONE) for _ in range(2))]
    mined = mined_from(attempts, CANCEL_TASK, Orders, open_tiny())
    [pair] = (pair.preference for pair in mined.pairs)
    assert mined.samples == {"passed": 1, "paired": 1, "surplus": 1}
    assert [call.name for call in pair.prompt.calls()] == ["get_order"]  # no reference solution has this lookup
    assert (pair.chosen[0].content, pair.rejected[0].calls[0].name, pair.rated) == (ASK, "cancel_order", False)
    graded = grade_answers([case_of_task(checked())], [Answer((), outcome=attempts[1].outcome)], None)
    assert graded[0].shown_attempt.decision_error == "false_call"


class Rewarded(Orders):
    def get_reward(self):
        return float(self._orders["A1"]["status"] == "cancelled")


UNSOLVED = {"setup": SETUP, "turns": [{"user": "Cancel A1."}]}


def test_without_a_reference_two_attempts_are_paired_by_reward(open_tiny):
    attempts = [attempt(*texts, task=UNSOLVED, cls=Rewarded) for texts in [(LOOK, "No."), (LOOK, CANCEL, DONE)]]
    [pair] = (pair.preference for pair in mined_from(attempts, UNSOLVED, Rewarded, open_tiny()).pairs)
    assert (pair.chosen[0].calls[0].name, pair.rejected[0].content, pair.rated) == ("cancel_order", "No.", True)
    assert not mined_from(attempts[:1] * 2, UNSOLVED, Rewarded, open_tiny()).pairs


def test_tasks_without_a_reference_are_mined_on_and_not_imitated():
    tasks = [UNSOLVED | {"setup": SETUP | {"number": number}} for number in range(10)]
    plan = library.plan("smoke", env=Rewarded, tasks=tasks, settings={"data.train": []}, tflops=1)
    assert (plan.rows["train"], plan.rows["mining"], [stage.name for stage in plan.stages]) == (
        0,
        9,
        ["dpo:1", "dpo:2"],
    )


def test_a_round_removes_a_planted_habit_and_harms_nothing_else(tmp_path):
    def rows(answer_to_thanks):
        requests = [("Feed the goats", feeds("goats")), ("Feed the hens", feeds("hens")), ("Thanks", answer_to_thanks)]
        made = [row(user(text + ending), turn) for text, turn in requests for ending in ("!", ".", "?", "")]
        return made + [row(user(f"Hello{ending}"), says("Done.")) for ending in ("!", ".", "?", "")]

    def failed_requests(run):
        [model] = library.evaluate(rows(says("Done.")), run, max_new_tokens=40).models
        return {result.case.prompt.requests()[0].strip("!.?") for result in model.results if not result.passed}

    settings = {"data.test_size": 0, "data.validation_size": 0, "adapter.rank": 16, "eval.max_new_tokens": 40}
    settings |= {"runtime.save_steps": 999, "runtime.save_replies": 256}
    sft = {"dpo.rounds": 0, "sft.epochs": 120, "sft.rows_per_step": 16, "sft.scheduler": "constant_with_warmup"}
    planted = library.train("smoke", tmp_path / "habit", data=rows(feeds("goats")), settings=settings | sft)
    assert failed_requests(planted) == {"Thanks"}

    dpo = {"init_from": str(planted.path), "curriculum": "none", "dpo.rounds": 1, "dpo.epochs": 15}
    dpo |= {"dpo.mining.share": 0.95, "dpo.mining.max_prompts": 16, "dpo.mining.min_pairs": 0}
    dpo |= {
        "dpo.mining.temperature": 0.1,
        "dpo.learning_rate": 2e-3,
        "dpo.rehearsal_weight": 4,
        "dpo.rows_per_step": 16,
    }
    mended = library.train("smoke", tmp_path / "round", data=rows(says("Done.")), settings=settings | dpo)
    assert set(mended.stages[-1].pairs.failures) == {"false_call"}
    assert not failed_requests(mended)


def test_each_rehearsal_row_is_trained_once_an_epoch_and_beside_its_own_pair():
    pairs = [DpoPair(case_id, "sampled", None) for case_id in "aab"]
    steps = steps_with_rehearsal(pairs, list("abcdefghi"), smoke("dpo.epochs=2", "dpo.rows_per_step=3").dpo, "seed")
    assert sorted(index for step in steps for index in step) == sorted([*range(12)] * 2)
    assert len(steps) == 6 and all((0 in step) == (3 in step) and (2 in step) == (4 in step) for step in steps)


@pytest.mark.parametrize(("tree", "budget"), [(True, 9), (False, 120)])
def test_comparing_the_first_difference_equals_cutting_both_sides_there(open_tiny, tmp_path, tree, budget):
    triples = [([5, 6, 7], [8, 9, 10, 11], [8, 9, 12]), ([5, 6], [13, 14], [15, 14, 16]), ([5], [8, 9], [8, 17, 18])]
    cut = [([5, 6, 7, 8, 9], [10], [12]), ([5, 6], [13], [15]), ([5, 8], [9], [17])]

    def gradient(triples, **changes):
        base = open_tiny(tree)
        model, job = adapted(base), job_for(base, tmp_path, [[0, 1, 2]], tokens_per_pass=budget)
        trainer = DpoTrainer(model, encoded_pairs(triples), job, UNCLIPPED.dpo.model_copy(update=changes))
        trainer.reference = trainer.log_probs()
        move_from_reference(model)
        return first_step(trainer)[1]

    whole_chosen_turns = gradient(triples, preference_weight=0)
    expected = gradient(cut, nll_weight=0) + whole_chosen_turns
    assert (gradient(triples, compare="first_difference") - expected).norm() / expected.norm() < 1e-5
