"""Opening a model runs none of its code, and a damaged file gives an error that names it."""

import ast
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import fctrain
from fctrain.errors import FctrainError
from fctrain.models.local.adapters import check_adapter, load_with_adapter, save_adapter
from fctrain.models.local.embedder import Embedder
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, open_chat_model
from tests.trainers import adapted, smoke

OWN_CLASSES = {"AutoConfig": "own.Config", "AutoModel": "own.Model", "AutoModelForCausalLM": "own.Model"}


class TouchesFileWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def ran(tmp_path, monkeypatch):
    """The file that a model's own code would create. Any question about running that code is answered with yes."""
    monkeypatch.setattr("builtins.input", lambda _: "y")
    return tmp_path / "ran"


@pytest.fixture
def model(tiny_folder, tmp_path, ran):
    """A copy of the tiny model, with a Python file beside its weights."""
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(ran)!r}, 'w').close()\n")
    return folder


@pytest.fixture
def adapter(open_tiny, tmp_path):
    save_adapter(adapted(open_tiny()), tmp_path / "adapter")
    return tmp_path / "adapter"


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def open_folder(folder):
    return open_chat_model(ModelSpec(str(folder)), ModelSettings(device="cpu"))


@pytest.mark.parametrize("open_", [open_folder, lambda folder: Embedder(str(folder))], ids=["chat", "embedder"])
def test_a_model_that_needs_its_own_code_is_refused(model, ran, open_):
    update_json(model / "config.json", model_type="own", auto_map=OWN_CLASSES)
    with pytest.raises(FctrainError, match="needs Python code of its own"):
        open_(model)
    assert not ran.exists()


def test_a_tokenizer_that_needs_its_own_code_is_refused(model, ran):
    update_json(model / "config.json", model_type="own")
    update_json(model / "tokenizer_config.json", tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", None]})
    with pytest.raises(FctrainError, match="needs Python code of its own"):
        open_folder(model)
    assert not ran.exists()


def test_a_built_in_architecture_ignores_the_code_and_kernel_that_its_files_name(model, ran, open_tiny, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    update_json(model / "config.json", auto_map=OWN_CLASSES, attn_implementation="someone/kernel")
    assert open_tiny(tree=False, folder=model).load().config._attn_implementation == "sdpa"
    assert not ran.exists()


def test_pickled_weights_load_only_if_they_are_plain_tensors(model, adapter, ran):
    for safe, pickled in (
        (model / "model.safetensors", model / "pytorch_model.bin"),
        (adapter / "adapter_model.safetensors", adapter / "adapter_model.bin"),
    ):
        tensors = load_file(safe)
        torch.save(tensors, pickled)
        safe.unlink()
        open_folder(pickled.parent)
        torch.save(tensors | {"extra": TouchesFileWhenUnpickled(ran)}, pickled)
        with pytest.raises(FctrainError, match="not a file of plain tensors"):
            open_folder(pickled.parent)
        assert not ran.exists()


def drop_a_tensor(path):
    save_file(dict(list(load_file(path).items())[1:]), path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("adapter_model.safetensors", cut_in_half),
        ("adapter_model.safetensors", lambda path: path.write_bytes(b"")),
        ("adapter_model.safetensors", Path.unlink),
        ("adapter_model.safetensors", drop_a_tensor),
        ("adapter_config.json", cut_in_half),
        ("adapter_config.json", lambda path: path.write_text("[]")),
        ("adapter_config.json", lambda path: update_json(path, peft_type="UNKNOWN")),
        ("adapter_config.json", lambda path: update_json(path, r=3)),
        ("adapter_config.json", lambda path: update_json(path, megatron_config={"a": 1}, megatron_core="peft.own")),
    ],
)
def test_a_damaged_adapter_file_is_named(adapter, open_tiny, name, damage):
    damage(adapter / name)
    for open_ in (open_folder, lambda folder: load_with_adapter(open_tiny(), folder)):
        with pytest.raises(FctrainError, match=name) as raised:
            open_(adapter)
        assert str(adapter) in str(raised.value)


def test_truncated_base_weights_give_an_error_in_training_and_in_generation(model, open_tiny):
    cut_in_half(model / "model.safetensors")
    with pytest.raises(FctrainError, match=r"model\.safetensors is damaged"):
        check_adapter(open_tiny(folder=model), smoke().adapter)
    with pytest.raises(FctrainError, match="Cannot load the model's weights"):
        open_folder(model)


def test_every_call_that_loads_a_model_forbids_remote_code():
    calls = {}
    for path in Path(fctrain.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id="PeftModel" | "PeftConfig"))):
                    assert path.name == "loading.py", f"{path}:{node.lineno} should use attach_adapter."
                case ast.Call(func=ast.Attribute(value=ast.Name(id="GenerationConfig"))):
                    pass  # It reads only JSON.
                case ast.Call(func=ast.Attribute(attr="from_pretrained" | "from_config")):
                    calls[f"{path}:{node.lineno}"] = "trust_remote_code=False" in ast.unparse(node)
    assert calls
    assert [where for where, is_safe in calls.items() if not is_safe] == []
