from fctrain.augment.step import StepAugmenter
from fctrain.data.structure import Structure
from fctrain.demo.conversations import demo_conversations
from fctrain.training.curriculum import SftStage, StepEncoder, plan_curriculum, plan_steps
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


def test_a_step_has_the_same_tokens_whichever_steps_were_encoded_before_it(encoder):
    config = smoke("augment=generalist", "augment/extra_requests=generalist", "sft.rows_per_step=2")
    rows = list(demo_conversations(12, "train", 0, parallel=True))
    stage = SftStage("sft:mixed", config.sft, rows, replayed=0)
    steps = StepEncoder(stage, encoder, 4096, config, StepAugmenter(config.augment, rows, rows[0].tools))
    with steps.encoding_ahead() as encode:
        resumed = [[row.ids.tolist() for row in encode(number)] for number in range(2, 6)]
    backwards = [[row.ids.tolist() for row in steps.encode(number)] for number in reversed(range(6))]
    assert resumed == backwards[::-1][2:]
