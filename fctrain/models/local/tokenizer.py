"""Opening a model's tokenizer, with the dialect's special tokens and the dialect's chat template."""

from jinja2 import TemplateError
from transformers import AddedToken, PreTrainedTokenizerBase

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.native.dialect import NATIVE
from fctrain.chat.wire import row_dict
from fctrain.console import log
from fctrain.models.local.loading import load_tokenizer, model_folder

OPTIONS_KEY = "template_options"  # Under this key, tokenizer_config.json has the options that a model was trained with.
# A small conversation with a tool call, on which the model's own template is compared with the dialect's.
_SAMPLE = Conversation(
    (User("a"), Assistant("", (ToolCall.of("f", {"x": 1}),)), ToolResult("b"), Assistant("c")),
    (ToolSpec.of({"type": "function", "function": {"name": "f"}}),),
)


def open_tokenizer(name: str, revision: str | None, dialect: Dialect) -> tuple[PreTrainedTokenizerBase, list[str]]:
    """Returns the model's tokenizer, set up for the dialect, and the dialect's tokens that had to be added to it."""
    tokenizer = load_tokenizer(model_folder(name, revision, weights=False))
    added = [token for token in dialect.tokens if token not in tokenizer.get_added_vocab()]
    if added:
        log.info("%s gets the %s dialect's tokens %s.", name, dialect.name, ", ".join(added))
    for token in added:
        # A server strips special tokens from a reply before it looks for calls, so the call tags are ordinary tokens.
        special = token in dialect.turn_tokens
        tokenizer.add_tokens(AddedToken(token, normalized=False, special=special), special_tokens=special)
    if dialect.name != NATIVE and _render_sample(tokenizer) != dialect.render(_SAMPLE).text:
        log.info("%s does not render tools as the %s dialect does, so it gets that template.", name, dialect.name)
    tokenizer.chat_template = dialect.template
    tokenizer.init_kwargs.pop(OPTIONS_KEY, None)
    if dialect.template_options:
        tokenizer.init_kwargs[OPTIONS_KEY] = dialect.template_options
    tokenizer.eos_token = dialect.end_of_turn
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer, added


def _render_sample(tokenizer: PreTrainedTokenizerBase) -> str | None:
    """Renders a small fixed conversation with the tokenizer's own chat template, to compare it with the dialect's.

    Returns None if the tokenizer has no template, or one that refuses tools.
    """
    row = row_dict(_SAMPLE)
    try:
        return tokenizer.apply_chat_template(row["messages"], row["tools"], tokenize=False)
    except (TemplateError, TypeError, ValueError):
        return None
