from dataclasses import replace

import numpy as np
import pytest

from fctrain.chat.encoder import Encoded
from fctrain.models.local.adapters import load_with_new_adapter
from fctrain.training.trainers import SftTrainer
from fctrain.training.trainers.chat_penalty import ANSWER_TOKENS, ChatPenalty, start_of_answer
from tests.trainers import CHAT_PENALTY, UNCLIPPED, adapted, first_step, job_for, random_rows, stock_penalty

ROWS = random_rows(0, 3)


def step_with(penalty, model, base, folder, **runtime):
    job = replace(job_for(base, folder, [[0, 1, 2]], **runtime), chat_penalty=penalty)
    return first_step(SftTrainer(model, ROWS, job, UNCLIPPED.sft))


@pytest.mark.parametrize(("tree", "checkpointing"), [(True, False), (True, True), (False, True)])
def test_the_penalty_adds_the_weighted_kl_divergence_and_its_gradient(open_tiny, tmp_path, tree, checkpointing):
    base = open_tiny(tree)
    plain_logs, plain = step_with(None, adapted(base), base, tmp_path)
    logs, gradient = step_with(CHAT_PENALTY, adapted(base), base, tmp_path, activation_checkpointing=checkpointing)
    divergence, expected = stock_penalty(open_tiny(False))
    assert logs["general_chat_kl"] == pytest.approx(divergence, rel=1e-3)
    assert logs["loss"] - plain_logs["loss"] == pytest.approx(CHAT_PENALTY.weight * divergence, rel=1e-2)
    assert (gradient - plain - expected).norm() / expected.norm() < 1e-3


def test_a_model_that_equals_its_base_has_no_penalty(open_tiny, tmp_path):
    base = open_tiny()
    logs, _ = step_with(CHAT_PENALTY, load_with_new_adapter(base, UNCLIPPED.adapter, 0), base, tmp_path)
    assert logs["general_chat_kl"] == pytest.approx(0, abs=1e-6)


def test_every_row_is_used_before_one_is_repeated():
    penalty = ChatPenalty(range(10), 1.0)
    drawn = [row for step in range(5) for row in penalty.rows_of_step(step, "seed")]
    assert sorted(drawn[:10]) == list(range(10)) and drawn[10:] == drawn[:10]


def test_a_row_keeps_its_question_and_the_start_of_its_answer():
    row = start_of_answer(Encoded(np.arange(100, dtype=np.int32), np.arange(100) >= 30))
    assert (len(row), row.loss_mask.sum()) == (30 + ANSWER_TOKENS, ANSWER_TOKENS)
