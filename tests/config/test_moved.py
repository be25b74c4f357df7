"""What worked at release 6d3b1a7 must give the same settings today.

released_6d3b1a7.jsonl was written by that release: never regenerate it. Its first line is the config that the release
stored for `run_dir=x`. Each other line has a command's overrides, and how its stored config differed from the first.
The commands cover every released recipe, preset and key.
"""

import json
from pathlib import Path

import pytest
import yaml

from fctrain.config.changes import changed_settings, continue_with
from fctrain.config.compose import config_from, earlier_config, load_config, sweep
from fctrain.config.moved import MOVED, config_from_stored
from fctrain.config.recipes import RECIPES
from fctrain.errors import FctrainError
from fctrain.training.given_data import with_given_data, with_given_tasks
from tests.samples import ONE_CALL

DEFAULTS, *COMMANDS = map(json.loads, Path(__file__).with_name("released_6d3b1a7.jsonl").read_text().splitlines())
STAGED = ("single_turn", "multi_turn", "multi_step")


def stored_by(command):
    values = dict(DEFAULTS)
    for key, value in command["differences"].items():
        values[key] = DEFAULTS[key] | value if isinstance(value, dict) and key != "curriculum" else value
    return values


def released(*overrides):
    return stored_by(next(command for command in COMMANDS if command["overrides"] == list(overrides)))


def compose(*overrides):
    return load_config([*overrides, "run_dir=x"])


def trained_settings(config):
    """The whole config, apart from the stages that are not in its curriculum."""
    return config.model_copy(update={"stages": {name: config.stages[name] for name in config.curriculum}})


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(command["overrides"])[:70])
def test_a_released_command_continues_its_run_with_the_same_settings(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.yaml").write_text(command.get("own.yaml", ""))
    stored, given = config_from_stored(stored_by(command)), compose(*command["overrides"])
    assert earlier_config(given).curriculum == stored.curriculum == tuple(stored_by(command)["curriculum"])
    continued = continue_with(stored, given)
    assert trained_settings(continued) == trained_settings(stored) and changed_settings(stored, continued) == []


def test_a_run_continues_after_its_shipped_recipe_has_changed(tmp_path, monkeypatch):
    stored = compose("recipe=smoke", "seed=3")
    (tmp_path / "smoke.yaml").write_text(RECIPES["smoke"].read_text().replace("rank: 4", "rank: 5"))
    monkeypatch.setitem(RECIPES, "smoke", tmp_path / "smoke.yaml")

    def changes(*overrides):
        return changed_settings(stored, continue_with(stored, compose("recipe=smoke", *overrides)))

    assert compose("recipe=smoke").adapter.rank == 5 and changes("seed=3") == []
    assert changes("seed=4") == ["seed was 3, and is now 4"]
    assert changes("seed=3", "adapter.rank=5") == ["adapter.rank was 4, and is now 5"]


def test_data_that_a_program_passes_also_applies_over_an_earlier_recipe(tmp_path, monkeypatch):
    def configure():
        config = config_from("smoke", {"run_dir": tmp_path, "environment.name": "shop"})
        with_data = with_given_data(config, {"train": [ONE_CALL]}, ONE_CALL["tools"])
        return with_given_tasks(*with_data, "shop", "tasks ${1}.jsonl")[0]

    stored = configure()
    (tmp_path / "smoke.yaml").write_text(RECIPES["smoke"].read_text().replace("rank: 4", "rank: 5"))
    monkeypatch.setitem(RECIPES, "smoke", tmp_path / "smoke.yaml")
    continued = continue_with(stored, configure())
    assert changed_settings(stored, continued) == []
    assert (continued.data, continued.environment) == (stored.data, stored.environment)


def test_each_renamed_key_reaches_its_new_setting():
    augment = config_from_stored(stored_by(max(COMMANDS, key=lambda command: len(command["overrides"])))).augment
    assert (augment.remove_tools, augment.join_requests, augment.merge_tool_lists) == (0.12, 0.13, 5)
    assert (augment.new_values, augment.list_values) == (0.21, 0.22)
    assert (augment.parallel_calls, augment.irrelevant_requests) == (0.23, 0.24)


@pytest.mark.parametrize(
    "overrides",
    [
        ["recipe=quickstart"],
        ["recipe=generalist_small"],
        ["curriculum=none"],
        ["recipe=qwen2_5_7b", "~curriculum.multi_turn"],
        ["curriculum=mixed", "+curriculum.multi_step={rows:[multi_step]}"],
    ],
)
def test_a_released_runs_config_yaml_is_a_recipe(tmp_path, overrides):
    values = released(*overrides)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    assert load_config([f"recipe={tmp_path / 'config.yaml'}"]) == config_from_stored(values)
    assert load_config([f"recipe={tmp_path / 'config.yaml'}", "curriculum=mixed"]).curriculum == ("mixed",)


def test_a_released_reviews_round_yaml_trains_no_sft_stage(tmp_path):
    values = released("recipe=generalist_small")
    kept = {key: value for key, value in values.items() if key not in ("run_dir", "curriculum", "resume_from")}
    recipe = {"defaults": [{"override /curriculum": "none"}, "_self_"], **kept}
    (tmp_path / "round.yaml").write_text(yaml.safe_dump(recipe))
    given, stored = compose(f"recipe={tmp_path / 'round.yaml'}"), config_from_stored(values | {"curriculum": {}})
    assert given.curriculum == () and continue_with(stored, given) == stored


def test_a_sweep_over_moved_keys_keeps_its_released_folder_names():
    configs = sweep(["run_dir=r", "drills=none,generalist", "+drills.foreign_requests=0.0,0.5"])
    found = [(config.augment.merge_tool_lists, config.augment.irrelevant_requests) for config in configs]
    assert found == [(1, 0.0), (1, 0.5), (4, 0.0), (4, 0.5)]
    assert configs[3].run_dir == "r/drills=generalist,_drills.foreign_requests=0.5"


def test_no_preset_masks_names_but_a_released_run_keeps_its_masking():
    stored = config_from_stored(released("augment=generalist"))
    assert compose("augment=generalist").augment.mask_names == 0
    assert continue_with(stored, compose("augment=generalist")).augment.mask_names == 0.3
    assert changed_settings(stored, continue_with(stored, compose("augment=generalist", "augment.mask_names=0"))) == [
        "augment.mask_names was 0.3, and is now 0.0"
    ]
    by_hand = compose("augment.mask_names=0.3")
    assert changed_settings(by_hand, continue_with(by_hand, compose()))


def test_a_run_keeps_its_curriculum_unless_the_user_chooses_one():
    def continued(stored, *overrides):
        return continue_with(stored, compose(*overrides)).curriculum

    staged, mixed = compose("curriculum=staged"), compose("curriculum=mixed")
    assert continued(staged, "recipe=qwen2_5_7b") == STAGED
    assert continued(mixed, "recipe=quickstart") == ("mixed",)
    assert continued(staged, "recipe=qwen2_5_7b", "curriculum=mixed") == ("mixed",)
    assert continued(mixed, "recipe=qwen2_5_7b", "stages.multi_step.epochs=3") == STAGED
    polish = "stages.polish.rows=[multi_step]"
    assert continued(compose("curriculum=staged", polish), "recipe=qwen2_5_7b", polish) == (*STAGED, "polish")
    assert continued(mixed, "recipe=qwen2_5_7b", polish) == compose("recipe=qwen2_5_7b", polish).curriculum
    assert changed_settings(staged, mixed) == [f"curriculum was {list(STAGED)}, and is now ['mixed']"]


def test_a_stored_config_is_read_literally_and_must_be_whole():
    config = config_from_stored(DEFAULTS | {"run_dir": "${seed}=1"})
    assert config.run_dir == "${seed}=1" and config_from_stored(config.model_dump(mode="json")) == config
    for broken in ([], {"run_dir": "x"}, DEFAULTS | {"seed": "many"}, DEFAULTS | {"drills": {"unknown": 1}}):
        with pytest.raises(FctrainError):
            config_from_stored(broken)


def test_the_manual_lists_every_moved_key():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text(encoding="utf-8")
    assert [name for name in MOVED if f"`{name}`" not in page] == []
