"""Opening a model's tokenizer, with the dialect's special tokens and the dialect's chat template."""

from transformers import AddedToken, PreTrainedTokenizerBase

from fctrain.chat.dialect import Dialect
from fctrain.console import log
from fctrain.models.local.loading import load_tokenizer, model_folder

OPTIONS_KEY = "template_options"  # Under this key, tokenizer_config.json has the options that a model was trained with.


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
    tokenizer.chat_template = dialect.template
    tokenizer.init_kwargs.pop(OPTIONS_KEY, None)
    if dialect.template_options:
        tokenizer.init_kwargs[OPTIONS_KEY] = dialect.template_options
    tokenizer.eos_token = dialect.end_of_turn
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer, added
