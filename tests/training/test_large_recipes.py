"""The recipes for 7B and 8B models, with a tiny model and a few rows under the real names on a stand-in for the Hub.

Only the sizes and the device are overridden. The curriculum, the augmentation and the rounds are each recipe's own.
"""

import math
import shutil

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from fctrain.config.changes import changed_settings, continue_with
from fctrain.config.compose import RECIPES, earlier_config, load_config
from fctrain.demo.conversations import DEMO_SOURCES
from fctrain.runs.digests import adapter_digest
from fctrain.runs.folder import RunFolder
from fctrain.training.corpus import load_corpus
from tests.architectures import save_architecture
from tests.families import save_tokenizer
from tests.hub import go_offline, serving_hub, use_hub
from tests.hub_data import DATA_SETS, make_it_ask_back, publish_data_sets
from tests.trainers import read

LARGE_RECIPES = [name for name in RECIPES if name.startswith("qwen")]


@pytest.fixture(scope="module")
def published(tmp_path_factory, tiny_folder):
    root, tokenizer = tmp_path_factory.mktemp("hub"), AutoTokenizer.from_pretrained(tiny_folder)
    model = make_it_ask_back(AutoModelForCausalLM.from_pretrained(tiny_folder), tokenizer)
    with serving_hub() as hub:
        for name in ("Qwen/Qwen2.5-7B-Instruct", "Qwen/Qwen2.5-7B"):
            if name == "Qwen/Qwen2.5-7B":  # The base model has never seen the call tags.
                model.lm_head.weight.data[tokenizer.convert_tokens_to_ids(["<tool_call>", "</tool_call>"])] = 0
            model.save_pretrained(root / name)
            tokenizer.save_pretrained(root / name)
            hub.publish("models", name, root / name)
        qwen3 = root / "Qwen/Qwen3-8B"
        tokenizer = save_tokenizer(qwen3, "qwen3", tiny_folder)
        model = AutoModelForCausalLM.from_pretrained(save_architecture("qwen3", qwen3, tokenizer))
        make_it_ask_back(model, tokenizer).save_pretrained(qwen3)
        hub.publish("models", "Qwen/Qwen3-8B", qwen3)
        publish_data_sets(hub, root)
        yield hub


@pytest.fixture
def hub(published, monkeypatch, tmp_path):
    use_hub(monkeypatch, published, tmp_path / "cache")
    published.requests.clear()
    return published


def shrunk(recipe):
    """The command-line words that run a recipe on a CPU, with little data."""
    config = load_config([f"recipe={recipe}", "run_dir=unused"])
    words = [f"recipe={recipe}", "runtime.device=cpu", "eval.max_new_tokens=4", "general_chat.check=false"]
    words += [
        "dpo.mining.max_prompts=3",
        "dpo.mining.min_pairs=0",
        f"general_chat.rows={min(2, config.general_chat.rows)}",
    ]
    for index, source in enumerate(config.data.train):
        if source.path in DEMO_SOURCES:
            # The first stage needs single turns, which otherwise come from general chat.
            words.append(f"data.train.{index}.rows={1 if config.general_chat.rows else 8}")
    if config.environment.name:
        return [*words, "environment.tasks=train:3", "data.validation_size=1", "data.test_size=1"]
    return [*words, "data.validation_size=4", "dpo.mining.share=0.4"]


@pytest.mark.parametrize("recipe", LARGE_RECIPES)
def test_a_recipe_runs_from_the_hub_and_continues_offline(fctrain, hub, monkeypatch, tmp_path, recipe):
    run = RunFolder(tmp_path / "run")
    words = [*shrunk(recipe), f"run_dir={run.path}"]
    config = load_config(words)
    code, _, err = fctrain("train", *words)
    assert code == 0, err
    assert not any("tool_calling" in path for path in hub.requests)

    base, *stages = read(run.metrics)["stages"]
    rounds = [stage for stage in stages if "pairs" in stage]
    assert [stage["name"] for stage in rounds] == [f"dpo:{number + 1}" for number in range(config.dpo.rounds)]
    assert [stage["name"] for stage in stages[: -len(rounds)]] == [f"sft:{name}" for name in config.curriculum]
    assert len({adapter_digest(run.stage(stage["name"]).adapter) for stage in stages}) == len(stages)
    for stage in rounds:  # The model never calls a tool, so each round mines missed calls from its own samples.
        assert stage["pairs"]["sampled"] > 0 and stage["first_sigmoid_loss"] == pytest.approx(math.log(2), abs=0.02)
    if not config.environment.name:
        assert (base["validation"]["calls"]["accuracy"], base["validation"]["declines"]["accuracy"]) == (0, 1)

    last_round = run.stage(rounds[-1]["name"])
    trained = adapter_digest(last_round.adapter)
    shutil.rmtree(last_round.path)
    run.metrics.unlink()
    go_offline(monkeypatch)
    hub.requests.clear()
    code, _, err = fctrain("train", *words)
    assert code == 0, err
    assert adapter_digest(last_round.adapter) == trained and hub.requests == []


def test_the_generalist_reads_every_source_and_only_the_episodes_with_a_user(hub):
    corpus = load_corpus(load_config([*shrunk("qwen2_5_7b_generalist"), "run_dir=unused"]))
    rows = [row for rows in corpus.parts().values() for row in rows]
    assert corpus.dropped == [] and all(any(name in row.file for row in rows) for name in DATA_SETS)
    episodes = [row.item for row in corpus.train if "EnvScaler" in row.file]
    assert {call.arguments["pen"] for episode in episodes for call in episode.calls()} == {"goats", "hens", "pigs"}


def test_a_generalist_run_that_began_without_the_episodes_continues_without_them():
    given = load_config(["recipe=qwen2_5_7b_generalist", "run_dir=unused"])
    stored = earlier_config(given)
    assert ["EnvScaler" in str(config.data.train) for config in (stored, given)] == [False, True]
    assert changed_settings(stored, continue_with(stored, given)) == []
