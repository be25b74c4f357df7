import pytest

from fctrain.errors import FctrainError
from fctrain.files import atomically, read_versioned, read_yaml, write_text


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


def nested_aliases(template):
    levels = [f"a{n}: &a{n} " + template.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *levels])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested_aliases("[{}]"), "times as large as it is written"),
        (nested_aliases("{{<<: [{}]}}"), "times as large as it is written"),
        ("name: x\nloop: &loop [*loop]", ":2: this value holds an alias of itself"),
        ("a: " + "[" * 600 + "]" * 600, "nested too deeply"),
    ],
    ids=["lists", "merges", "loop", "depth"],
)
@pytest.mark.parametrize(
    "command",
    ["tools lint {}", "plan recipe={}", "eval {} --list", "chat --model openai:m --groups {}"],
    ids=lambda command: command.split()[0],
)
def test_yaml_that_would_never_finish_expanding_is_refused(fctrain, tmp_path, command, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    code, _, err = fctrain(*(word.format(tmp_path / "a.yaml") for word in command.split()))
    assert code == 2 and cause in err


def test_many_cases_may_repeat_one_long_tool_list(tmp_path):
    tools = ", ".join(f"{{name: tool_{n}, description: {'word ' * 60}}}" for n in range(50))
    cases = "".join(f"- {{test_id: {n}, input: hello, tools: *tools}}\n" for n in range(500))
    (tmp_path / "a.yaml").write_text(f"- tools: &tools [{tools}]\n{cases}")
    assert [len(case["tools"]) for case in read_yaml(tmp_path / "a.yaml")] == [50] * 501
