"""Renders fctrain's HTML pages from Jinja templates, and formats the numbers on them."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined


class HasAccuracy(Protocol):
    """Any score that says how many of its cases passed."""

    @property
    def accuracy(self) -> float | None: ...
    @property
    def passed(self) -> int: ...
    @property
    def cases(self) -> int: ...


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def counted(score: HasAccuracy | Mapping[str, Any]) -> str:
    """Formats a score, or its JSON form, with its counts: "75.0% 3/4"."""
    if isinstance(score, Mapping):
        accuracy, passed, cases = score["accuracy"], score["passed"], score["cases"]
    else:
        accuracy, passed, cases = score.accuracy, score.passed, score.cases
    return f"{percent(accuracy)} {passed}/{cases}" if cases else "n/a"


def own_script(path: Path) -> dict[str, str]:
    """Reads a page's JavaScript file, and returns `{script, script_hash}` for the page's Jinja template.

    The page's Content Security Policy allows only the script with that hash, so text in users' data cannot run as code.
    """
    script = path.read_text(encoding="utf-8")
    return {"script": script, "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}


def render(template: str, **values: Any) -> str:
    """Renders a template, named by its path inside the fctrain package. Every value is escaped for HTML."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fctrain", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"percent": percent, "counted": counted}
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment
