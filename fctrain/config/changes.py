"""Comparing a command's settings with those that a run was started with."""

import re
from typing import Any

from fctrain.config.settings import Config

# Settings that change at most the rounding. Files may move too: their content is compared instead.
_FREE = re.compile(
    r"run_dir|packing|report_to|resume_from|init_from|runtime\..*"
    r"|data\.(folder|exclude|tools|on_error|\w+\.\d+\.(path|tools))|augment\.distractor_tools"
)


def changed_settings(stored: Config, given: Config) -> list[str]:
    """A sentence for each setting that differs and would change the result."""
    before, now = (_flat(config.model_dump(mode="json")) for config in (stored, given))
    changed = [key for key in before | now if before.get(key) != now.get(key) and not _FREE.fullmatch(key)]
    return [f"{key} was {before.get(key)}, and is now {now.get(key)}" for key in changed]


def _flat(value: Any, key: str = "") -> dict[str, Any]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {key: value}
    order = {"curriculum": list(value)} if key == "curriculum" else {}
    return order | {k: v for name in value for k, v in _flat(value[name], f"{key}.{name}".lstrip(".")).items()}
