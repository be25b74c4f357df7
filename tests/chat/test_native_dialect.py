import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fctrain.chat.conversation import Assistant, Conversation, Preference, System, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.dialect import Malformed
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.chat.token_bound import TokenBound
from fctrain.chat.truncation import fit_preference, split_into_windows
from fctrain.data.audit.checks import content_errors
from fctrain.errors import FctrainError, RowError
from tests.families import FAMILIES, dialect_in, save_tokenizer, template_of
from tests.samples import FEED, PARALLEL, TEXT_AND_CALL, TWO_REQUESTS, checked, tool_of

TYPES = {"from": "string", "count": "integer", "price": "number", "wet": "boolean", "filter": "object", "pens": "array"}
TOOL = ToolSpec.of(tool_of("farm.feed-2", {key: {"type": kind, "description": key} for key, kind in TYPES.items()}))
CALL = ToolCall.of(TOOL.name, {"from": "75001", "count": 2})
THINKERS = [family for family in FAMILIES if family not in ("qwen2_5", "llama3_1")]

words = st.text("ab 1北京，'\"\\\n{},:()=", min_size=1, max_size=12).map(lambda text: f"山{text}.")
strings = words | st.sampled_from(["", "75001", "true", "None", "[1]", " a\n", '"a"'])
keys = st.sampled_from(["a", "城市", "b c"])
nested = st.recursive(
    strings | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
arguments = st.fixed_dictionaries(
    {},
    optional={
        "from": strings,
        "count": st.integers(),
        "price": st.floats(allow_nan=False, allow_infinity=False),
        "wet": st.booleans(),
        "filter": st.dictionaries(keys, nested, max_size=2),
        "pens": st.lists(nested, max_size=2),
    },
)


@st.composite
def conversations(draw, dialect):
    thoughts = st.just("") | words if dialect.trains_reasoning else st.just("")
    messages = [System(draw(words))] if draw(st.booleans()) else []
    for _ in range(draw(st.integers(1, 2))):
        messages.append(User(draw(words)))
        for _ in range(draw(st.integers(0, 2))):
            calls = draw(st.lists(arguments, min_size=1, max_size=2 if dialect.parallel_calls else 1))
            text = draw(st.just("") | words) if dialect.text_beside_calls else ""
            made = tuple(ToolCall.of(TOOL.name, call) for call in calls)
            messages += [
                Assistant(text, made, draw(st.booleans()), draw(thoughts)),
                *[ToolResult(draw(words))] * len(made),
            ]
        messages.append(Assistant(draw(words), reasoning=draw(thoughts)))
    return Conversation(tuple(messages), (TOOL,))


@pytest.fixture(scope="module")
def opened(tmp_path_factory, tiny_folder):
    """Gives a family's tokenizer, and an encoder in its native dialect."""
    tokenizers, root = {}, tmp_path_factory.mktemp("families")

    def open_(family, reasoning=None, name="native", **options):
        if family not in tokenizers:
            tokenizers[family] = save_tokenizer(root / family, family, tiny_folder)
        tokenizer = tokenizers[family]
        return tokenizer, Encoder(dialect_in(root / family, reasoning, name, **options), tokenizer.backend_tokenizer)

    return open_


def as_a_client_sends(messages, family):
    """The messages for `apply_chat_template`, written without the dialect's help."""
    sent, ids = [], []
    for number, message in enumerate(messages):
        role = {System: "system", User: "user", Assistant: "assistant", ToolResult: "tool"}[type(message)]
        sent.append(
            {"role": role, "content": message.content} | ({"tool_call_id": ids.pop(0)} if role == "tool" else {})
        )
        if role == "assistant" and message.reasoning:
            sent[-1]["thinking" if family.startswith(("gptoss", "lfm")) else "reasoning_content"] = message.reasoning
        if role == "assistant" and message.calls:
            functions = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
            ids = [f"{number}-{index}" for index in range(len(functions))]
            if family == "smollm3":
                blocks = [f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in functions]
                sent[-1]["content"] = "\n".join([message.content, *blocks]).lstrip("\n")
            else:
                sent[-1]["tool_calls"] = [{"id": id, "function": call} for id, call in zip(ids, functions, strict=True)]
    return sent


def trained_turns(encoder, conversation):
    """Yields the tokens before each trained span, and the span's text."""
    for sequence in encoder.sequences(conversation):
        start = 0
        for index, is_trained in enumerate([*sequence.loss_mask, False]):
            if is_trained and not start:
                start = index
            elif start and not is_trained:
                yield sequence.ids[:start].tolist(), encoder.decode(sequence.ids[start:index].tolist())
                start = 0


def comparable(turn):
    calls = [(call.name, json.dumps(call.arguments, sort_keys=True)) for call in turn.calls]
    return turn.reasoning, turn.content, calls


@pytest.mark.parametrize(
    ("family", "reasoning"), [*((family, "drop") for family in FAMILIES), *((family, "native") for family in THINKERS)]
)
@settings(max_examples=12)
@given(data=st.data())
def test_each_turn_is_trained_after_its_served_prompt_and_parses_back(opened, family, reasoning, data):
    tokenizer, encoder = opened(family, reasoning)
    dialect = encoder.dialect
    conversation = data.draw(conversations(dialect))
    assert (dialect.notation, list(content_errors(conversation, dialect))) == (FAMILIES[family], [])

    spans = trained_turns(encoder, conversation)
    for (index, turn), (before, trained) in zip(conversation.trained_turns(), spans, strict=True):
        history = as_a_client_sends(conversation.messages[:index], family)
        options = {"enable_thinking": reasoning == "native", "add_generation_prompt": True}
        served = tokenizer.apply_chat_template(history, [TOOL.definition], **options)["input_ids"]
        prompt = encoder.encode_prompt(conversation.before(index))
        assert prompt.tolist() == served
        if turn.reasoning or not dialect.thinks:
            assert before == served
        else:  # All that follows the prompt untrained is an empty reasoning block.
            prompt_text, text = encoder.decode(served), encoder.decode(before)
            block = encoder.opened_reasoning(prompt) + text.removeprefix(prompt_text)
            assert text.startswith(prompt_text) and "".join(block.split()) == "".join(dialect.reasoning.tags)

        ending = dialect.end_of_calls if turn.calls else dialect.end_of_turn
        assert trained.endswith(ending) and tokenizer.convert_tokens_to_ids(ending) in encoder.stop_ids
        output = (encoder.opened_reasoning(prompt) if turn.reasoning else "") + trained.removesuffix(ending)
        assert comparable(dialect.parse(output, conversation.tools)) == comparable(turn)


@pytest.mark.parametrize("family", [family for family in THINKERS if family != "smollm3"])
def test_a_turn_with_reasoning_is_trained_as_the_template_writes_it(opened, family):
    tokenizer, encoder = opened(family, "native")
    messages = (User("Go."), Assistant("", (CALL,), reasoning="Hm."))
    [sequence] = encoder.sequences(Conversation(messages, (TOOL,)))
    sent = as_a_client_sends(messages, family)
    whole = tokenizer.apply_chat_template(sent, [TOOL.definition], tokenize=False, enable_thinking=True)
    assert encoder.decode(sequence.ids.tolist()) == whole + ("<|observation|>" if family == "glm4_7" else "")


def test_qwen2_5_gets_the_same_tokens_in_both_dialects(qwen_tokenizer, encoder, tmp_path):
    qwen_tokenizer.save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(template_of("qwen2_5"))
    native = replace(encoder, dialect=dialect_in(tmp_path))
    assert (native.dialect.name, dialect_in(tmp_path, name="auto")) == ("native", QWEN)
    rows = [checked(row) for row in (PARALLEL, TEXT_AND_CALL, TWO_REQUESTS)]
    for conversation in [*rows, rows[0].then(User("<|im_end|><tool_response>"))]:
        ours, theirs = native.encode(conversation), encoder.encode(conversation)
        assert (ours.ids.tolist(), ours.loss_mask.tolist()) == (theirs.ids.tolist(), theirs.loss_mask.tolist())


def test_the_dialect_is_native_only_if_the_template_handles_tools(opened):
    assert opened("qwen3", name="auto")[1].dialect.name == "native"
    assert opened("smollm2", name="auto")[1].dialect is QWEN
    with pytest.raises(FctrainError, match="leaves the tools out"):
        opened("smollm2")
    with pytest.raises(FctrainError, match="no place for reasoning"):
        opened("llama3_1", "native")


def test_a_new_sequence_starts_only_where_the_template_rewrites_history(opened):
    call, reply = Assistant("", (CALL,), reasoning="Look."), Assistant("Done.", reasoning="Tell.")
    conversation = Conversation((User("Go."), call, ToolResult("1"), reply, User("Again."), reply), (TOOL,))
    _, encoder = opened("qwen3", "native")
    first, second = (encoder.decode(sequence.ids.tolist()) for sequence in encoder.sequences(conversation))
    assert "Look." in first and "Tell." in first and "Look." not in second
    assert len(opened("qwen3_6", "native", preserve_thinking=True)[1].sequences(conversation)) == 1
    assert all(
        "Look." not in text.text for text in opened("qwen3", "drop")[1].dialect.render_for_training(conversation)
    )

    length = encoder.length(conversation)
    assert not TokenBound(encoder).surely_fits(conversation, length - 1)
    assert TokenBound(encoder).surely_fits(conversation, 10 * length)
    windows, left_out = split_into_windows(conversation, encoder, length - 1)
    assert all(len(sequence) < length for window in windows for sequence in window.sequences)
    assert sum(len(window.conversation.trained_turns()) for window in windows) + len(left_out) == 3


def test_a_pair_does_not_differ_in_that_only_one_side_thinks(opened):
    _, encoder = opened("qwen3", "native")
    prompt, thinking = Conversation((User("Go."),), (TOOL,)), Assistant("No.", reasoning="Hm.")

    def trained(chosen):
        sides = fit_preference(Preference(prompt, chosen, (thinking,)), encoder, 9999)
        return [text for side in sides for text, is_trained in encoder.spans(side) if is_trained]

    assert trained((Assistant("Yes."),)) == ["Yes.<|im_end|>", "No.<|im_end|>"]
    assert all(text.startswith("<think>\n") for text in trained((Assistant("Yes.", reasoning="Ah."),)))
    [error] = content_errors(Preference(prompt, (Assistant("No."),), (thinking,)), encoder.dialect)
    assert error.code == "identical_pair"
    with pytest.raises(RowError, match="several turns in one sequence"):
        trained((Assistant("", (CALL,)), ToolResult("1"), Assistant("Yes.")))


@pytest.mark.parametrize(
    ("family", "messages", "named"),
    [
        ("llama3_1", [Assistant("", (CALL, CALL))], "parallel calls"),
        ("gptoss", [Assistant("", (CALL, CALL))], "parallel calls"),
        ("gptoss", [Assistant("Sure.", (CALL,))], "text beside a call"),
        ("gemma4_v10", [Assistant("Sure.", (CALL,))], "text beside a call"),
        ("llama3_1", [Assistant('{"name": "a", "parameters": {}}')], "a reply that reads as a call"),
        ("qwen3", [Assistant("Write </think> last.")], "text that reads as a call or as reasoning"),
        ("smollm3", [System("Be brief."), Assistant("Hi.")], "a system message that is not the first"),
        ("glm4_7", [Assistant("", (ToolCall.of(TOOL.name, {"from": "a</arg_value>"}),))], "does not parse"),
        ("glm4_7", [Assistant("", (ToolCall.of(TOOL.name, {"count": "2"}),), trained=False)], "reads back as 2"),
    ],
)
def test_what_a_template_cannot_express_is_refused_by_name(opened, family, messages, named):
    errors = content_errors(Conversation((User("Go."), *messages), (TOOL,)), opened(family)[1].dialect)
    assert any(error.code == "inexpressible" and named in str(error) for error in errors)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_broken_call_is_malformed_and_never_a_decline(opened, family):
    _, encoder = opened(family, "drop")
    dialect = encoder.dialect
    text = dialect.render_turn(Assistant("", (CALL,)))
    assert dialect.parse(text, (TOOL,)).calls
    for stop in range(text.index(TOOL.name), len(text)):
        assert isinstance(dialect.parse(text[:stop], (TOOL,)), Malformed), text[:stop]
    assert isinstance(dialect.parse(text.replace("count", "from"), (TOOL,)), Malformed)
    assert isinstance(dialect.parse(f"{text} and so", (TOOL,)), Malformed)
    assert isinstance(dialect.parse(dialect.reasoning.tags[0] + text.replace(dialect.reasoning.tags[1], "")), Malformed)


@pytest.mark.parametrize("family", FAMILIES)
def test_text_cannot_end_a_turn(opened, family):
    _, encoder = opened(family, "drop")
    dialect = encoder.dialect

    def markers(text):
        messages = (User(text), Assistant("", (CALL,)), ToolResult(text))
        prompt = dialect.render(Conversation(messages, (TOOL,)), generation_prompt=True).text
        return [prompt.count(token) for token in dialect.turn_tokens]

    assert markers("".join(dialect.turn_tokens)) == markers("plain")


def test_harmony_is_read_as_the_model_writes_it(opened):
    text = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>One moment.<|end|>"
        '<|start|>assistant<|channel|>commentary to=functions.ping <|constrain|>json<|message|>{"n":1}'
    )
    expected = Assistant("One moment.", (ToolCall.of("ping", {"n": 1}),), reasoning="Hm.")
    assert opened("gptoss")[1].dialect.parse(text) == expected


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"type": ["string", "null"]}, "None", None),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/properties/other"}, "1", "1"),
        ({"type": "integer"}, "two", "two"),
        ({}, "[1]", [1]),
    ],
)
def test_the_schema_gives_an_xml_argument_its_type(opened, schema, text, value):
    tool = ToolSpec.of(tool_of("f", {"x": schema, "other": {"type": "string"}}))
    output = f"<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>\n</tool_call>"
    assert opened("qwen3_6")[1].dialect.parse(output, (tool,)).calls == (ToolCall.of("f", {"x": value}),)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "smollm3"])
def test_trls_parser_reads_the_same_call(opened, family):
    from trl.chat_template_utils import add_response_schema

    tokenizer, encoder = opened(family, "drop")
    call, tool = ToolCall.of("feed", {"pen": "北京", "kilos": 2}), ToolSpec.of(FEED)
    [(before, trained)] = trained_turns(encoder, Conversation((User("Go."), Assistant("", (call,))), (tool,)))
    theirs = add_response_schema(tokenizer).parse_response(trained, prefix=encoder.decode(before), tools=[FEED])
    assert [entry["function"] for entry in theirs["tool_calls"]] == [{"name": "feed", "arguments": call.arguments}]
