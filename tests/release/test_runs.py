"""Run folders of release 6d3b1a7 open and continue.

The archive holds `fctrain train recipe=smoke` as that release left it: finished, and at three moments on the way.
Never regenerate it.
"""

import json
import tarfile
from pathlib import Path

import pytest
from safetensors.torch import load_file

from fctrain import Agent, FctrainError, load_run
from fctrain.demo.tools import DEMO_TOOLBOX
from tests.trainers import read

STAGES = ["base", "sft:single_turn", "sft:multi_turn", "sft:multi_step", "dpo:1", "dpo:2"]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("runs_6d3b1a7.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def key_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return {path}.union(*(key_paths(child, (*path, key)) for key, child in children))


def assert_same_training(run, finished):
    """Another CPU rounds differently, so this compares values and not bytes."""
    for stage in run.glob("stages/*/history.json"):
        ours, theirs = read(stage), read(finished / stage.relative_to(run))
        assert [step["loss"] for step in ours] == pytest.approx([step["loss"] for step in theirs], rel=1e-3)
    ours, theirs = (load_file(folder / "final/adapter_model.safetensors") for folder in (run, finished))
    assert max((ours[name] - theirs[name]).abs().mean() for name in theirs) < 1e-4


def test_a_finished_run_opens_unchanged_with_its_accuracy_over_all_cases(released, fctrain):
    folder = released / "finished"
    before = files_of(folder)
    run = load_run(folder)
    assert [stage.name for stage in run.stages] == STAGES
    base = run.stages[0].test
    assert (base.passed, base.cases, base.accuracy) == (1, 11, 1 / 11)  # the release reported 0 of 10
    assert sum(score.cases for score in base.by_stage.values()) == 11

    [row] = json.loads(fctrain("compare", folder, "--json")[1])["runs"]
    assert (row["stage"], row["sft_steps"], row["cases"]) == ("dpo:2", 13, 11)
    scored = json.loads(
        fctrain("eval", folder / "held_out/test.jsonl", "--model", folder, "--json", "--out", released / "eval")[1]
    )
    assert (scored["models"][0]["accuracy"], scored["models"][0]["cases"]) == (run.accuracy, 11)
    assert fctrain("export", folder, "--to", "merged", "--out", released / "merged")[0] == 0
    assert Agent(folder, DEMO_TOOLBOX, max_new_tokens=2).ask("Hello").messages[0]["content"] == "Hello"
    assert files_of(folder) == before


def test_running_a_finished_run_again_trains_nothing_and_keeps_every_key(released, fctrain):
    folder = released / "finished"
    weights, metrics = (folder / "final/adapter_model.safetensors").read_bytes(), read(folder / "metrics.json")
    (folder / "trained_prompt.json").unlink()  # as in a run that is older still
    code, _, err = fctrain("train", f"recipe={folder / 'config.yaml'}", f"run_dir={folder}")
    assert code == 0 and " steps." not in err and "damaged" not in err
    assert (folder / "final/adapter_model.safetensors").read_bytes() == weights
    assert (folder / "trained_prompt.json").exists()
    upgraded = read(folder / "metrics.json")
    assert key_paths(metrics) <= key_paths(upgraded)
    assert upgraded["stages"][-1]["pairs"] == metrics["stages"][-1]["pairs"]


@pytest.mark.parametrize(
    ("name", "notice"),
    [
        ("in_sft", "sft:multi_turn: continuing after step 2"),
        ("in_mining", "dpo:1: 1 sampled pairs, 11 by rule"),
        ("in_dpo", "dpo:2: continuing after step 2"),
    ],
)
def test_an_interrupted_run_continues_to_the_releases_result(released, fctrain, name, notice):
    code, _, err = fctrain("train", "recipe=smoke", f"run_dir={released / name}")
    assert code == 0 and notice in err and "sft:single_turn: 51 rows" not in err
    assert [stage.name for stage in load_run(released / name).stages] == STAGES
    assert_same_training(released / name, released / "finished")


def test_lost_files_of_an_interrupted_run_are_made_again_and_its_other_stages_are_kept(released, fctrain):
    folder = released / "in_dpo"
    (folder / "stages/sft-multi_step/adapter/adapter_model.safetensors").unlink()
    pairs = folder / "stages/dpo-2/pairs.jsonl"
    pairs.write_bytes(b"".join(pairs.read_bytes().splitlines(keepends=True)[:9]))
    code, _, err = fctrain("train", "recipe=smoke", f"run_dir={folder}")
    assert code == 0 and "dpo:2: continuing after step 2" in err and not (folder / "replaced").exists()
    assert load_run(folder).stages[-1].pairs.total == 12
    assert_same_training(folder, released / "finished")


def test_a_finished_run_that_lost_its_final_adapter_says_so(released):
    (released / "finished/final/adapter_model.safetensors").write_bytes(b"")
    with pytest.raises(FctrainError, match="The command that trained the run restores it"):
        load_run(released / "finished")


def test_a_round_that_the_release_turned_down_stays_turned_down(released, fctrain):
    """Its rule counted a failed reply after a tool's result, but not one that passed."""
    folder = released / "in_dpo"

    def set_validation(stage, passed):
        path = folder / "stages" / stage / "results.jsonl"
        lines = [json.loads(line) for line in path.read_bytes().splitlines()]
        for kind in passed:
            line = next(line for line in lines if (line["split"], line["kind"]) == ("validation", kind))
            line |= {"passed": True, "failure": None}
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))

    set_validation("sft-multi_step", ["call"])
    set_validation("dpo-1", ["reply"])  # a tie by today's accuracy, which would promote it
    assert fctrain("train", "recipe=smoke", f"run_dir={folder}")[0] == 0
    sft, first_round = load_run(folder).stages[3:5]
    assert sft.validation.accuracy == first_round.validation.accuracy and not first_round.promoted


def test_the_smoke_recipe_trains_what_the_release_trained(released, fctrain):
    assert fctrain("train", "recipe=smoke", f"run_dir={released / 'new'}")[0] == 0
    assert_same_training(released / "new", released / "finished")
