"""Training, scoring and exporting tiny models in their own chat templates."""

import json
import shlex

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fctrain.chat.conversation import Assistant
from fctrain.chat.encoder import Encoded
from fctrain.chat.model import reply_of
from fctrain.cli.main import main
from fctrain.config.settings import ModelConfig
from fctrain.data.rows import Row
from fctrain.evaluation.cases import cases_of
from fctrain.exporting.options import ExportFormat
from fctrain.exporting.serving import serving_instructions
from fctrain.models.local.base import open_model
from fctrain.training.mining import mine
from fctrain.training.pairs import encode_pair
from fctrain.training.trainers import SftTrainer
from tests.architectures import save_architecture
from tests.families import dialect_in, save_tokenizer, template_of
from tests.samples import (
    FEED,
    ONE_CALL,
    call,
    call_text,
    checked,
    feeds,
    json_lines,
    result,
    row,
    says,
    user,
    write_rows,
)
from tests.trainers import UNCLIPPED, adapted, first_step, job_for, read, smoke
from tests.training.test_parity import assert_same_step, stock_sft

THINKING = row(
    user("Feed the goats."),
    feeds("goats", reasoning_content="They are hungry."),
    result('{"trough": "full"}'),
    says("Done.", reasoning_content="It worked."),
)
QUICK = "data.validation_size=2 data.test_size=2 eval.max_cases=2 eval.max_new_tokens=4 dpo.rounds=1 "
QUICK += "dpo.mining.max_prompts=2 dpo.mining.min_pairs=2 general_chat.check=false runtime.save_steps=99"


@pytest.fixture
def model_of(tmp_path, tiny_folder):
    def save(architecture, family):
        folder = tmp_path / "model"
        save_architecture(architecture, folder, save_tokenizer(folder, family, tiny_folder))
        return folder

    return save


def open_native(folder, reasoning, tree=True):
    config = ModelConfig(name=str(folder), max_length=4096)
    return open_model(config, torch.device("cpu"), tree=tree, dialect=dialect_in(folder, reasoning))


@pytest.mark.parametrize(
    ("architecture", "family"),
    [
        ("qwen3", "qwen3"),
        ("qwen3_moe", "qwen3"),
        ("qwen3_5", "qwen3_5_think"),
        ("llama", "llama3_1"),
        ("gemma4", "gemma4_v5"),
    ],
)
def test_a_model_goes_through_the_smoke_recipe_in_its_own_template(fctrain, model_of, tmp_path, architecture, family):
    rows = [row(user(f"Feed pen {pen}."), feeds(f"pen {pen}"), result("1"), says("Fed.")) for pen in "abcdefghijkl"]
    model, run, data = model_of(architecture, family), tmp_path / "run", write_rows(tmp_path / "rows.jsonl", rows)
    code, _, errors = fctrain(*f"train recipe=smoke model.name={model} run_dir={run} data.train={data} {QUICK}".split())
    assert code == 0, errors
    assert read(run / "run.json")["config"]["model"]["dialect"] == "native"
    assert (run / "final" / "chat_template.jinja").read_text() == template_of(family)
    assert read(run / "metrics.json")["stages"][-1]["first_sigmoid_loss"] == pytest.approx(0.6931, abs=1e-3)


def test_the_tree_gives_the_loss_and_gradients_of_training_each_turn_alone(model_of, tmp_path):
    folder = model_of("qwen3", "qwen3")
    base = open_native(folder, "native")
    value = row(
        *THINKING["messages"], user("Hens too."), feeds("hens"), result("1"), says("Ok.", reasoning_content="So.")
    )
    sequences = base.encoder.sequences(checked(value))

    alone = []
    for index in (1, 3, 5, 7):
        prompt, whole = (
            base.tokenizer.apply_chat_template(value["messages"][:stop], [FEED], **options)["input_ids"]
            for stop, options in (
                (index, {"add_generation_prompt": True, "enable_thinking": index != 5}),
                (index + 1, {}),
            )
        )
        ids = torch.tensor(whole[:-1]).numpy()  # without the line break after the end of the turn
        alone.append(Encoded(ids, (torch.arange(len(ids)) >= len(prompt)).numpy()))

    assert len(sequences) == 3
    job = job_for(base, tmp_path, [[0, 1, 2]], tokens_per_pass=200)
    ours = first_step(SftTrainer(adapted(base), sequences, job, UNCLIPPED.sft))
    assert_same_step(ours, stock_sft(open_native(folder, "native", tree=False), alone, tmp_path), [])


def test_a_mined_pair_differs_in_its_action_and_not_in_thinking(model_of):
    base = open_native(model_of("qwen3", "qwen3_6"), "native")
    dialect = base.encoder.dialect
    [case] = cases_of(
        [Row("f", 1, checked(row(user("2 kilos."), says("", tool_calls=[call({"pen": "a", "kilos": 2})]))))], bool
    )[0]
    texts = [
        "<think>\nOne.\n</think>\n\nNo.",
        "<think>\nTwo.\n</think>\n\nNo.",
        "<think>\nHm.</think><tool_call>",
        "<think>\nHm",
    ]
    replies = [reply_of(text, False, dialect, case.prompt.tools) for text in texts]
    settings = smoke().dpo.mining.model_copy(update={"samples": 4, "pairs_per_prompt": 9, "min_pairs": 99})
    mined = mine([case], replies, base, settings, "seed")
    assert mined.samples == {"paired": 2, "surplus": 1, "unusable": 1}
    for pair in mined.pairs:
        encoded = encode_pair(pair.preference, base)
        chosen, rejected = (
            base.encoder.decode(side.ids[side.loss_mask].tolist()) for side in (encoded.chosen, encoded.rejected)
        )
        assert chosen != rejected and "think>" not in chosen + rejected


@pytest.fixture(scope="module")
def thinking_run(tmp_path_factory, tiny_folder):
    """A run that has learned one conversation with reasoning by heart, in a template whose prompt opens the thought."""
    folder = tmp_path_factory.mktemp("thinking")
    tokenizer = save_tokenizer(folder / "model", "qwen3_thinking_2507", tiny_folder)
    save_architecture("qwen3", folder / "model", tokenizer, hidden_size=64, initializer_range=0.2)
    data = write_rows(folder / "rows.jsonl", [THINKING])
    words = f"train recipe=smoke model.name={folder / 'model'} run_dir={folder / 'run'} data.train={data} "
    words += "data.reasoning=native data.validation_size=0 data.test_size=0 adapter.rank=16 sft.epochs=50 "
    words += "sft.rows_per_step=1 sft.scheduler=constant_with_warmup dpo.rounds=0 eval.max_new_tokens=80 "
    assert main([*words.split(), "general_chat.check=false", "runtime.save_steps=99"]) == 0
    return folder


def test_an_overfitted_model_thinks_calls_and_stops_after_export_and_reload(fctrain, thinking_run, tmp_path):
    out = tmp_path / "merged"
    code, printed, errors = fctrain("export", thinking_run / "run", "--to", "merged", "--out", out, "--check", 1)
    assert code == 0, errors
    assert "--tool-call-parser hermes --reasoning-parser deepseek_r1" in printed

    tokenizer, model = AutoTokenizer.from_pretrained(out), AutoModelForCausalLM.from_pretrained(out)
    assert tokenizer.chat_template == template_of("qwen3_thinking_2507")
    prompt = tokenizer.apply_chat_template(
        THINKING["messages"][:1], [FEED], add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(**prompt, max_new_tokens=99)[0, prompt["input_ids"].size(1) :]
    assert tokenizer.decode(output) == f"They are hungry.\n</think>\n\n{call_text('goats')}<|im_end|>"

    code, printed, _ = fctrain(
        "eval", thinking_run / "rows.jsonl", "--model", out, "--out", tmp_path / "eval", "--json"
    )
    assert (code, json.loads(printed)["models"][0]["passed"]) == (0, 2)
    code, _, errors = fctrain("export", thinking_run / "run", "--to", "ollama", "--out", tmp_path / "ollama")
    assert code == 2 and not (tmp_path / "ollama").exists()


def test_the_agent_answers_without_its_reasoning(thinking_run):
    from fctrain.chat.model import Request
    from fctrain.models.local.saved import find_saved
    from fctrain.models.settings import ModelSettings
    from fctrain.rollout.episode import Episode, run_episode
    from fctrain.rollout.guards import Guards

    model = find_saved(str(thinking_run / "run"), ModelSettings(max_new_tokens=80)).load()
    conversation = checked(THINKING)
    episode = Episode(model, Request(conversation.before(1)), lambda _: '{"trough": "full"}', Guards())
    run_episode(episode)
    assert tuple(episode.added) == conversation.messages[1:]
    assert episode.added[-1] == Assistant("Done.", reasoning="It worked.")


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("qwen3", """hermes --reasoning-parser qwen3 --default-chat-template-kwargs '{"enable_thinking": false}'"""),
        ("qwen3_5_think", "qwen3_coder --reasoning-parser qwen3 --default"),
        ("glm4_7", "glm47 --reasoning-parser glm45 --default"),
        ("gemma4_v5", "gemma4 --reasoning-parser gemma4 --default"),
        ("gptoss", "openai --reasoning-parser openai_gptoss"),
        ("lfm2_2_5_v4", "lfm2"),
        ("llama3_1", "llama3_json"),
    ],
)
def test_the_serving_command_names_the_parsers_and_the_template_options(model_of, family, flags):
    base = open_native(model_of("llama", family), "drop")
    [command] = serving_instructions(
        ExportFormat.MERGED, base, None, name="a", revision=None, context_length=9
    ).commands
    rest = command.partition(f"--tool-call-parser {flags}")[2]
    assert command.endswith(flags) or (
        flags.endswith("--default") and json.loads(shlex.split(rest)[1]) == {"enable_thinking": False}
    )


def test_a_stored_run_keeps_its_dialect_and_is_scored_in_one_that_the_model_can_write(
    fctrain, model_of, tmp_path, caplog
):
    model, data = model_of("llama", "llama3_1"), write_rows(tmp_path / "rows.jsonl", [ONE_CALL])
    test = write_rows(tmp_path / "test.jsonl", [row(user("Hens?"), feeds("hens"))])
    words = f"train recipe=smoke model.name={model} run_dir={tmp_path / 'run'} data.train={data} data.test={test} "
    words += "data.validation_size=0 dpo.rounds=0 eval.max_new_tokens=2 general_chat.check=false"
    for dialect in (["model.dialect=qwen"], []):
        code, _, errors = fctrain(*words.split(), *dialect)
        assert code == 0, errors
        assert read(tmp_path / "run" / "run.json")["config"]["model"]["dialect"] == "qwen"
    assert "scored in the native dialect" in errors + caplog.text

    code, _, errors = fctrain("eval", test, "--model", model, "--dialect", "qwen", "--out", tmp_path / "eval")
    assert code == 2 and "lacks <|im_start|>, <|im_end|>. Use --dialect native" in " ".join(errors.split())


def test_data_show_prints_a_line_for_each_sequence(fctrain, tiny_folder, tmp_path):
    save_tokenizer(tmp_path, "qwen3", tiny_folder)
    data = write_rows(tmp_path / "rows.jsonl", [row(*THINKING["messages"], user("Thanks."), says("Sure."))])

    def trained(*flags):
        code, printed, errors = fctrain("data", "show", data, "--model", tmp_path, "--json", *flags)
        assert code == 0, errors
        return [[span.removesuffix("<|im_end|>") for span in line["trained"]] for line in json_lines(printed)]

    assert (
        trained()
        == trained("--template-option", "enable_thinking=true")
        == [[call_text("goats")], ["Done."], ["Sure."]]
    )
    first = [f"<think>\nThey are hungry.\n</think>\n\n{call_text('goats')}", "<think>\nIt worked.\n</think>\n\nDone."]
    assert trained("--reasoning", "native") == [first, ["Sure."]]


@pytest.mark.parametrize("family", ["qwen3", "qwen3_6", "glm4_7", "gemma4_v5", "gptoss", "lfm2_2_5_v4", "llama3_1"])
def test_predictions_are_read_in_their_own_notation(fctrain, tiny_folder, tmp_path, family):
    save_tokenizer(tmp_path, family, tiny_folder)
    dialect, cases = (
        dialect_in(tmp_path, enable_thinking=True),
        write_rows(tmp_path / "cases.jsonl", [row(user("7?"), feeds("7"))]),
    )
    [case] = json_lines(fctrain("eval", cases, "--list")[1])
    output = dialect.render_turn(checked(row(user("7?"), feeds("7", reasoning_content="Hm."))).messages[1])
    predictions = write_rows(tmp_path / "p.jsonl", [{"id": case["id"], "output": output + dialect.end_of_calls}])
    _, printed, _ = fctrain(
        "eval", cases, "--predictions", predictions, "--dialect", "native", "--json", "--out", tmp_path / "o"
    )
    assert json.loads(printed)["models"][0]["passed"] == 1
