"""Compares a command's settings with those that a run was started with, to decide whether it may continue."""

import re
from typing import Any

from fctrain.config.compose import earlier_config
from fctrain.config.moved import RELEASED_MASK_NAMES
from fctrain.config.settings import BUILT_IN_STAGES, Config
from fctrain.errors import FctrainError

# These settings change the result at most by rounding. Paths and revisions may change, as their content is compared.
_MAY_CHANGE = re.compile(
    r"run_dir|packing|report_to|resume_from|init_from|runtime\..*"
    r"|data\.(folder|exclude|tools|on_error|ignore_keys|join|\w+\.\d+\.(path|revision|tools))|augment\.distractor_tools"
    r"|environment\.(name|tasks|validation|test|tool_timeout)|general_chat\.check|model\.revision"
)


def continue_with(stored: Config, given: Config) -> Config:
    """Returns the settings with which to resume a run that was started with `stored`, when the command gives `given`.

    Shipped recipes and defaults change between releases, and the same command must still continue its run. So if only
    the earlier ones give the stored settings, those are used. Pass the result to `changed_settings`.
    """
    config = _with_unchosen_kept(stored, given)
    if not changed_settings(stored, config) or not given.origin.assignments:
        return config
    try:
        earlier = _with_unchosen_kept(stored, earlier_config(given))
    except FctrainError:
        return config
    # If the user has changed a setting too, the message should name that one, and not all that a release changed.
    return min(config, earlier, key=lambda candidate: len(changed_settings(stored, candidate)))


def _with_unchosen_kept(stored: Config, given: Config) -> Config:
    """Returns `given`, with the settings from `stored` that the user left to fctrain.

    The run keeps its curriculum and its dialect if the user chose none, and its `augment.mask_names` if that came from
    an older `augment=generalist`.
    """
    changes: dict[str, Any] = {}
    if "curriculum" in given.origin.unchosen and _own_stages(given) == _own_stages(stored):
        changes["curriculum"] = stored.curriculum
    if "augment.mask_names" in given.origin.unchosen and stored.augment.mask_names == RELEASED_MASK_NAMES:
        changes["augment"] = given.augment.model_copy(update={"mask_names": RELEASED_MASK_NAMES})
    if given.model.dialect == "auto":
        changes["model"] = given.model.model_copy(update={"dialect": stored.model.dialect})
    return given.model_copy(update=changes)


def changed_settings(stored: Config, given: Config) -> list[str]:
    """Returns a sentence, such as "seed was 0, and is now 1", for each change that would alter what the run trains.

    `stored` holds the settings that the run was started with, and `given` those of the command that would continue it.
    """
    trained_by_both = set(stored.curriculum) & set(given.curriculum)
    before, now = _by_dotted_key(stored, trained_by_both), _by_dotted_key(given, trained_by_both)
    changed = [key for key in before | now if before.get(key) != now.get(key) and not _MAY_CHANGE.fullmatch(key)]
    return [f"{key} was {before.get(key)}, and is now {now.get(key)}" for key in changed]


def _own_stages(config: Config) -> list[str]:
    return [name for name in config.curriculum if name not in BUILT_IN_STAGES]


def _by_dotted_key(config: Config, stages: set[str]) -> dict[str, Any]:
    values = config.model_dump(mode="json")
    values["stages"] = {name: stage for name, stage in values["stages"].items() if name in stages}
    return _flattened(values)


def _flattened(value: Any, key: str = "") -> dict[str, Any]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {key: value}
    flat: dict[str, Any] = {}
    for name, inner in value.items():
        flat |= _flattened(inner, f"{key}.{name}" if key else name)
    return flat
