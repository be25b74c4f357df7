"""Translates the names that settings had in earlier releases into their current ones.

Overrides, recipe files and stored runs all pass through here, so the rest of the package knows only current names.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fctrain.config.settings import Config
from fctrain.config.validation import validate
from fctrain.errors import FctrainError

# The first entry that matches counts. `*` stands for the rest of a key, and `=` marks the choice of a preset.
# None means that the preset held only defaults, so choosing it does nothing.
MOVED: dict[str, str | None] = {
    "augment.refusals": "augment.remove_tools",
    "augment.parallel": "augment.join_requests",
    "drills.pool_rows": "augment.merge_tool_lists",
    "drills.several_calls": "augment.parallel_calls",
    "drills.foreign_requests": "augment.irrelevant_requests",
    "drills.*": "augment.*",
    "drills=*": "augment/extra_requests=*",
    "curriculum.*": "stages.*",
    "adapter=lora": None,
    "data=files": None,
    "sft=default": None,
    "dpo=default": None,
    "eval=default": None,
    "runtime=default": None,
}

# The defaults of version 0.2 that are different today. A stored run that lacks one of these keys had this value.
EARLIER_DEFAULTS: dict[str, Any] = {"curriculum": "staged", "general_chat.rows": 0}

RELEASED_MASK_NAMES = 0.3  # The augment.mask_names that `augment=generalist` had in earlier releases.

# The keys whose value is a mapping of further settings. Any other mapping, such as a data source, is one value.
_SECTION = re.compile(
    r"model|adapter|data|augment|drills|sft|dpo|dpo\.mining|eval|runtime|general_chat|(curriculum|stages)(\.[^.]+)?"
)
# A file that has all these keys is a run's stored config, and not a recipe that changes a few settings.
_STORED_KEYS = {"run_dir", "seed", "packing", "model", "adapter", "data", "curriculum", "sft", "dpo", "eval", "runtime"}


def current_name(name: str) -> str | None:
    """Returns the current name of a setting or preset choice that may have been renamed since an earlier release.

    For example, `augment.refusals` gives `augment.remove_tools`, and a name that never changed is returned as it is.
    None means that the preset, such as `sft=default`, held only defaults and has been removed.
    """
    for old, new in MOVED.items():
        if name == old:
            return new
        if new and old.endswith("*") and name.startswith(old[:-1]):
            return new[:-1] + name.removeprefix(old[:-1])
    return name


def current_settings(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields `key=value` as (dotted key, value) pairs, with any names from earlier releases replaced by current ones.

    For example, ("augment", {"refusals": 0.1}) yields ("augment.remove_tools", 0.1). A removed preset yields nothing.
    """
    if isinstance(value, Mapping) and _SECTION.fullmatch(key):
        for name, inner in value.items():
            yield from current_settings(f"{key}.{name}", inner)
    elif isinstance(value, str) and "." not in key and "=" not in key:
        choice = current_name(f"{key}={value}")
        if choice:
            key, _, value = choice.partition("=")
            yield key, value
    else:
        yield current_name(key) or key, value


def current_interpolations(value: Any) -> Any:
    """Returns a copy of `value` in which interpolations use the current names of renamed settings.

    For example, `${augment.refusals}` becomes `${augment.remove_tools}`, also inside lists and dicts.
    """
    if isinstance(value, dict):
        return {key: current_interpolations(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [current_interpolations(inner) for inner in value]
    if isinstance(value, str):
        return re.sub(r"(?<=\$\{)(?<!\\\$\{)[\w.-]+(?=\})", lambda key: current_name(key[0]) or key[0], value)
    return value


def current_file(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Flattens the contents of a recipe or a run's stored config to {dotted key: value}, with old names made current.

    Earlier releases stored `curriculum` as a mapping from stage names to their settings. It becomes a list of the
    names.
    """
    settings = {new: inner for key, value in values.items() for new, inner in current_settings(str(key), value)}
    if values.keys() >= _STORED_KEYS and isinstance(values["curriculum"], Mapping):
        settings["curriculum"] = [str(name) for name in values["curriculum"]]
    if values.keys() >= _STORED_KEYS:
        settings = EARLIER_DEFAULTS | settings
    return settings


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turns {"sft.epochs": 1} into {"sft": {"epochs": 1}}."""
    root: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = key.split(".")
        section = root
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise FctrainError(f"{key} cannot be set, because {parent} is set to {section}.")
        section[name] = value
    return root


def config_from_stored(values: Mapping[str, Any]) -> Config:
    """Builds a `Config` from the settings in a run's run.json. Settings added since it was saved get their defaults."""
    if not isinstance(values, Mapping):
        raise FctrainError("The stored settings are not a mapping.")
    if missing := sorted(_STORED_KEYS - values.keys()):
        raise FctrainError(f"The stored settings lack {', '.join(missing)}.")
    return validate(nested(current_file(values)))
