"""Exports on a real llama-server and a real Ollama. Each test is skipped where its server is not on PATH."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
import torch

from fctrain.chat.dialects import DIALECTS
from fctrain.chat.wire import row_dict
from fctrain.data.rows import read_item
from fctrain.exporting import gguf, weights
from fctrain.exporting.ollama.modelfile import modelfile
from fctrain.exporting.options import Precision
from fctrain.models.local.adapters import load_with_adapter
from tests.exporting.random_models import ARCHITECTURES, random_model
from tests.samples import FEED, PARALLEL, call, checked, feeds, result, row, says, tool_of, user


@contextmanager
def started(program, launch, folder):
    """`launch(port)` gives the command's words and its environment."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words, variables = launch(port)
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(words, cwd=folder, env=os.environ | variables, stdout=log, stderr=log) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            while not is_ready(client):
                assert server.poll() is None, (folder / "server.log").read_text()
                time.sleep(0.05)
            yield client
        finally:
            server.terminate()


def is_ready(client):
    with suppress(httpx.TransportError):
        return client.get("/health").status_code != 503
    return False


def llama_server(folder, command="llama-server -m model.gguf --jinja --ctx-size 2048 -fa off -ctk f32 -ctv f32"):
    return started("llama-server", lambda port: ([*shlex.split(command), "--port", str(port), "-t", "1"], {}), folder)


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    variables = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_NO_CLOUD": "1"}

    def launch(port):
        variables["OLLAMA_HOST"] = f"127.0.0.1:{port}"
        return ["ollama", "serve"], variables

    with started("ollama", launch, home) as client:
        client.run = lambda words, folder: subprocess.run(
            shlex.split(words), cwd=folder, env=os.environ | variables, check=True, capture_output=True
        )
        yield client


def calls_for_goats(client):
    body = {"model": "run", "messages": [user("Feed the goats.")], "tools": [FEED], "temperature": 0}
    [choice] = client.post("/v1/chat/completions", json=body).json()["choices"]
    return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in choice["message"]["tool_calls"]]


@pytest.fixture
def command_of(fctrain, learned_run, tmp_path):
    def export(target):
        out = fctrain("export", learned_run, "--to", target, "--out", tmp_path, "--check", 0, "--json")[1]
        return json.loads(out)["commands"][0]

    return export


def test_the_cards_command_makes_llama_server_return_calls(command_of, tmp_path):
    with llama_server(tmp_path, command_of("gguf")) as client:
        assert calls_for_goats(client) == [("feed", {"pen": "goats"})]


def test_the_cards_command_makes_ollama_return_calls(ollama, command_of, tmp_path):
    ollama.run(command_of("ollama"), tmp_path)
    assert calls_for_goats(ollama) == [("feed", {"pen": "goats"})]


@pytest.mark.parametrize(("kind", "dialect"), list(zip(ARCHITECTURES, DIALECTS, strict=True)))
def test_llama_server_reads_the_trained_tokens_and_predicts_as_the_adapter(
    open_tiny, tiny_folder, tmp_path, kind, dialect
):
    base, adapter = random_model(open_tiny, tiny_folder, tmp_path, kind, dialect=dialect)
    gguf.write_gguf(
        weights.merge_adapter(base, adapter, Precision.FLOAT32), base, Precision.FLOAT32, "m", tmp_path / "model.gguf"
    )
    prompt = checked(row(user("喂 12 goats <&>"), feeds("羊 <1>"), result('{"ok": 1.5}'), says("x"))).before(3)
    ids = base.encoder.encode_prompt(prompt).tolist()
    with llama_server(tmp_path) as client:
        text = client.post("/apply-template", json=row_dict(prompt)).json()["prompt"]
        assert text == base.encoder.decode(ids)
        assert client.post("/tokenize", json={"content": text, "add_special": True}).json()["tokens"] == ids
        answer = client.post(
            "/completion", json={"prompt": ids, "n_predict": 1, "n_probs": 10, "grammar": 'root ::= "a"'}
        ).json()
    served = {entry["id"]: entry["logprob"] for entry in answer["completion_probabilities"][0]["top_logprobs"]}
    own = load_with_adapter(base, adapter).eval()(input_ids=torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    assert list(served.values()) == pytest.approx(own[list(served)].tolist(), abs=2e-3)


# Ollama reads a tool into its own types, so this one has only keywords that it keeps, in its order.
NOTE = tool_of(
    "note", {"tags": {"type": "array", "items": {}}, "text": {"type": "string", "description": 'a: "b", <c>\\'}}
)
NOTE["function"]["parameters"] = {
    "type": "object",
    "required": ["text"],
    "properties": NOTE["function"]["parameters"]["properties"],
}
NOTED = says("", tool_calls=[call({"tags": [1, [], {"a": "b"}], "text": '羊, {"&": \\u003c}\n'}, "note")])


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_ollamas_template_renders_what_was_trained(ollama, open_tiny, tmp_path, dialect):
    base = open_tiny(tree=False)
    gguf.write_gguf(base.load(), base, Precision.FLOAT16, "m", tmp_path / "model.gguf")
    (tmp_path / "Modelfile").write_text(modelfile(dialect, 8192))
    ollama.run("ollama create m -f Modelfile", tmp_path)

    results = ['{"a": 1}', " [1]\n", '"x"', "-1.5", "1.2.3", "true", "-", "", 'no, <b> "羊"', "{"]
    rounds = [message for text in results for message in (NOTED, result(text))]
    system = {"role": "system", "content": " Be brief.\n"}
    rows = [row(system, user(" Note it. "), *rounds, says("Done."), user("More."), tools=[NOTE])]
    rows += [row(user("Hi."), tools=[]), row(system, user("Hi."), tools=[]), row(user("Hi."), tools=[NOTE])]
    if dialect.parallel_calls:
        rows += [
            row(*PARALLEL["messages"][:4], tools=[]),
            row(user("Hi."), feeds("a", content="So:"), result("1"), tools=[]),
        ]
    for value in rows:
        prompt = read_item(value)
        body = {"model": "m", **row_dict(prompt), "stream": False, "_debug_render_only": True}
        rendered = ollama.post("/api/chat", json=body).json()["_debug_info"]["rendered_template"]
        assert rendered == dialect.render(prompt, generation_prompt=True).text
