"""scripts/bfcl_7b.sh, with stand-ins for the programs that need a GPU or the network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fctrain.config.compose import load_config
from fctrain.data.decontamination import questions_in
from fctrain.data.splits import normalize_request

SCRIPT = Path(__file__).parents[1] / "scripts" / "bfcl_7b.sh"
QUESTION = "Move the final report to the archive folder."
STEPS = ["pip install"] * 2 + ["fctrain plan", "hf download", "vllm serve", "bfcl generate", "bfcl evaluate"]
STEPS += ["accelerate launch", "fctrain export", "vllm serve", "bfcl generate", "bfcl evaluate"]

# One program under every name. FAIL names a step that fails, and ERROR what the harness records for each request.
STAND_IN = r"""
import json, os, sys
from pathlib import Path

program, words, env = Path(sys.argv[0]), sys.argv[1:], os.environ
step, calls = f"{program.name} {words[0]}", Path(env["CALLS"])

def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)

def after(flag):
    return words[words.index(flag) + 1]

if program.name == "python":
    if words[:2] != ["-m", "venv"]:
        os.execv(sys.executable, [sys.executable, *words])
    (folder := Path(words[2], "bin")).mkdir(parents=True, exist_ok=True)
    for name in {"pip", folder.parent.name} - set(os.listdir(folder)):
        (folder / name).symlink_to(program)
    sys.exit()

servers = [call["pid"] for call in map(json.loads, calls.read_text().splitlines()) if call["step"] == "vllm serve"]
call = {"step": step, "program": str(program), "words": words, "pid": os.getpid()}
call |= {"servers": sum(Path(f"/proc/{pid}").exists() for pid in servers)}
call |= {key: env.get(key) for key in ("BFCL_PROJECT_ROOT", "VLLM_API_KEY", "VLLM_USE_FLASHINFER_SAMPLER")}
with calls.open("a") as file:
    print(json.dumps(call), file=file)
if step == env.get("FAIL"):
    sys.exit(1)

if step == "pip install":
    turns = [[{"role": "user", "content": text}] for text in ("Yes.", env["QUESTION"])]
    data = program.parents[1] / "lib/python3/site-packages/bfcl_eval/data"
    write(data / "BFCL_v3_multi_turn_base.json", json.dumps({"question": turns}))
elif step == "hf download":
    print(f"/hub/{words[1]}")
elif step == "accelerate launch":
    write(Path(words[-1].removeprefix("run_dir="), "run.json"))
elif step == "fctrain export":
    write(Path(after("--out"), "export.json"))
elif step == "vllm serve":
    import socket

    server = socket.create_server((after("--host"), int(after("--port"))))
    while True:
        with server.accept()[0] as client:
            client.recv(4096)
            client.sendall(f"HTTP/1.0 200 OK\r\n\r\n{words[1]}".encode())
elif step == "bfcl generate":
    import socket

    with socket.create_connection((env["VLLM_ENDPOINT"], int(env["VLLM_PORT"]))) as client:
        client.sendall(b"GET /v1/models HTTP/1.0\r\n\r\n")
        served = client.makefile().readlines()[-1]
    results = Path(env["BFCL_PROJECT_ROOT"], "result/model/simple.json")
    if not results.exists() or not results.read_text():
        result = f"Error during inference: {env['ERROR']}" if "ERROR" in env else served
        write(results, json.dumps({"id": "simple_0", "result": result}) + "\n")
elif step == "bfcl evaluate":
    root = Path(env["BFCL_PROJECT_ROOT"])
    write(root / "score/data_overall.csv", f"Rank,Overall Acc,Model\n1,{len(root.name)}.00%,Qwen")
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my results"


@pytest.fixture
def script(tmp_path, out):
    """Run the script, and see that it leaves no server. Gives the process, and the calls that it made."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("python", "hf", "accelerate", "fctrain"):
        (programs / name).write_text(f"#!{sys.executable} -S{STAND_IN}")
        (programs / name).chmod(0o755)

    def run(words=(out.name, "data.train=rows.jsonl"), **changes):
        (log := tmp_path / "calls.jsonl").write_text("")
        env = {"PATH": f"{programs}:{os.environ['PATH']}", "CALLS": str(log), "QUESTION": QUESTION, "VLLM_API_KEY": "k"}
        done = subprocess.run(
            [SCRIPT, *words], cwd=tmp_path, env=os.environ | env | changes, capture_output=True, text=True, check=False
        )
        calls = [json.loads(line) for line in log.read_text().splitlines()]
        assert not any(Path(f"/proc/{call['pid']}").exists() for call in calls if call["step"] == "vllm serve")
        return done, calls

    return run


def steps(calls):
    return [call["step"] for call in calls]


def result(out, name):
    return json.loads((out / name / "result/model/simple.json").read_text())["result"]


def test_base_and_tuned_are_scored_alike_and_only_once(script, out):
    done, calls = script()
    assert done.returncode == 0, done.stderr
    assert steps(calls) == STEPS
    assert [call["servers"] for call in calls] == [step == "bfcl generate" for step in STEPS]
    assert [Path(call["program"]).parents[1].name for call in calls[:2]] == ["bfcl", "vllm"]
    assert "bfcl-eval==2025.8.6.2" in calls[0]["words"] and "vllm==0.36.0" in calls[1]["words"]
    settings = ["recipe=qwen2_5_7b_generalist", "data.train=rows.jsonl"]
    settings += [f"data.exclude='{out}/questions.jsonl'", f"run_dir={out}/run"]
    assert calls[7]["words"] == ["launch", "-m", "fctrain", "train", *settings]
    assert calls[8]["words"] == ["export", f"{out}/run", "--to", "merged", "--out", f"{out}/merged"]

    everything = ["--model", "Qwen/Qwen3-8B-FC", "--test-category", "all"]
    for name, model, (serve, generate, evaluate) in (
        ("base", "/hub/Qwen/Qwen2.5-7B-Instruct", calls[4:7]),
        ("tuned", f"{out}/merged", calls[9:]),
    ):
        assert serve["words"][:5] == ["serve", model, "--host", "127.0.0.1", "--port"]
        assert serve["words"][6:] == ["--dtype", "bfloat16", "--generation-config", "vllm"]
        assert (serve["VLLM_API_KEY"], serve["VLLM_USE_FLASHINFER_SAMPLER"]) == (None, "0")
        assert generate["words"] == ["generate", *everything, "--skip-server-setup", "--local-model-path", model]
        assert evaluate["words"] == ["evaluate", *everything]
        assert generate["BFCL_PROJECT_ROOT"] == evaluate["BFCL_PROJECT_ROOT"] == str(out / name)
        assert result(out, name) == model
    assert "base: 4.00% overall" in done.stdout and "tuned: 5.00% overall" in done.stdout
    assert list(questions_in(load_config([*settings[:-1], "run_dir=unused"]).data.exclude)) == [
        normalize_request(QUESTION)
    ]

    again, calls = script()
    assert steps(calls) == ["fctrain plan", "hf download", "accelerate launch"]  # which find their work done
    assert (again.returncode, again.stdout) == (0, done.stdout)


def test_a_failing_step_ends_the_script_and_the_next_run_repeats_it(script):
    for failing, expected in (
        ("pip install", STEPS[:1]),
        ("fctrain plan", STEPS[:3]),
        ("vllm serve", STEPS[2:5]),
        ("bfcl generate", STEPS[2:6]),
        ("bfcl evaluate", STEPS[2:7]),
        ("accelerate launch", STEPS[2:8]),
        ("fctrain export", [*STEPS[2:4], *STEPS[7:9]]),
    ):
        done, calls = script(FAIL=failing)
        assert done.returncode and steps(calls) == expected
        assert ("vllm.log" in done.stderr) == (failing == "vllm serve")


def test_requests_that_the_server_failed_are_asked_again_and_not_scored(script, out):
    for error in ("Connection error.", "Error code: 500 - the engine is dead"):
        done, calls = script(ERROR=error)
        assert done.returncode == 2 and "unanswered" in done.stderr and steps(calls)[-1] == "bfcl generate"
        assert result(out, "base").endswith(error)
    done, _ = script(ERROR="Error code: 400 - the prompt is too long")
    assert done.returncode == 0 and "400" in result(out, "base")


def test_the_folder_must_come_first(script):
    for words in ([], ["sft.epochs=2"], ["--help"]):
        done, calls = script(words)
        assert done.returncode == 2 and "Name a folder" in done.stderr and not calls


def test_the_recipe_has_the_generalist_groups_and_keeps_whole_conversations():
    recipe = load_config(["recipe=qwen2_5_7b_generalist", "run_dir=x"])
    unmasked = ["augment=generalist", "augment.mask_names=0", "augment.restyle_names=0.6"]
    groups = load_config(["recipe=qwen2_5_7b", "drills=generalist", *unmasked, "run_dir=x"])
    assert (recipe.model, recipe.augment) == (groups.model, groups.augment)
    assert not recipe.augment.split_requests
