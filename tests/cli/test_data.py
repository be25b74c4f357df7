import subprocess
import sys

from tests.samples import (
    END,
    GOATS_OVER_HENS,
    ONE_CALL,
    PARALLEL,
    call_text,
    checked,
    json_lines,
    row,
    says,
    user,
    write_rows,
)


def test_convert_writes_what_it_can_names_the_rest_and_is_idempotent(fctrain, tmp_path):
    good = [PARALLEL, GOATS_OVER_HENS, row(user("你好"), says("嗨", weight=0), user("在吗"), says("在"))]
    code, out, err = fctrain("data", "convert", write_rows(tmp_path / "in.jsonl", [*good, row(user("a"), says(None))]))
    assert code == 1 and "in.jsonl:4: message 2 is an empty assistant turn" in err
    assert list(map(checked, json_lines(out))) == list(map(checked, good)) and "你好" in out
    (tmp_path / "out.jsonl").write_text(out)
    assert fctrain("data", "convert", tmp_path / "out.jsonl") == (0, out, "")


def test_convert_keeps_a_row_that_training_would_refuse_and_says_so(fctrain, tmp_path):
    code, out, err = fctrain("data", "convert", write_rows(tmp_path / "in.jsonl", [ONE_CALL | {"tools": []}]))
    assert (code, len(json_lines(out))) == (0, 1) and "no tool named feed" in err


def test_show_gives_the_text_and_its_trained_spans(fctrain, tmp_path, tiny_folder):
    show = ["data", "show", write_rows(tmp_path / "in.jsonl", [ONE_CALL, GOATS_OVER_HENS]), "--model", tiny_folder]
    code, out, _ = fctrain(*show, "--json")
    lines = json_lines(out)
    assert code == 0 and lines[0]["text"].startswith("<|im_start|>system\n")
    assert [line["trained"] for line in lines] == [[call_text(pen) + END] for pen in ("goats", "goats", "hens")]
    assert f"⟦{call_text('hens')}{END}⟧" in fctrain(*show)[1]
    code, out, err = fctrain(*show, "--max-length", 16)
    assert (code, out, err.count("window of 16 tokens")) == (1, "", 2)


def test_a_missing_file_is_exit_2(fctrain):
    assert fctrain("data", "convert", "data/absent.jsonl") == (
        2,
        "",
        "error: data/absent.jsonl: there is no such file.\n",
    )


def test_convert_starts_without_torch(tmp_path):
    script = "import sys; from fctrain.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    path = write_rows(tmp_path / "in.jsonl", [ONE_CALL])
    assert subprocess.run([sys.executable, "-c", script, "data", "convert", path], capture_output=True).returncode == 0
