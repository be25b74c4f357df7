"""Renders review.html, the offline page on which people choose the better of two replies.

It shows what the user and the assistant said, but no tool, call or result.
"""

from collections.abc import Sequence
from pathlib import Path

from fctrain.chat.conversation import Assistant, Conversation, ToolResult, User
from fctrain.evaluation.report.page import own_script, render
from fctrain.review.pairs import ReplyPair
from fctrain.review.ratings import FORMAT_VERSION
from fctrain.tools.failures import is_error_result

_ACTION = ("action", "")  # The page shows this line as "The assistant uses a tool."
_FAILURE = ("failure", "")  # "The tool reports an error."


def review_page(pairs: Sequence[ReplyPair], review_id: str, title: str) -> str:
    """Returns the HTML of the page on which people choose the better reply of each pair.

    The page saves `review_id` in each ratings file, so that ratings cannot be applied to another review's pairs.
    """
    shown = [
        {
            "history": _history(pair.prompt),
            "a": pair.sides[0].content,
            "b": pair.sides[1].content,
            "has_calls": bool(pair.sides[0].calls),
        }
        for pair in pairs
    ]
    return render(
        "review/page.html.jinja",
        title=title,
        data={"format_version": FORMAT_VERSION, "review": review_id, "pairs": shown},
        **own_script(Path(__file__).with_suffix(".js")),
    )


def _history(prompt: Conversation) -> list[tuple[str, str]]:
    """Returns the conversation that the rating page shows above two replies, as a list of (role, text).

    Raters judge only the prose, so the tools are hidden from them. Calls and their results become one line which says
    that the assistant did something, and another if that failed, so that a false claim of success can be seen. The
    system prompt, which often describes the tools, is left out.
    """
    lines = []
    for message in prompt.messages:
        if isinstance(message, User):
            lines.append(("user", message.content))
        elif isinstance(message, Assistant):
            if message.content.strip():
                lines.append(("assistant", message.content))
            if message.calls and lines[-1:] != [_ACTION]:
                lines.append(_ACTION)
        elif isinstance(message, ToolResult) and is_error_result(message.content):
            lines.append(_FAILURE)
    return lines
