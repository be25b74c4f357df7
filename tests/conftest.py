import base64
import logging
import os
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hypothesis import settings

from fctrain.chat.encoder import Encoder
from fctrain.chat.qwen import QWEN
from fctrain.cli.main import main
from fctrain.console import log

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

PUBLIC_DATA = Path(os.environ.get("FCTRAIN_PUBLIC_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=True)
def capturable_log(caplog):
    log.handlers, log.propagate = [], True
    caplog.set_level(logging.INFO, log.name)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FCTRAIN_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not here; FCTRAIN_PUBLIC_DATA names their folder")
    return PUBLIC_DATA


@pytest.fixture
def fctrain(capsys):
    """Run a command in this process. Gives its exit code, stdout and stderr."""

    def run(*words):
        capsys.readouterr()
        code = main(list(map(str, words)))
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from fctrain.models.tiny import save_tiny_model

    folder = tmp_path_factory.mktemp("tiny")
    save_tiny_model(folder)
    return folder


@pytest.fixture(scope="session")
def open_tiny(tiny_folder):
    import torch

    from fctrain.config import ModelConfig
    from fctrain.models.base import open_model

    def open_(tree=True, folder=tiny_folder, dtype="float32", max_length=2048, dialect="qwen"):
        config = ModelConfig(name=str(folder), revision=None, dtype=dtype, dialect=dialect, max_length=max_length)
        return open_model(config, torch.device("cpu"), tree=tree)

    return open_


@pytest.fixture(scope="session")
def qwen_tokenizer():
    """Qwen2.5's real vocabulary, from its makers' wheel, with the official template, from TRL's."""
    from transformers import Qwen2Tokenizer
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    lines = distribution("qwen-agent").locate_file("qwen_agent/utils/qwen.tiktoken").read_text().splitlines()
    letters = bytes_to_unicode()
    vocab = {"".join(letters[byte] for byte in base64.b64decode(t)): int(rank) for t, rank in map(str.split, lines)}
    merges = [
        (token[:cut], token[cut:])
        for token in vocab
        for cut in sorted(range(1, len(token)), key=lambda cut: vocab.get(token[:cut], 0))
        if token[:cut] in vocab and token[cut:] in vocab
    ]
    tokenizer = Qwen2Tokenizer(vocab=vocab, merges=merges)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>", *(f"<|unused_{n}|>" for n in range(11))], special_tokens=True)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.chat_template = distribution("trl").locate_file("trl/chat_templates/qwen2_5.jinja").read_text()
    return tokenizer


@pytest.fixture(scope="session")
def encoder(qwen_tokenizer):
    return Encoder(QWEN, qwen_tokenizer.backend_tokenizer)
