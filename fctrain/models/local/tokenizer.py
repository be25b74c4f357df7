"""Finding a model's files, and opening its tokenizer with the dialect's template in place of its own."""

from pathlib import Path

from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from transformers import AddedToken, AutoTokenizer, PreTrainedTokenizerBase

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.wire import row_dict
from fctrain.console import log
from fctrain.errors import FctrainError

_PROBE = Conversation(
    (User("a"), Assistant("", (ToolCall.of("f", {"x": 1}),)), ToolResult("b"), Assistant("c")),
    (ToolSpec.of({"type": "function", "function": {"name": "f"}}),),
)


def model_folder(name: str, revision: str | None, *, weights: bool) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    wanted = ["*.json", "*.jinja", "*.txt", "*.model", *(["*.safetensors"] if weights else [])]
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise FctrainError(f"The model {name} is not a folder, and cannot be downloaded: {cause}") from error


def open_tokenizer(name: str, revision: str | None, dialect: Dialect) -> tuple[PreTrainedTokenizerBase, list[str]]:
    """The tokenizer, and the dialect's tokens that had to be added to it."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(model_folder(name, revision, weights=False))
    except (OSError, ValueError) as error:
        raise FctrainError(f"{name} has no tokenizer that can be loaded: {error}") from error
    if added := [token for token in dialect.tokens if token not in tokenizer.get_added_vocab()]:
        log.info("%s gets the %s dialect's tokens %s.", name, dialect.name, ", ".join(added))
    for token in added:
        # A server strips special tokens from a reply before it looks for calls, so the call tags are ordinary ones.
        special = token in dialect.turn_tokens
        tokenizer.add_tokens(AddedToken(token, normalized=False, special=special), special_tokens=special)
    if _own_rendering(tokenizer) != dialect.render(_PROBE).text:
        log.info("%s does not render tools as the %s dialect does, so it gets that template.", name, dialect.name)
    tokenizer.chat_template = dialect.template
    tokenizer.eos_token = dialect.end_of_turn
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer, added


def _own_rendering(tokenizer: PreTrainedTokenizerBase) -> str | None:
    row = row_dict(_PROBE)
    try:
        return tokenizer.apply_chat_template(row["messages"], row["tools"], tokenize=False)
    except (TemplateError, TypeError, ValueError):  # it has no template, or one that refuses tools
        return None
