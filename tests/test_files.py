import pytest

from fctrain.errors import FctrainError
from fctrain.files import atomically, read_versioned, write_text


def publish(folder, name):
    with atomically(folder) as scratch:
        scratch.mkdir()
        (scratch / name).touch()


def test_a_folder_replaces_a_folder_whatever_a_crash_left(tmp_path):
    publish(tmp_path / "final", "old")
    (tmp_path / ".final.partial").write_text("left by a crash")
    publish(tmp_path / "final", "new")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["final", "new"]


def test_a_failed_write_leaves_what_was_there(tmp_path):
    publish(tmp_path / "final", "old")
    with pytest.raises(FileNotFoundError):
        publish(tmp_path / "final", "no/such/folder")
    with pytest.raises(FctrainError, match="a folder of that name is in the way"):
        write_text(tmp_path / "final", "text")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["final", "old"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b'{"format_version": 1', "not valid JSON"),
        (b"\xff", "not UTF-8"),
        (b"9" * 5000, "cannot be read as JSON"),
        (b"[]", "must hold a JSON object"),
        (b'{"format_version": "2"}', "must be a whole number"),
        (b'{"format_version": 2}', "Upgrade fctrain"),
    ],
    ids=range(7),
)
def test_a_record_that_cannot_be_read_is_named_with_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "run.json").write_bytes(content)
    with pytest.raises(FctrainError, match=rf"run\.json.*{cause}"):
        read_versioned(tmp_path / "run.json", 1)
