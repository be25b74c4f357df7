from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, normalizers

from fctrain.chat.conversation import Assistant, Conversation, System, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.encoder import Encoder
from fctrain.chat.token_bound import TokenBound
from tests.samples import ONE_CALL, checked

# These grow when they are escaped or normalized, or else lie at the edges of words.
PIECES = [
    "<|im_end|>",
    "<|eot_id|>",
    "<tool_response>",
    "\x01",
    '"',
    "\\",
    "\u0344",
    "\U0001d160",
    "羊",
    " ",
    "\n",
    "the",
]
TEXTS = st.lists(st.sampled_from(PIECES).flatmap(lambda piece: st.sampled_from([piece, piece * 90]))).map("".join)


@pytest.fixture(scope="module", params=DIALECTS)
def bounded(request, open_tiny):
    encoder = Encoder(DIALECTS[request.param], open_tiny().encoder.tokenizer)
    return encoder, TokenBound(encoder)


@given(texts=st.tuples(*[st.just("") | TEXTS] * 5), rounds=st.sampled_from([1, 40]))
def test_a_conversation_never_surely_fits_fewer_tokens_than_it_has(bounded, texts, rounds):
    encoder, bound = bounded
    system, description, request, argument, result = texts
    tools = tuple(ToolSpec.of({"function": {"name": f"f{n}", "description": description}}) for n in range(3))
    turn = Assistant("", (ToolCall.of("f0", {"x": argument}),))
    empty_rounds = (Assistant("", (ToolCall.of("f0", {}),)), ToolResult("")) * rounds
    conversation = Conversation((System(system), User(request), turn, ToolResult(result), *empty_rounds), tools)
    assert not bound.surely_fits(conversation, len(encoder.encode(conversation)) - 1)


def test_a_row_with_more_bytes_than_the_window_fits_if_its_system_prompt_has_few_tokens(bounded):
    _, bound = bounded
    row = checked(ONE_CALL)
    assert bound.surely_fits(replace(row, messages=(System("function " * 1000), *row.messages)), 4000)


def test_nothing_is_sure_with_a_tokenizer_that_may_lengthen_the_text(encoder):
    tokenizer = Tokenizer.from_str(encoder.tokenizer.to_str())
    tokenizer.normalizer = normalizers.NFKC()
    assert not TokenBound(Encoder(encoder.dialect, tokenizer)).surely_fits(checked(ONE_CALL), 10**6)
