"""`config_from`, which the Python API composes with."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fctrain.config.compose import RECIPES, config_from, load_config
from fctrain.errors import FctrainError


def test_python_values_give_the_same_config_as_overrides():
    settings = {
        "run_dir": Path("runs/a"),
        "seed": np.int64(3),
        "dpo.rounds": 0,
        "sft": {"epochs": np.float64(0.5)},
        "dpo": {"mining.samples": 5},
        "curriculum": "mixed",
        "model": "smollm2_135m",
        "eval.max_cases": None,
        "drills": {"pool_rows": 2},
        "data": {
            "train": {"path": Path("a.jsonl"), "where": {"meta.reward": 1}},
            "test": ({"path": "b", "rows": 2}, "c"),
        },
    }
    overrides = ["run_dir=runs/a", "seed=3", "dpo.rounds=0", "sft.epochs=0.5", "dpo.mining.samples=5"]
    overrides += ["curriculum=mixed", "model=smollm2_135m", "eval.max_cases=null", "augment.merge_tool_lists=2"]
    overrides += ["data.train=[{path:a.jsonl,where:{meta.reward:1}}]", "data.test=[{path:b,rows:2},c]"]
    expected = load_config(["recipe=smoke", *overrides])
    assert config_from("smoke", settings) == config_from(RECIPES["smoke"], settings) == expected
    assert config_from(None, {"run_dir": "x"}) == load_config(["run_dir=x"])


@pytest.mark.parametrize(
    "text",
    [
        "数据/训练, 第一批",
        'it\'s "so"',
        "C:\\new\\",
        "${seed}",
        "\\${a}\\\\${b",
        "${drills.held_out}",
        "???",
        "null",
        "a=[1",
    ],
)
def test_a_string_is_literal_text(text):
    settings = {"run_dir": text, "data.folder": text, "data.test": [{"path": text, "where": {text: text}}]}
    config = config_from("smoke", settings)
    assert config.run_dir == config.data.folder == config.data.test[0].path == text
    assert config.data.test[0].where == {text: text}
    assert config_from("generalist_small", settings).data.train[0].path.startswith(f"{text}/glaive/")


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("smoke", {"sft": {"epoch": 1}}, "Did you mean sft.epochs?"),
        ("smoke", {"sft.epochs": object()}, "sft.epochs"),
        ("smoke", {"sft": 1}, "sft=1"),
        ("smoke", {"model": "a,b"}, "use model.name="),
        ("smoke", {"curriculum": ["mixed", "polish"]}, "stages.polish.rows"),
        ("smoke", ["seed=1"], "must be a dict"),
        (Path("absent.yaml"), {}, "neither a file nor one of"),
        (7, {}, "a name or a path"),
    ],
)
def test_bad_input_is_explained(recipe, settings, message):
    with pytest.raises(FctrainError) as error:
        config_from(recipe, settings)
    assert message in str(error.value)


def test_threads_compose_their_own_recipes_at_once(tmp_path):
    def seed_of(seed):
        (tmp_path / f"{seed}.yaml").write_text(f"seed: {seed}")
        return config_from(tmp_path / f"{seed}.yaml", {"run_dir": "x"}).seed

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(seed_of, range(8))) == list(range(8))


CALLERS_APP = """
import hydra
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from fctrain.config.compose import config_from

unset = version.getbase()
expected = config_from("smoke", {})
assert version.getbase() is unset and not GlobalHydra.instance().is_initialized()

store = ConfigStore.instance()
store.store("train", {"defaults": [{"recipe": "smoke"}, "_self_"], "theirs": 1})
store.store("smoke", {"flavour": "oak"}, group="recipe")
store.store("tiny", {"layers": 1}, group="model")

def check():
    theirs, stored = GlobalHydra.instance().hydra, repr(store.repo)
    assert config_from("smoke", {}) == expected
    assert GlobalHydra.instance().hydra is theirs and repr(store.repo) == stored and str(version.getbase()) == "1.2"
    print(hydra.compose("train").recipe.flavour)

with hydra.initialize(version_base="1.2"):
    check()

@hydra.main(config_name="train", version_base="1.2")
def main(_):
    check()

main()
"""


def test_a_callers_own_hydra_app_is_left_as_it_was(tmp_path):
    (tmp_path / "app.py").write_text(CALLERS_APP)
    done = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "oak\noak\n"), done.stderr
