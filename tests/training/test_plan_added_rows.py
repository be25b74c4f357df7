"""`fctrain plan` counts the rows that a run adds to its data: those of general chat and of rehearsal."""

import json
from types import SimpleNamespace

import pytest

from fctrain.training.rehearsal import most_steps, steps_with_rehearsal
from tests.trainers import smoke


def test_rows_of_general_chat_and_of_rehearsal_are_counted(fctrain):
    def plan(*words):
        usual = "recipe=smoke", "data.train=[{path:demo,rows:30}]", "curriculum=mixed", "dpo.rounds=1"
        usual += "dpo.mining.max_prompts=4", "dpo.mining.min_pairs=0", "dpo.mining.samples=1", "dpo.rows_per_step=3"
        return json.loads(fctrain("plan", *usual, *words, "--tflops", "1", "--json")[1])

    before, after = plan(), plan("general_chat.rows=12", "general_chat.rows_with_tools=4", "dpo.rehearsal_weight=1")
    (sft_before, dpo_before), (sft, dpo) = before["stages"], after["stages"]
    assert (sft["rows"] - sft_before["rows"], sft["steps"] - sft_before["steps"]) == (16, 2)
    assert (dpo_before["rehearsal_rows"], dpo["rehearsal_rows"]) == (0, 4) and dpo["rehearsal_tokens"] > 0
    (base_before, _, round_before), (base, _, round_) = before["time"]["stages"], after["time"]["stages"]
    assert base["generation_seconds"] > base_before["generation_seconds"]
    assert round_["training_seconds"] > round_before["training_seconds"]


@pytest.mark.parametrize(("most_pairs", "rows"), [(9, 0), (9, 40), (30, 12)])
def test_the_most_steps_of_a_round_are_those_of_its_worst_number_of_pairs(most_pairs, rows):
    settings, pair = smoke("dpo.epochs=2").dpo, SimpleNamespace(id="pair")
    rounds = [steps_with_rehearsal([pair] * count, ["row"] * rows, settings, "") for count in range(1, most_pairs + 1)]
    assert most_steps(most_pairs, rows, settings) == max(map(len, rounds))
