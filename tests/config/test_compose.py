import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import yaml

from fctrain.config.compose import RECIPES, load_config, sweep
from fctrain.errors import FctrainError

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_composes_and_opens_with_its_command(name):
    config = load_config([f"recipe={name}", "run_dir=x"])
    assert config.data.train or config.environment.name
    assert re.search(rf"fctrain train (--multirun )?recipe=(\w+,)?{name}\b", RECIPES[name].read_text().splitlines()[0])


def test_a_users_recipe_builds_on_a_shipped_one_and_yields_to_the_command_line(tmp_path):
    recipe = tmp_path / "我的 recipe.yml"
    recipe.write_text("\ufeffdefaults: [smoke, _self_]\r\nsft: {learning_rate: 3e-4, epochs: 7}\r\n")
    config = load_config([f"recipe={recipe}", "run_dir=2031", "sft.epochs=9"])
    assert (config.model.name, config.sft.learning_rate, config.sft.epochs, config.run_dir) == (
        "tiny-random",
        3e-4,
        9,
        "2031",
    )


@pytest.mark.parametrize(
    ("value", "paths"),
    [
        ("数据/训练.jsonl", ["数据/训练.jsonl"]),
        ("my data (1).json", ["my data (1).json"]),
        ("~/lang=zh/a.json", ["~/lang=zh/a.json"]),
        ("'甲,乙.json'", ["甲,乙.json"]),
        ("[甲.jsonl, b.jsonl]", ["甲.jsonl", "b.jsonl"]),
        ("[{path: 甲.jsonl, rows: 5},demo]", ["甲.jsonl", "demo"]),
    ],
)
def test_paths_need_no_quotes(value, paths):
    assert [source.path for source in load_config(["run_dir=x", f"data.train={value}"]).data.train] == paths


def test_a_sweep_is_every_combination():
    configs = sweep(["recipe=smoke", "run_dir=r", "seed=range(2)", "curriculum=staged,mixed"])
    assert [(config.seed, len(config.curriculum)) for config in configs] == [(0, 3), (0, 1), (1, 3), (1, 1)]
    assert configs[1].run_dir == "r/seed=0,curriculum=mixed"


@pytest.mark.parametrize(
    "words", [["--cfg", "recipe=smoke"], ["recipe=smoke", "--cfg", "job"], ["seed=1", "-c", "job", "recipe=smoke"]]
)
def test_cfg_prints_the_settings(fctrain, words):
    code, out, _ = fctrain("train", *words)
    assert code == 0 and "name: tiny-random" in out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sft.learning_rat=1", "Did you mean sft.learning_rate?"),
        ("+sft.epoch=1", "Did you mean sft.epochs?"),
        ("sft.epochs=many", "sft.epochs=many"),
        ("packing=dense", "'tree' or 'none'"),
        ("recipe=quick", "one of generalist_small"),
        ("model=Qwen/Qwen2.5-7B", "use model.name="),
        ("seed=1,2", "--multirun"),
        ("data.train=absent.jsonl", "absent.jsonl: there is no such file"),
        ("data.train=null", "There is no data"),
        ("model.name=/no/such/model", "/no/such/model is not a folder"),
        ("report_to=abacus", "report_to=abacus"),
        ("init_from=/no/such/run", "not a finished run"),
        ("adapter.target_modules=[nothing]", "adapter.target_modules"),
        ("resume_from=checkpoint-8", "no interrupted stage"),
        pytest.param(
            "recipe=qwen2_5_7b",
            "needs a CUDA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has one"),
        ),
    ],
)
def test_a_mistake_gets_one_clear_message_and_leaves_the_folder_usable(fctrain, tmp_path, override, message):
    code, out, err = fctrain("train", "recipe=smoke", f"run_dir={tmp_path}", override)
    assert (code, out) == (2, "") and message in err
    assert not (tmp_path / "stages").exists()


def test_the_wheel_carries_its_configs_and_recipes(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    script = "from fctrain.config.compose import *; config = load_config(['recipe=smoke', 'run_dir=x'])\n"
    script += "print(RECIPES['smoke'], config.adapter.rank)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == f"{tmp_path}/fctrain/recipes/smoke.yaml 4\n"
    assert {"qwen.jinja", "conversations.yaml", "report.html.jinja"} <= {path.name for path in tmp_path.rglob("*")}


def test_a_recipe_that_tunes_its_stages_takes_another_curriculum():
    for name, stages in (("mixed", ["mixed"]), ("none", [])):
        assert list(load_config(["recipe=quickstart", f"curriculum={name}", "run_dir=x"]).curriculum) == stages


STAGED = ["single_turn", "multi_turn", "multi_step"]


def test_tuning_a_stage_means_the_staged_curriculum(tmp_path):
    def stages(*words, recipe="qwen2_5_7b"):
        return list(load_config([f"recipe={recipe}", f"run_dir={tmp_path / 'run'}", *words]).curriculum)

    assert stages() == ["cumulative_1", "cumulative_2", "cumulative_3"]
    assert stages("curriculum.mixed.epochs=3") == stages("stages.mixed.epochs=3", recipe="quickstart") == ["mixed"]
    assert stages("curriculum.multi_step.epochs=3") == STAGED
    (tmp_path / "own.yaml").write_text("defaults: [qwen2_5_7b, _self_]\ncurriculum: {multi_step: {epochs: 3}}")
    assert stages(recipe=tmp_path / "own.yaml") == STAGED


@pytest.mark.parametrize("recipe", ["quickstart", "generalist_small", "qwen2_5_7b"])
def test_a_runs_settings_give_its_own_curriculum(tmp_path, recipe):
    config = load_config([f"recipe={recipe}", f"run_dir={tmp_path}"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False))
    again = load_config([f"recipe={tmp_path / 'config.yaml'}"])
    assert again == config and list(again.curriculum) == list(config.curriculum)


def test_only_the_smoke_recipe_needs_no_run_dir():
    assert load_config(["recipe=smoke"]).run_dir == "runs/smoke"
    assert load_config(["recipe=smoke", "run_dir=x"]).run_dir == "x"
    with pytest.raises(FctrainError, match="run_dir=DIR"):
        load_config(["recipe=quickstart"])


def test_a_curriculum_may_list_built_in_and_new_stages():
    config = load_config(["run_dir=x", "stages.easy.rows=[single_turn]", "curriculum=[easy,mixed]"])
    assert config.curriculum == ("easy", "mixed") and config.stages["easy"].rows == ("single_turn",)


def test_a_setting_of_a_stage_that_is_not_trained_gets_a_warning(caplog):
    load_config(["run_dir=x", "curriculum=mixed", "stages.multi_step.epochs=3"])
    assert "stages.multi_step has no effect" in caplog.text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+sfd.epochs=1", "There is no setting sfd.epochs. Did you mean sft.epochs?"),
        ("~sft.epoch", "Did you mean sft.epochs?"),
        ("drills.new_value=1", "Did you mean augment.new_values?"),
        ("stages.multistep.epochs=1", "stages.multistep.rows is missing"),
        ("curriculum=stage", "choose one of staged, cumulative, mixed, none"),
        ("curriculum=[mixed,mixed]", "twice"),
        ("augment=all", "takes one of generalist, none"),
        ("drills=all", "takes one of generalist, none"),
        ("seed.low=1", "seed"),
        ("data.train.0.rows=1", "data.train is a list of 0"),
        ("~seed=3", "seed is 0"),
        ("seed=${absent}", "absent"),
        ("seed", "seed"),
        ("model.name=???", "model.name"),
        ("augment.held_out=maybe", "augment.held_out=maybe: Input should be a valid boolean"),
    ],
)
def test_a_mistaken_override_is_explained(override, message):
    with pytest.raises(FctrainError) as error:
        load_config(["run_dir=x", override])
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sft: {epoch: 1}", "Did you mean sft.epochs?"),
        ("[a, b]", "must be a YAML mapping"),
        ("sft: {", "line 1"),
        ("defaults: smoke", "must be a list"),
        ("defaults: [smok, _self_]", "no recipe or preset smok"),
        ("defaults: [{override /model: 3}]", "in `defaults`"),
        ("defaults: [{override /model: huge}]", "model= takes one of"),
    ],
)
def test_a_mistaken_recipe_is_explained(tmp_path, text, message):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(FctrainError) as error:
        load_config(["run_dir=x", f"recipe={tmp_path / 'own.yaml'}"])
    assert message in str(error.value)
