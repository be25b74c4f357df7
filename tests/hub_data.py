"""Invented rows in the layout of each data set that the 7B recipes read, and a model that only ever asks back."""

import json

import torch

from tests.samples import call, result, says, tool_of, user

CARD_WITH_SPLITS = """---
configs:
- config_name: default
  data_files:
  - {split: interactive_agent, path: data/interactive_agent.jsonl}
  - {split: tool_calling, path: data/tool_calling.jsonl}
---
"""
CHORES = ("feed", "wash", "weigh", "count")
PENS = ("goats", "hens", "pigs", "cows")


def turns(*pairs):
    return [{"from": role, "value": value} for role, value in pairs]


def glaive(ask, tool, made, pen):
    said = [("human", ask), ("function_call", json.dumps(made)), ("observation", '{"ok": true}'), ("gpt", "Done.")]
    said += [("human", f"Now sell the {pen}."), ("gpt", "I cannot sell them.")]
    return {"conversations": turns(*said), "tools": json.dumps([tool["function"]])}


def glaive_zh(ask, tool, made, pen):
    return glaive(f"请照看{pen}，{made['name']}。", tool, made, pen)


def xlam(ask, tool, made, pen):
    flat = tool["function"] | {"parameters": {"pen": {"type": "str", "description": "The pen."}}}
    return {"query": ask, "tools": json.dumps([flat]), "answers": json.dumps([made])}


def xlam_irrelevance(ask, tool, made, pen):
    return xlam(f"Why do {pen} not {made['name']} themselves?", tool, made, pen) | {"answers": "[]"}


def toolace(ask, tool, made, pen):
    system = f"Here is a list of functions in JSON format that you can invoke:\n{json.dumps([tool['function']])}. \n"
    return {"system": system, "conversations": turns(("user", ask), ("assistant", f'[{made["name"]}(pen="{pen}")]'))}


def nemotron(ask, tool, made, pen):
    calling = says("", reasoning_content="It needs a call.", tool_calls=[call(made["arguments"], made["name"])])
    messages = [user(ask), calling, result("busy"), calling, result("ok"), says("Done.")]
    return {"messages": messages, "tools": [tool]}


def envscaler(ask, tool, made, pen):
    messages = [{"role": "system", "content": "You run a farm."}, *nemotron(ask, tool, made, pen)["messages"]]
    messages.append(user("Task finished"))
    return {
        "traj_type": "non_conversation" if pen == "cows" else "conversation",
        "task_info": {"task_id": ask},
        "tools": json.dumps([tool]),
        "messages": json.dumps(messages),
        "user_messages": json.dumps([ask]),
        "steps": 3,
    }


DATA_SETS = {
    "hiyouga/glaive-function-calling-v2-sharegpt": ("glaive_toolcall.json", glaive),
    "llamafactory/glaive_toolcall_zh": ("glaive_toolcall_zh_1k.json", glaive_zh),
    "Salesforce/xlam-function-calling-60k": ("xlam_function_calling_60k.json", xlam),
    "MadeAgents/xlam-irrelevance-7.5k": ("xlam-7.5k-irrelevancek.json", xlam_irrelevance),
    "Team-ACE/ToolACE": ("data.json", toolace),
    "nvidia/Nemotron-Agentic-v1": ("data/interactive_agent.jsonl", nemotron),
    "XXHStudyHard/EnvScaler-SFT-Traj-9K": ("envscaler_sft_traj_9k_metadata.json", envscaler),
}


def publish_data_sets(hub, root, pens=PENS):
    """Publishes each data set with a row for each chore and pen. A file that no recipe should read is unreadable."""
    for name, (file, layout) in DATA_SETS.items():
        rows = []
        for chore in (f"{chore}_{layout.__name__}" for chore in CHORES):
            tool = tool_of(chore, {"pen": {"type": "string"}}, ["pen"])
            for pen in pens:
                rows.append(layout(f"Please {chore} the {pen}.", tool, {"name": chore, "arguments": {"pen": pen}}, pen))
        path = root / name / file
        path.parent.mkdir(parents=True)
        path.write_text("\n".join(map(json.dumps, rows)) if path.suffix == ".jsonl" else json.dumps(rows))
        if layout is nemotron:
            (root / name / "README.md").write_text(CARD_WITH_SPLITS)
        if layout in (nemotron, envscaler):
            path.with_stem("tool_calling").write_text("unreadable")
        hub.publish("datasets", name, root / name)


@torch.no_grad()
def make_it_ask_back(model, tokenizer):
    """Sets a random model's weights so that it answers everything with "?", and ends its turn.

    That reply is right where no call is due and wrong elsewhere, so the model has a score and mistakes to mine.
    """
    question_mark, end_of_turn = tokenizer.convert_tokens_to_ids(["?", "<|im_end|>"])
    embeddings, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    size = embeddings.size(1) ** 0.5
    embeddings[:, 0] = 20 * size
    embeddings[question_mark, :2] = torch.tensor([0.0, 20 * size])
    head[question_mark, 0] = head[end_of_turn, 1] = 25 / size
    return model
