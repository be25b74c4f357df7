"""review.html: one file that needs no network, and holds only what was said in words."""

from collections.abc import Sequence
from pathlib import Path

from fctrain.chat.conversation import Assistant, Conversation, User
from fctrain.evaluation.report.page import own_script, render
from fctrain.review.pairs import Pair
from fctrain.review.ratings import FORMAT_VERSION


def review_page(pairs: Sequence[Pair], review: str, title: str) -> str:
    shown = [
        {
            "history": _history(pair.prompt),
            "a": pair.sides[0].content,
            "b": pair.sides[1].content,
            "acts": bool(pair.sides[0].calls),
        }
        for pair in pairs
    ]
    return render(
        "review/page.html.jinja",
        title=title,
        data={"format_version": FORMAT_VERSION, "review": review, "pairs": shown},
        **own_script(Path(__file__).with_suffix(".js")),
    )


def _history(prompt: Conversation) -> list[tuple[str, str]]:
    """The system prompt is left out too, since it often describes the tools."""
    lines = []
    for message in prompt.messages:
        if isinstance(message, User):
            lines.append(("user", message.content))
        elif isinstance(message, Assistant):
            lines += [("assistant", message.content)] * bool(message.content.strip())
            lines += [("action", "")] * bool(message.calls and lines[-1:] != [("action", "")])
    return lines
