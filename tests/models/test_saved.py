"""Local models, as `fctrain eval` opens them."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fctrain.chat.model import Request
from fctrain.config.settings import AdapterConfig
from fctrain.errors import FctrainError
from fctrain.models.local.adapters import load_with_new_adapter, save_adapter
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.models.local.saved import find_saved
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, open_chat_model
from tests.architectures import save_architecture
from tests.families import save_tokenizer
from tests.samples import ONE_CALL, PARALLEL, case_of, checked, write_rows

REQUESTS = [Request(checked(ONE_CALL).before(1))]


@pytest.fixture(scope="module")
def run(tmp_path_factory, open_tiny, tiny_folder):
    """A run folder in format 1, with a random adapter in the chatml dialect, and that adapter's reply."""
    folder, base = tmp_path_factory.mktemp("run"), open_tiny(dialect="chatml")
    record = json.loads((Path(__file__).parents[1] / "release" / "format_1" / "run.json").read_text())
    model = load_with_new_adapter(base, AdapterConfig.model_validate(record["config"]["adapter"]), 0)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter)
    save_adapter(model, folder / "final")
    base.tokenizer.save_pretrained(folder / "final")
    shutil.copytree(tiny_folder, folder / "base")
    record["config"]["model"]["dialect"], record["fingerprints"]["the model's files"] = "chatml", base.fingerprint()
    (folder / "run.json").write_text(json.dumps(record))
    return folder, LocalModel(base, load_for_generation(base, folder / "final"), 8, 10**5).reply(REQUESTS)


def replies(folder, **settings):
    return open_chat_model(ModelSpec(str(folder)), ModelSettings(8, device="cpu", **settings)).reply(REQUESTS)


def test_a_run_its_adapter_and_a_copy_of_that_are_one_model(run, tmp_path):
    folder, expected = run
    for opened in (folder, folder / "final", shutil.copytree(folder / "final", tmp_path / "copy")):
        assert replies(opened) == expected
    with pytest.raises(FctrainError, match="cannot write the chatml dialect"):
        replies(folder / "base", dialect="chatml")


def test_a_missing_or_changed_model_or_another_dialect_is_refused(run, tmp_path):
    with pytest.raises(FctrainError, match="holds no model"):
        replies(tmp_path)
    folder = shutil.copytree(run[0], tmp_path / "run")
    with pytest.raises(FctrainError, match="trained in the chatml dialect"):
        replies(folder, dialect="qwen")
    with (folder / "base" / "model.safetensors").open("ab") as weights:
        weights.write(b"0")
    with pytest.raises(FctrainError, match="not those that"):
        replies(folder)
    shutil.rmtree(folder / "final")
    with pytest.raises(FctrainError, match="no final adapter"):
        replies(folder)


def test_a_case_beyond_the_window_does_not_fail_the_other_cases(fctrain, tiny_folder, tmp_path):
    cases = write_rows(tmp_path / "cases.jsonl", [case_of("a"), case_of("b", input="long " * 2000), case_of("c")])
    flags = ("--max-length", 1000, "--max-new-tokens", 4, "--out", tmp_path, "--json")
    code, out, _ = fctrain("eval", cases, "--model", tiny_folder, *flags)
    [model] = json.loads(out)["models"]
    assert (code, model["failures"], model["output_tokens"]) == (1, {"malformed": 2}, 8)
    assert "exceed the window" in model["results"][1]["error"]


def test_an_adapter_outside_a_run_names_its_base_models_revision(run, tmp_path, monkeypatch):
    adapter = shutil.copytree(run[0] / "final", tmp_path / "adapter")
    config = json.loads((adapter / "adapter_config.json").read_text())
    (adapter / "adapter_config.json").write_text(json.dumps(config | {"revision": "v2"}))
    monkeypatch.setattr(
        "fctrain.models.local.saved.open_model",
        lambda config, *_, **__: SimpleNamespace(**vars(config), added_tokens=()),
    )
    assert find_saved(str(adapter), ModelSettings()).base.revision == "v2"


def test_any_adapter_of_a_run_is_shown_in_its_dialect(run, fctrain, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [ONE_CALL])
    assert "<|tool_call|>" in fctrain("data", "show", rows, "--model", run[0] / "final")[1]


def test_a_history_that_the_dialect_cannot_render_leaves_only_its_case_unanswered(fctrain, tiny_folder, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [PARALLEL])
    model = save_architecture("llama", tmp_path / "model", save_tokenizer(tmp_path / "model", "llama3_1", tiny_folder))
    flags = "--model", model, "--dialect", "llama3", "--max-new-tokens", 2, "--out", tmp_path / "out"
    code, out, _ = fctrain("eval", rows, *flags)
    assert code == 1 and "1 unanswered: The llama3 dialect has no parallel calls." in out
