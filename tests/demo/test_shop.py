import json
import random
import re
import subprocess
import sys
from collections import Counter
from itertools import combinations

import pytest

from fctrain.chat.mentions import mentions, scalars
from fctrain.demo.shop import Shop
from fctrain.demo.shop.tasks import INTENTS, LANGUAGES
from fctrain.demo.shop.wording import SPLITS, load_wording
from fctrain.errors import FctrainError
from fctrain.rollout.tasks import read_assertions
from fctrain.verify.reply import holds

ORDER = {"id": "K417", "email": "ann@example.com", "item": "lamp", "status": "shipped", "price": 42}
ORDER |= {"address": "3 Elm Road", "tracking": "Z1234", "days": 3}
SETUP = {"orders": [ORDER], "stock": {"lamp": 7}, "return_fee": 5}


@pytest.fixture(scope="module")
def tasks():
    return {split: [Shop.generate_task(split, random.Random(seed)) for seed in range(600)] for split in SPLITS}


@pytest.fixture(scope="module")
def all_tasks(tasks):
    return [task for split in SPLITS for task in tasks[split]]


def open_shop(setup):
    shop = Shop()
    assert shop.reset(**setup, prompt="another column") is None
    return shop


def passes(turn, reply):
    return read_assertions(turn).judge(reply).passed


def statuses(shop):
    return {id: order["status"] for id, order in shop.state.items()}


def test_the_tools_allow_what_the_policy_forbids_and_the_state_shows_it():
    shop = open_shop(SETUP)
    before = shop.state
    assert shop.cancel_order("K417") == {"refund": 42}
    assert shop.state == {"K417": {"status": "cancelled", "address": "3 elm road"}}
    assert shop.return_order("K417") == {"refund": 37}
    shop.reset(**SETUP)
    assert shop.state == before
    assert before["K417"]["status"] == "shipped"


@pytest.mark.parametrize("tool", ["get_order", "track_parcel", "cancel_order", "return_order", "check_stock"])
def test_a_tool_names_the_value_that_it_does_not_know(tool):
    with pytest.raises(ValueError, match="X999"):
        getattr(open_shop(SETUP), tool)("X999")


def test_an_unknown_split_is_refused():
    with pytest.raises(FctrainError, match=r"no split named 'dev'.*train, validation, test"):
        Shop.generate_task("dev", random.Random(0))


def test_a_task_depends_only_on_the_seed(tasks, monkeypatch):
    code = "import json, random; from fctrain.demo.shop import Shop; "
    code += "print(json.dumps([Shop.generate_task('test', random.Random(seed)) for seed in range(100)]))"
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(printed) == tasks["test"][:100]


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_splits_share_no_phrase(language):
    phrases = {split: load_wording(language, split).phrases for split in SPLITS}
    plain = {
        split: {re.sub(r"\W", "", phrase.lower()) for group in phrases[split].values() for phrase in group}
        for split in SPLITS
    }
    for first, second in combinations(SPLITS, 2):
        assert not plain[first] & plain[second]
    for name in phrases["train"]:
        assert sum(len(phrases[split][name]) for split in SPLITS) >= {"en": 16, "zh": 10}[language]


def test_the_splits_share_no_value_and_no_combination_of_requests(tasks):
    def contents(task):
        yield from task["setup"]["stock"]
        if task["requests"] > 1:
            yield tuple(sorted(task["intents"].split("+")))
        orders = task["setup"]["orders"]
        for order in orders:
            yield from (order["id"][1:], order["email"].split("@")[0])
            if order["tracking"]:
                yield order["tracking"][1:]
        for entry in [*orders, *(call["arguments"] for turn in task["turns"] for call in turn["calls"])]:
            if "address" in entry:
                yield re.sub(r"\d", "", entry["address"])

    seen = {split: {thing for task in tasks[split] for thing in contents(task)} for split in SPLITS}
    for first, second in combinations(SPLITS, 2):
        assert not seen[first] & seen[second]


@pytest.mark.parametrize("split", SPLITS)
def test_every_split_has_every_kind_of_request(tasks, split):
    assert {intent for task in tasks[split] for intent in task["intents"].split("+")} == set(INTENTS)
    assert {task["requests"] for task in tasks[split]} == {1, 2, 3, 4}
    assert 0.2 < Counter(task["language"] for task in tasks[split])["zh"] / len(tasks[split]) < 0.3


def test_the_reference_takes_every_argument_and_fact_from_the_conversation(all_tasks):
    for task in all_tasks:
        shop, history = open_shop(task["setup"]), ""
        for turn in task["turns"]:
            history += f"\n{turn['user']}"
            latest = turn["user"]
            for call in turn["calls"]:
                assert all(mentions(history.lower(), value) for value in scalars(call["arguments"])), (call, history)
                result = getattr(shop, call["name"])(**call["arguments"])
                latest += json.dumps([call, result], ensure_ascii=False)
                history += f"\n{latest}"
            for fact in re.findall(r"[A-Z]?\d+", turn["reply"]):
                assert holds(latest, fact), (turn, latest)


def test_the_reference_follows_the_policy(all_tasks):
    required = {"cancel_order": "pending", "change_address": "pending", "return_order": "delivered"}
    writes = Counter()
    for task in all_tasks:
        shop, looked_up, question = open_shop(task["setup"]), None, ""
        for turn in task["turns"]:
            for call in turn["calls"]:
                name, id = call["name"], call["arguments"].get("id")
                if name == "get_order":
                    looked_up = id
                if name in required:
                    writes[name] += 1
                    assert (looked_up, statuses(shop)[id]) == (id, required[name])
                if name in ("cancel_order", "return_order"):
                    assert holds(question, "?")
                    assert holds(question, str(shop.get_order(id)["price"]))
                getattr(shop, name)(**call["arguments"])
            question = turn["reply"]
    assert set(writes) == set(required)


def test_the_goal_holds_every_value_that_the_user_gives(all_tasks):
    for task in all_tasks:
        spoken = " ".join(turn["user"] for turn in task["turns"])
        values = [value for turn in task["turns"] for call in turn["calls"] for value in call["arguments"].values()]
        for value in values:
            if isinstance(value, str) and value in spoken:
                assert value in task["goal"], task


def test_the_reference_reply_passes_and_an_idle_or_invented_one_fails(all_tasks):
    for task in all_tasks[::3]:
        for turn in task["turns"]:
            assert passes(turn, turn["reply"]), turn
            assert not passes(turn, {"en": "One moment.", "zh": "稍等。"}[task["language"]]), turn
            invented = re.sub(r"(?<![A-Z\d])\d+|\d{4}", lambda number: str(int(number[0]) + 1), turn["reply"])
            assert invented == turn["reply"] or not passes(turn, invented), turn


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (r"(\w+) has shipped\.", "Good news: order {0} is on its way!", "Order {0} hasn't shipped."),
        (r"(\w+) is pending\.", "It has not shipped yet.", "{0} has shipped."),
        (
            r"(\w+) costs \$(\d+)\. Shall I cancel it\?",
            "Your order comes to ${1}.00. Please confirm that you want it cancelled.",
            "I've cancelled {0}, and ${1} is on its way back. Anything else?",
        ),
        (
            r"(\w+) has shipped, so I cannot return it\.",
            "That order is in transit, and only delivered orders can be returned.",
            "{0} is pending, not shipped, so I cannot return it.",
        ),
        (
            r"Okay, I will leave it\.",
            "No problem, your order stays as it is.",
            "Okay, I cancelled it; I returned it.",
        ),
        (r"It is out of stock\.", "We have no stock.", "We have 20 in stock."),
        (r"It is out of stock\.", "Sorry, it isn't in stock.", "It is in stock."),
        (r"It is out of stock\.", "That item is unavailable.", "That item is available."),
        (r"What is the order id.*", "Could you give me your order number?", "What can I do for you?"),
        (r"(\w+)是(\d+)元。", "这个订单的价格为 {1} 元。", "{0} costs ${1}."),
        (r"(\w+)已发货，不能改。", "很抱歉，订单已经发货，无法修改地址。", "订单已发货，地址已修改。"),
    ],
)
def test_a_reply_is_judged_by_its_facts_and_not_its_wording(all_tasks, reference, right, wrong):
    turns = (turn for task in all_tasks for turn in task["turns"])
    turn, match = next((turn, match) for turn in turns if (match := re.fullmatch(reference, turn["reply"])))
    assert passes(turn, right.format(*match.groups()))
    assert not passes(turn, wrong.format(*match.groups()))


def test_the_class_takes_a_step_in_trls_grpo_trainer(tiny_folder, tmp_path, monkeypatch):
    import torch
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer
    from trl.chat_template_utils import qwen2_5_chat_template

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    task = Shop.generate_task("train", random.Random(0))
    id = task["setup"]["orders"][0]["id"]
    prompt = [{"role": "system", "content": Shop.system}, {"role": "user", "content": f"Cancel {id}."}]
    tokenizer = AutoTokenizer.from_pretrained(tiny_folder)
    tokenizer.chat_template = qwen2_5_chat_template  # TRL parses calls only for the templates that it knows
    model = AutoModelForCausalLM.from_pretrained(tiny_folder)
    weights = model.lm_head.weight.detach().clone()

    # Random weights never write a call, so the completions are scripted: one rollout cancels, and the other does not.
    call = json.dumps({"name": "cancel_order", "arguments": {"id": id}})
    script = iter([[f"<tool_call>\n{call}\n</tool_call>", "No."], ["Done."]])
    prompts, rewards = [], []

    def generate(input_ids, **_):
        prompts.append(tokenizer.decode(input_ids[0]))
        texts = [text + tokenizer.eos_token for text in next(script)]
        completions = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt").input_ids
        return torch.cat([input_ids, completions], dim=1)

    def cancelled(environments, **_):
        rewards.extend(float(shop.state[id]["status"] == "cancelled") for shop in environments)
        return rewards

    monkeypatch.setattr(model, "generate", generate)
    settings = {"max_steps": 1, "num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 200}
    settings |= {"learning_rate": 1e-3, "use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    trainer = GRPOTrainer(
        model,
        reward_funcs=cancelled,
        args=GRPOConfig(str(tmp_path), **settings),
        train_dataset=Dataset.from_list([{"prompt": prompt, "language": task["language"], **task["setup"]}]),
        processing_class=tokenizer,
        environment_factory=Shop,
    )
    trainer.train()

    assert len(trainer.tools) == 8
    assert all(f'"name": "{tool.__name__}"' in prompts[0] for tool in trainer.tools)
    assert "refund" in prompts[1].split("<tool_response>")[-1]
    assert rewards == [1.0, 0.0]
    assert not torch.equal(model.lm_head.weight, weights)
