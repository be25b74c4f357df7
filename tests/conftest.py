import gc
import logging
import os
import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.cli.main import main
from fctrain.config import hydra_state
from fctrain.console import log
from tests.samples import FEEDINGS, ONE_CALL, write_rows

os.environ.setdefault("OMP_NUM_THREADS", "1")  # each core has a worker of its own

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
PUBLIC_DATA = Path(os.environ.get("FCTRAIN_PUBLIC_DATA", Path(__file__).parents[2] / "shared" / "data"))
# These take the longest. They start first, so that no worker is left with one of them at the end.
SLOW_FILES = ("test_launching.py", "test_large_recipes.py", "test_every_file.py", "test_parity.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(scope="session", autouse=True)
def frozen_libraries():
    """Each trainer collects garbage, which would otherwise walk all the objects of torch and transformers."""
    gc.freeze()


@pytest.fixture(scope="session")
def compositions():
    return {}


@pytest.fixture(autouse=True)
def remembered_compositions(request, monkeypatch, compositions):
    """Hydra is slow to merge a recipe with the presets, so only the tests of composing do that more than once."""
    compose = hydra_state.compose

    def compose_once(*arguments):
        key = repr(arguments)
        if key not in compositions:
            compositions[key] = pickle.dumps(compose(*arguments))
        return pickle.loads(compositions[key])

    if request.path.parent.name != "config" or request.path.name == "test_moved.py":
        monkeypatch.setattr(hydra_state, "compose", compose_once)


@pytest.fixture(autouse=True)
def capturable_log(caplog):
    log.handlers, log.propagate = [], True
    caplog.set_level(logging.INFO, log.name)


@pytest.fixture(scope="session", autouse=True)
def no_service_settings():
    with pytest.MonkeyPatch.context() as patch:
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
    from fctrain.demo.tiny_model import save_tiny_model

    folder = tmp_path_factory.mktemp("tiny")
    save_tiny_model(folder)
    return folder


@pytest.fixture(scope="session")
def open_tiny(tiny_folder):
    import torch

    from fctrain.config.settings import ModelConfig
    from fctrain.models.local.base import open_model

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
    folder = tmp_path_factory.mktemp("learned")
    data, test = write_rows(folder / "rows.jsonl", FEEDINGS), write_rows(folder / "test.jsonl", [ONE_CALL])
    words = f"train recipe=smoke run_dir={folder / 'run'} data.train={data} data.test={test} data.validation_size=0 "
    words += "adapter.rank=16 sft.epochs=70 sft.scheduler=constant_with_warmup dpo.rounds=0 eval.max_new_tokens=60 "
    assert main([*words.split(), "runtime.save_steps=99"]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    if not (chromium := shutil.which("chromium")) or not (driver := shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in [*FLAGS.split(), "disable-sync", "disable-dev-shm-usage", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture(params=[(390, 844), (1920, 1080)], ids=["phone", "desktop"])
def screen(browser, request):
    """The browser, with the window of a phone and then of a desktop."""
    width, height = request.param
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < height}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    yield browser
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
