"""The llama3 and chatml templates. The qwen one is tested with its real vocabulary, in test_encoder.py."""

import json
from importlib.metadata import distribution

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from fctrain.chat.dialects.chatml import CHATML
from fctrain.chat.dialects.llama3 import LLAMA3
from fctrain.chat.wire import row_dict
from fctrain.data.audit.checks import content_errors
from tests.samples import FEED, ONE_CALL, PARALLEL, TEXT_AND_CALL, TWO_REQUESTS, checked, feeds, result, row, says, user

SYSTEM = {"role": "system", "content": " You run a farm. "}
ROWS = [
    ONE_CALL,
    TWO_REQUESTS,
    row(SYSTEM, user(" 喂羊 "), feeds("山羊 <&>"), result('{"ok": "是"}'), says(" Done.\n")),
    row(SYSTEM, user("Hello"), says("Hi."), tools=[]),
]


def as_transformers_renders(template, conversation, **options):
    value = row_dict(conversation)
    [text], _ = render_jinja_template([value["messages"]], value["tools"] or None, chat_template=template, **options)
    return text


@pytest.mark.parametrize("value", ROWS)
@pytest.mark.parametrize("prompted", [False, True])
def test_llama3_is_the_official_template(value, prompted):
    official = distribution("trl").locate_file("trl/chat_templates/llama3_1.jinja").read_text()
    options = {"bos_token": "<|begin_of_text|>", "add_generation_prompt": prompted}
    expected = as_transformers_renders(official, checked(value), **options)
    assert LLAMA3.render(checked(value), generation_prompt=prompted).text == expected


@pytest.mark.parametrize("dialect", [CHATML, LLAMA3], ids=["chatml", "llama3"])
@pytest.mark.parametrize("value", ROWS)
def test_a_server_renders_what_was_trained(dialect, value):
    assert as_transformers_renders(dialect.template, checked(value)) == dialect.render(checked(value)).text


def test_chatml_renders_exactly_this_text():
    rendered = CHATML.render(checked(row(user("Go."), feeds("a", "b", content="Sure."), result("[1]"), result("full"))))
    calls = "".join(f'<|tool_call|>{{"name":"feed","arguments":{{"pen":"{pen}"}}}}<|tool_end|>' for pen in "ab")
    assert rendered.text == (
        f"<|im_start|>system\nYou have access to the following tools:\n{json.dumps([FEED])}<|im_end|>\n"
        f"<|im_start|>user\nGo.<|im_end|>\n<|im_start|>assistant\nSure.{calls}<|im_end|>\n"
        '<|im_start|>tool\n[1]<|im_end|>\n<|im_start|>tool\n"full"<|im_end|>\n'
    )
    assert [rendered.text[a:b] for a, b in rendered.trained] == [f"Sure.{calls}<|im_end|>"]


@pytest.mark.parametrize("text", ["12", "-1.5", "null", '"a"', "{}", "", "2031-04-09", "[note] hello", "1.2.3"])
def test_a_chatml_result_is_json(text):
    rendered = CHATML.render(checked(row(user("Go."), feeds("a"), result(text)))).text
    shown = rendered.split("<|im_start|>tool\n")[1].removesuffix("<|im_end|>\n")
    assert json.loads(shown) == text or (shown == text and json.dumps(json.loads(shown)) == text)


@pytest.mark.parametrize(
    ("dialect", "value", "message"),
    [
        (LLAMA3, PARALLEL, "message 2: the llama3 dialect cannot express parallel calls"),
        (LLAMA3, TEXT_AND_CALL, "the llama3 dialect cannot express text beside a call"),
        (LLAMA3, row(user("As JSON?"), says('{"name": "Ann"}')), "a reply that reads as a call"),
        (LLAMA3, row(says("Hello!"), user("Hi."), says("Yes?")), "between the system prompt and the first request"),
        (LLAMA3, row(user("a<|eot_id|>"), says("b")), "contains <|eot_id|>"),
        (CHATML, row(user("a<|tool_call|>"), says("b")), "contains <|tool_call|>"),
    ],
)
def test_a_row_that_a_dialect_cannot_express_is_refused_by_name(dialect, value, message):
    [fault] = content_errors(checked(value), dialect)
    assert message in str(fault)
