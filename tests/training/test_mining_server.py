"""Mining against a loopback stand-in for vLLM."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.samples import call_text, feeds, json_lines, row, user, write_rows

ROWS = [row(user(f"Feed pen {n}."), feeds(f"{n}")) for n in range(20)]


@pytest.fixture
def vllm():
    state = SimpleNamespace(loaded={}, paths=[], completions=[], can_load=True)

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def do_GET(self):
            self.answer(200, {"data": [{"id": "base", "parent": None, "max_model_len": 32768}]})

        def do_POST(self):
            state.authorization = self.headers["Authorization"]
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/v1/completions" and body["model"] in state.loaded:
                state.completions.append(body)
                self.answer(200, {"choices": [{"text": call_text("狼"), "finish_reason": "stop"}]})
            elif self.path == "/v1/load_lora_adapter" and state.can_load:
                state.loaded[body["lora_name"]] = body["lora_path"]
                state.paths.append(Path(body["lora_path"]))
                self.answer(200, "Success")
            elif self.path == "/v1/unload_lora_adapter":
                self.answer(200, f"Success: {state.loaded.pop(body['lora_name'])}")
            else:
                self.answer(404, {"detail": "Not Found"})

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


@pytest.fixture
def train(fctrain, tmp_path, vllm):
    url = vllm.url.replace("//", "//me:hunter2@")
    words = f"data.train={write_rows(tmp_path / 'rows.jsonl', ROWS)}", f"runtime.mining_server={url}"
    small = "recipe=smoke", "eval.max_new_tokens=2", "dpo.mining.min_pairs=0"
    return lambda *more: fctrain("train", *small, *words, f"run_dir={tmp_path / 'run'}", *more)


def test_each_round_samples_its_own_policy_on_the_trained_prompt(train, vllm, tmp_path, open_tiny):
    vllm.can_load = False
    code, _, err = train()
    assert code == 2 and "VLLM_ALLOW_RUNTIME_LORA_UPDATING" in err
    vllm.can_load = True
    assert train()[0] == 0
    assert vllm.authorization == "Basic bWU6aHVudGVyMg==" and "hunter2" not in err + train("--cfg")[1]
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())

    stages = tmp_path / "run/stages"
    assert vllm.paths == [stages / "sft-single_turn/adapter", stages / "dpo-1/adapter"] and not vllm.loaded
    assert json_lines((stages / "dpo-1/samples/rank-0.jsonl").read_text())[1]["replies"][0]["text"] == call_text("狼")
    assert {pair["source"] for pair in json_lines((stages / "dpo-1/pairs.jsonl").read_text())} == {"sampled"}
    encoder, sent = open_tiny().encoder, vllm.completions[0]
    assert encoder.decode(sent["prompt"]).endswith(".<|im_end|>\n<|im_start|>assistant\n")
    assert encoder.end_of_turn_id in sent["stop_token_ids"]
    assert len({body["seed"] for body in vllm.completions}) == len(vllm.completions) == 2 * 3 * 2


@pytest.mark.parametrize(
    ("override", "message"),
    [("adapter.train_markers=true", "vLLM cannot load"), ("runtime.mining_server=nowhere", "Cannot reach the mining")],
)
def test_a_server_that_cannot_serve_is_refused_before_training(train, tmp_path, override, message):
    code, _, err = train(override)
    assert code == 2 and message in err and not (tmp_path / "run/stages").exists()
