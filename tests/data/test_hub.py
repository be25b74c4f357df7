"""Data sets on the Hub, which is played by a stand-in on the loopback interface."""

import shutil

import pytest

from fctrain.config.changes import changed_settings
from fctrain.data.sources import read_source
from fctrain.errors import FctrainError
from fctrain.training.corpus import load_corpus
from tests.hub import go_offline, serving_hub, use_hub
from tests.samples import feeds, row, user, write_rows
from tests.trainers import smoke

CARD = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: rows/first-*.jsonl}
  - {split: huge, path: rows/other.jsonl}
---
"""


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving_hub() as hub:
        use_hub(monkeypatch, hub, tmp_path / "cache")
        yield hub


@pytest.fixture
def publish(hub, tmp_path_factory):
    def publish_(pens_by_file, card=None, revision="main"):
        folder = tmp_path_factory.mktemp("data_set")
        for name, pen in pens_by_file.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_rows(folder / name, [row(user(pen), feeds(pen))])
        if card:
            (folder / "README.md").write_text(card)
        return hub.publish("datasets", "farm/feed", folder, revision)

    return publish_


def pens(name, split="train"):
    return [raw.value["messages"][0]["content"] for raw in read_source(name, split)]


@pytest.mark.parametrize(
    ("files", "card"),
    [
        (["rows/first-0.jsonl", "rows/first-1.jsonl", "rows/other.jsonl"], CARD),
        (["train-0.jsonl", "train-[1] 喂.jsonl", "test-other.jsonl"], None),
    ],
)
def test_only_the_split_is_downloaded_and_it_is_then_read_offline(hub, publish, monkeypatch, files, card):
    commit = publish(dict(zip(files, ["goats", "hens", "pigs"], strict=True)), card)
    assert pens("farm/feed") == ["goats", "hens"]
    assert not any("other" in path for path in hub.requests)
    go_offline(monkeypatch)
    hub.requests.clear()
    assert pens("farm/feed") == ["goats", "hens"]
    assert next(read_source("farm/feed")).file == f"hf://datasets/farm/feed@{commit}/{files[0]}"
    for name, split in (("farm/feed", "huge" if card else "test"), ("farm/never", "train")):
        with pytest.raises(FctrainError, match="HF_HUB_OFFLINE is set"):
            pens(name, split)
    assert hub.requests == []


def test_a_download_with_a_missing_file_is_never_read_in_part(publish, monkeypatch, tmp_path):
    publish({"train-0.jsonl": "goats", "train-1.jsonl": "hens"})
    pens("farm/feed")
    next(tmp_path.rglob("train-1.jsonl")).unlink()
    go_offline(monkeypatch)
    with pytest.raises(FctrainError, match="fully downloaded"):
        pens("farm/feed")


def test_a_download_that_datasets_made_is_read_offline(publish, monkeypatch, tmp_path):
    publish({"train.jsonl": "goats"})
    pens("farm/feed")
    shutil.rmtree(next(tmp_path.rglob("trees")))  # `datasets` keeps no listing of the files.
    go_offline(monkeypatch)
    assert pens("farm/feed") == ["goats"]


def test_a_revision_pins_a_data_set_or_one_of_its_files(publish, monkeypatch):
    first = publish({"a.jsonl": "goats", "b.jsonl": "hens"})
    publish({"a.jsonl": "pigs"})
    publish({"a.jsonl": "cows"}, revision="refs/pr/1")

    def config(source):
        return smoke(f"data.train=[{{{source}}}]", "data.test_size=0", "data.validation_size=0", "dpo.rounds=0")

    expected = {
        "path:farm/feed": ["pigs"],
        f"path:farm/feed,revision:'{first}'": ["goats", "hens"],
        f"path:'farm/feed@{first}'": ["goats", "hens"],
        "path:farm/feed,revision:refs/pr/1": ["cows"],
        f"path:'hf://datasets/farm/feed/b.jsonl',revision:'{first}'": ["hens"],
    }
    for _ in ("online", "offline"):
        for source, asked in expected.items():
            assert [row.item.messages[0].content for row in load_corpus(config(source)).train] == asked
        go_offline(monkeypatch)
    # A run whose data set has moved on continues if its source is pinned. The rows themselves are compared.
    assert changed_settings(config("path:farm/feed"), config(f"path:farm/feed,revision:'{first}'")) == []
    with pytest.raises(FctrainError, match="not a data set on the Hub, so it cannot have the revision v1"):
        load_corpus(config("path:rows.jsonl,revision:v1"))


@pytest.mark.parametrize(
    ("name", "split", "message"),
    [
        ("farm/none", "train", "the Hub has no data set of that name"),
        ("farm/feed@v9", "train", "no revision named v9"),
        ("farm/feed", "dev", "farm/feed has no split named dev; it has train"),
        ("hf://datasets/farm/feed/b.jsonl", "train", "no file named b.jsonl"),
        ("farm/feed", "train", "is gated. Accept its terms"),
    ],
)
def test_what_cannot_be_downloaded_is_explained(hub, publish, name, split, message):
    publish({"a.jsonl": "goats"})
    hub.gated.add("farm/feed")
    with pytest.raises(FctrainError, match=message):
        pens(name, split)
