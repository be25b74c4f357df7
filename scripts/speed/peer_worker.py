"""Times LLaMA-Factory or ms-swift on some steps. speed/peers.py runs this file with that trainer's own interpreter.

    python peer_worker.py JOB.json RESULT.json

It imports nothing of fctrain's. Each row comes as the texts of its prompts and replies, and the trainer is given an
empty chat template, so that it trains on the same tokens as fctrain. Every run is one step from the same adapter.
"""

import json
import sys
import tempfile
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

TRIAL_ROWS = 4
ROWS_IN_A_PACK = 2
# The settings that are tried, as (micro-batch, packing). ms-swift packs only with flash attention, which needs a GPU.
CANDIDATES = {
    "llamafactory": [(1, False), (2, False), (4, False), (1, True)],
    "ms-swift": [(1, False), (2, False), (4, False)],
}

TextRow = dict[str, Any]  # Its keys are "turns", of (prompt, reply), and "tokens". A reply has no end-of-turn token.


class StepRecorder(TrainerCallback):
    """Records one step's time, loss and gradient norm, and the tokens that went through the model, with padding."""

    def __init__(self) -> None:
        self.start = 0.0
        self.result: dict[str, float] = {"tokens": 0}

    def on_epoch_begin(self, *_: Any, model: Any, **__: Any) -> None:
        def count_tokens(_module: Any, inputs: Any) -> None:
            self.result["tokens"] += inputs[0].numel()

        model.get_input_embeddings().register_forward_pre_hook(count_tokens)
        self.start = time.perf_counter()

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        if "loss" in logs:
            seconds = time.perf_counter() - self.start
            self.result |= {"seconds": seconds, "loss": float(logs["loss"]), "gradient_norm": float(logs["grad_norm"])}


def run_step(job: dict[str, Any], rows: list[TextRow], micro_batch: int, packing: bool = False) -> dict[str, float]:
    rows = sorted(rows, key=lambda row: -row["tokens"])
    sequences = len(rows) // ROWS_IN_A_PACK if packing else len(rows)
    recorder = StepRecorder()
    with tempfile.TemporaryDirectory() as folder:
        arguments = {
            "output_dir": f"{folder}/output",
            "max_steps": 1,
            "per_device_train_batch_size": micro_batch,
            "gradient_accumulation_steps": sequences // micro_batch,
            "learning_rate": job["learning_rate"],
            "lr_scheduler_type": "constant",
            "optim": "adamw_torch_fused",
            "use_cpu": True,
            "bf16": False,
            "fp16": False,
            "dataloader_num_workers": 0,
            "logging_steps": 1,
            "save_strategy": "no",
            "report_to": "none",
        }
        if job["peer"] == "llamafactory":
            _run_llamafactory(job, rows, Path(folder), arguments | {"neat_packing": packing}, recorder)
        else:
            _run_swift(job, rows, Path(folder), arguments, recorder)
    return recorder.result


def _run_llamafactory(
    job: dict[str, Any], rows: list[TextRow], folder: Path, arguments: dict[str, Any], recorder: StepRecorder
) -> None:
    examples = []
    for row in rows:
        *history, (prompt, reply) = [(prompt, reply + job["end"]) for prompt, reply in row["turns"]]
        examples.append({"instruction": prompt, "input": "", "output": reply, "history": history})
    (folder / "rows.json").write_text(json.dumps(examples))
    columns = {"prompt": "instruction", "query": "input", "response": "output", "history": "history"}
    (folder / "dataset_info.json").write_text(json.dumps({"rows": {"file_name": "rows.json", "columns": columns}}))
    own = {
        "stage": "sft",
        "do_train": True,
        "model_name_or_path": job["model"],
        "adapter_name_or_path": job["adapter"],
        "finetuning_type": "lora",
        "dataset": "rows",
        "dataset_dir": str(folder),
        "template": "empty",
        # A pack fills this length, which must be a multiple of 8. The longest rows come first.
        "cutoff_len": 8 * (sum(row["tokens"] for row in rows[:ROWS_IN_A_PACK]) // 8 + 1),
        "flash_attn": "sdpa",
        "disable_gradient_checkpointing": True,
        "disable_shuffling": True,
    }
    import_module("llamafactory.train.tuner").run_exp(arguments | own, [recorder])


def _run_swift(
    job: dict[str, Any], rows: list[TextRow], folder: Path, arguments: dict[str, Any], recorder: StepRecorder
) -> None:
    with (folder / "rows.jsonl").open("w") as file:
        for row in rows:
            messages = []
            for prompt, reply in row["turns"]:
                messages += [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply + job["end"]}]
            print(json.dumps({"messages": messages}), file=file)
    own = {
        "model": job["model"],
        "model_type": job["model_type"],
        "adapters": [job["adapter"]],
        "tuner_type": "lora",
        "dataset": [str(folder / "rows.jsonl")],
        "template": "verbatim",
        "torch_dtype": "float32",
        "attn_impl": "sdpa",
        "max_length": rows[0]["tokens"] + 8,
        "gradient_checkpointing": False,
        "dataset_shuffle": False,
        "train_dataloader_shuffle": False,
        "check_model": False,  # Otherwise it asks ModelScope whether the model is up to date.
        "report_to": ["none"],
    }
    templates = import_module("swift.template")
    verbatim = templates.TemplateMeta("verbatim", prefix=[], prompt=["{{QUERY}}"], chat_sep=[], suffix=[])
    templates.register_template(verbatim, exist_ok=True)
    pipeline = import_module("swift.pipelines.train.sft").SwiftSft(
        import_module("swift").SftArguments(**arguments | own)
    )
    train = pipeline.train

    def train_with_recorder(trainer: Any) -> Any:
        trainer.add_callback(recorder)
        return train(trainer)

    pipeline.train = train_with_recorder
    pipeline.main()


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    trial_rows = job["steps"][0][:TRIAL_ROWS]
    run_step(job, trial_rows[:1], 1)  # This warms the trainer up.
    trials = {candidate: run_step(job, trial_rows, *candidate) for candidate in CANDIDATES[job["peer"]]}
    best = min(trials, key=lambda candidate: trials[candidate]["seconds"])
    steps = [run_step(job, rows, *best) for rows in job["steps"]]
    result = {
        "settings": _describe(*best),
        "trial_seconds": {_describe(*candidate): trial["seconds"] for candidate, trial in trials.items()},
        "step_seconds": sum(step["seconds"] for step in steps) / len(steps),
        "steps": steps,
        "libraries": {name: version(name) for name in (job["peer"], "torch", "transformers", "peft")},
    }
    Path(sys.argv[2]).write_text(json.dumps(result))


def _describe(micro_batch: int, packing: bool) -> str:
    return f"micro-batch {micro_batch}, {'packed' if packing else 'padded'}"


if __name__ == "__main__":
    main()
