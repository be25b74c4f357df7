from fctrain.data.structure import Structure
from fctrain.training.curriculum import plan_curriculum, plan_steps
from tests.trainers import smoke

ROWS = {Structure.SINGLE_TURN: list("abcd"), Structure.MULTI_TURN: [], Structure.MULTI_STEP: list("XY")}


def test_stages_come_in_order_with_their_own_settings_and_replay(caplog):
    config = smoke("curriculum.multi_step.replay=0.5", "curriculum.multi_step.learning_rate=0.5")
    first, last = plan_curriculum(ROWS, config)
    assert (first.name, first.windows, first.settings) == ("sft:single_turn", list("abcd"), config.sft)
    assert (last.name, last.windows[:2], last.replayed, last.settings.learning_rate) == (
        "sft:multi_step",
        ["X", "Y"],
        2,
        0.5,
    )
    assert set(last.windows[2:]) < set("abcd")
    assert "Skipping sft:multi_turn: it has no rows" in caplog.text


def test_a_mixed_curriculum_is_one_stage():
    [stage] = plan_curriculum(ROWS, smoke("curriculum=mixed"))
    assert stage.windows == list("abcdXY")


def test_rows_that_no_stage_takes_are_warned_of(caplog):
    assert len(plan_curriculum(ROWS, smoke("curriculum.multi_step.epochs=0"))) == 1
    assert "No SFT stage trains on the 2 multi_step rows" in caplog.text


def test_each_epoch_takes_each_row_once():
    steps = plan_steps(10, smoke("sft.epochs=2.5", "sft.rows_per_step=4").sft, "seed")
    order = [index for step in steps for index in step]
    assert list(map(len, steps)) == [4] * 6 + [1]
    assert sorted(order[:10]) == sorted(order[10:20]) == list(range(10))
    assert order[:10] != order[10:20]
