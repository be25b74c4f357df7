import logging
import os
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

    def open_(tree=True, folder=tiny_folder, device="cpu", **changes):
        settings = {"revision": None, "dtype": "float32", "dialect": "qwen", "max_length": 2048} | changes
        return open_model(ModelConfig(name=str(folder), **settings), torch.device(device), tree=tree)

    return open_


@pytest.fixture(scope="session")
def qwen_tokenizer():
    from scripts.speed import qwen

    return qwen.qwen_tokenizer()


@pytest.fixture(scope="session")
def encoder(qwen_tokenizer):
    return Encoder(QWEN, qwen_tokenizer.backend_tokenizer)


@pytest.fixture(scope="session")
def learned_run(tmp_path_factory):
    """A run of the tiny model that has learned to feed the goats, and then to say so in several ways."""
    from tests.samples import FED, ONE_CALL, feeds, result, row, says, user, write_rows

    folder = tmp_path_factory.mktemp("learned")
    rows = [
        row(user(f"Feed the goats{end}"), feeds("goats"), result('{"trough": "brimming"}'), says(words))
        for end, words in zip(("!", " now.", " <b>请</b>"), FED, strict=True)
    ]
    rows += [row(*first["messages"][:-1], says(words)) for first in rows[:] for words in FED]
    files = f"data.train={write_rows(folder / 'rows.jsonl', rows)} data.test={write_rows(folder / 'test.jsonl', [ONE_CALL])}"
    settings = "adapter.rank=16 sft.epochs=12 sft.rows_per_step=3 dpo.rounds=0 eval.max_new_tokens=60"
    words = (
        f"train recipe=smoke run_dir={folder / 'run'} {files} {settings} data.validation_size=0 runtime.save_steps=99"
    )
    assert main(words.split()) == 0
    return folder / "run"
