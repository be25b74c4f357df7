"""Builds a run's typed `Config` from a recipe and overrides, so that no other package handles OmegaConf objects.

Hydra merges the defaults, then the presets, then the recipe. The user's own settings are applied on top, and the types
in settings.py then decide which keys exist. Composing never reads the run folder.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fctrain.config import hydra_state
from fctrain.config.moved import EARLIER_DEFAULTS, nested
from fctrain.config.overrides import Assignment, from_command_line, from_python, literal, split_sweep
from fctrain.config.recipes import EARLIER_RECIPES, OWN_RECIPE, PRESETS, RECIPES, Recipe, recipe_with_bases
from fctrain.config.settings import BUILT_IN_STAGES, CURRICULA, Config, Origin, default_settings
from fctrain.config.validation import no_such_setting, validate
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.urls import without_secrets

__all__ = ["RECIPES", "config_from", "config_text", "earlier_config", "load_config", "sweep"]

_PRESET_GROUPS = ("model", "augment", "augment/extra_requests")
_DEFINES_STAGE = re.compile(r"stages\.[^.]+\.rows")


def load_config(overrides: Sequence[str]) -> Config:
    """Returns the validated `Config` for command-line overrides, such as ["recipe=smoke", "sft.epochs=1"]."""
    with _user_errors():
        return _typed(*_compose(from_command_line(overrides)))


def config_from(recipe: str | os.PathLike[str] | None, settings: Mapping[str, Any]) -> Config:
    """Returns the validated `Config` for a recipe's name or path, with `settings` applied on top.

    `settings` may be {"sft.epochs": 1} or {"sft": {"epochs": 1}}. A string in it is never parsed or interpolated.
    """
    if not isinstance(recipe, str | os.PathLike | None):
        raise FctrainError(f"The recipe must be a name or a path, not {recipe!r}.")
    with _user_errors():
        assignments = from_python(settings)
        if recipe is not None:
            assignments.insert(0, Assignment("recipe", recipe))
        return _typed(*_compose(assignments))


def config_text(overrides: Sequence[str]) -> str:
    """Validates the settings that these overrides give, and returns them as the YAML that the `--cfg` flag prints.

    Interpolations such as `${data.folder}` stay as written, and `run_dir` need not be set.
    """
    with _user_errors():
        settings, origin = _compose(from_command_line(overrides))
        _typed(OmegaConf.merge({"run_dir": "unused"}, settings), origin)  # type: ignore[arg-type]
        if settings.runtime.mining_server and not OmegaConf.is_interpolation(settings.runtime, "mining_server"):
            settings.runtime.mining_server = without_secrets(settings.runtime.mining_server)
        return OmegaConf.to_yaml(settings)


def sweep(overrides: Sequence[str]) -> list[Config]:
    """Returns a `Config` for each run of a `--multirun` sweep. For example, `seed=0,1 adapter.rank=8,16` gives four.

    Each one's `run_dir` is a subfolder of the given one, named after its values.
    """
    configs = []
    with _user_errors():
        fixed, combinations = split_sweep(overrides)
        for combination in combinations:
            settings, origin = _compose(from_command_line([*fixed, *combination]))
            if combination and "run_dir" in settings:
                subfolder = re.sub(r"[^\w.,=-]+", "_", ",".join(combination))
                settings.run_dir = literal(Path(str(settings.run_dir), subfolder))
            configs.append(_typed(settings, origin))
    return configs


def earlier_config(config: Config) -> Config:
    """Returns the `Config` that the same command gave under version 0.2's recipes and defaults.

    Raises FctrainError if the command makes no sense there, for example because it names a newer recipe.
    """
    with _user_errors():
        settings, origin = _compose(config.origin.assignments, earlier=True)
        settings.run_dir = literal(config.run_dir)  # A sweep has added a subfolder to the command's.
        return _typed(settings, origin)


def _compose(assignments: Sequence[Assignment], *, earlier: bool = False) -> tuple[DictConfig, Origin]:
    """Merges the defaults, presets, recipe and the user's assignments, and returns the result, not yet validated.

    With `earlier`, the defaults and the shipped recipes are those of version 0.2.
    """
    recipes: dict[str, Recipe] = {}
    choices: dict[str, Any] = {}
    given = []
    for assignment in assignments:
        key, value = assignment.key, None if assignment.deletes else assignment.value
        if key == "recipe":
            recipes = {} if value is None else recipe_with_bases(value, EARLIER_RECIPES if earlier else RECIPES)
            choices[key] = next(iter(recipes), None)
        elif key in _PRESET_GROUPS:
            choices[key] = _preset_option(key, value)
        elif key == "hydra.searchpath":
            choices[key] = value
        elif not key.startswith(("hydra.", "hydra/")):  # Hydra's other settings are for a launcher, and none is used.
            given.append(assignment)

    in_memory = {f"recipe/{name}": recipe.for_hydra() for name, recipe in recipes.items()}
    in_memory["settings"] = default_settings()
    if earlier:
        in_memory["settings"] = OmegaConf.to_container(OmegaConf.merge(default_settings(), nested(EARLIER_DEFAULTS)))  # type: ignore[assignment]
    overrides = [f"{key}={option}" for key, option in choices.items() if option is not None]
    settings = hydra_state.compose(PRESETS, "train", in_memory, overrides)
    OmegaConf.set_struct(settings, False)
    augment_preset = settings.pop("hydra").runtime.choices["augment"]
    for assignment in given:
        _apply(assignment, settings)

    own = recipes[OWN_RECIPE].settings if OWN_RECIPE in recipes else {}
    in_file = [Assignment(key, value) for key, value in own.items()]
    unchosen = set()
    if not _choose_curriculum(settings, [*in_file, *given]):
        unchosen.add("curriculum")
    _add_and_drop_stages(settings, in_file, given)
    if augment_preset == "generalist" and all(item.key != "augment.mask_names" for item in [*in_file, *given]):
        unchosen.add("augment.mask_names")
    return settings, Origin(tuple(assignments), frozenset(unchosen))


def _preset_option(group: str, name: Any) -> str:
    if name is None and group != "model":
        return "none"
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise FctrainError(_no_such_preset(group))
    return name


def _no_such_preset(group: str) -> str:
    names = ", ".join(path.stem for path in sorted((PRESETS / group).glob("*.yaml")))
    advice = " For a Hub name or a folder, use model.name=." if group == "model" else ""
    return f"{group}= takes one of {names}.{advice}"


def _apply(assignment: Assignment, settings: DictConfig) -> None:
    """Applies one `key=value` or `~key` to `settings`, in place. An unknown key is added, for validation to report."""
    key, value = assignment.key, assignment.value
    parent_key, _, name = key.rpartition(".")
    _check_list_indices(key, settings)
    parent = OmegaConf.select(settings, parent_key)
    if not assignment.deletes:
        both_are_mappings = isinstance(value, dict) and isinstance(OmegaConf.select(settings, key), DictConfig)
        OmegaConf.update(settings, key, value, merge=both_are_mappings)
        return
    if not isinstance(parent, ListConfig) and not (isinstance(parent, DictConfig) and name in parent):
        raise FctrainError(no_such_setting(key))
    if value is not None and value != OmegaConf.select(settings, key):
        raise FctrainError(f"~{key}={value} does not match: {key} is {OmegaConf.select(settings, key)}.")
    if isinstance(parent, ListConfig):
        del parent[int(name)]
    else:
        del parent[name]


def _check_list_indices(key: str, settings: DictConfig) -> None:
    """Raises FctrainError if the key names a list item that does not exist, such as the 5 in `data.train.5.rows`."""
    parts = key.split(".")
    for depth, part in enumerate(parts):
        outer_key = ".".join(parts[:depth])
        outer = OmegaConf.select(settings, outer_key)
        if isinstance(outer, ListConfig) and not (part.isdecimal() and int(part) < len(outer)):
            raise FctrainError(f"There is no setting {key}: {outer_key} is a list of {len(outer)}, numbered from 0.")


def _changed_stages(assignments: Sequence[Assignment]) -> set[str]:
    return {item.key.split(".")[1] for item in assignments if item.key.startswith("stages.")}


def _choose_curriculum(settings: DictConfig, assignments: Sequence[Assignment]) -> bool:
    """Sets `settings.curriculum` from the user's assignments, and returns whether the user chose a curriculum.

    Changing a built-in stage counts as choosing. For example, `stages.multi_turn.epochs=1` selects the `staged`
    curriculum, which has that stage, even if a shipped recipe names another.
    """
    named = [item.value for item in assignments if item.key == "curriculum" and not item.deletes]
    changed = _changed_stages(assignments)
    if named:
        settings.curriculum = named[-1]
    elif changed.intersection(CURRICULA["staged"]) and "mixed" not in changed:
        settings.curriculum = "staged"
    elif "mixed" in changed and settings.get("curriculum") in ("cumulative", list(CURRICULA["cumulative"])):
        settings.curriculum = "mixed"
    return bool(named or changed.intersection(BUILT_IN_STAGES))


def _add_and_drop_stages(settings: DictConfig, in_file: list[Assignment], given: list[Assignment]) -> None:
    """Adds to the curriculum each stage that `stages.NAME.rows=` defines, and drops each that `~stages.NAME` names.

    `in_file` holds the assignments of the user's own recipe file, and `given` those of the command line or Python call.
    """
    curriculum = settings.get("curriculum", "cumulative")
    if isinstance(curriculum, ListConfig):
        names = [str(name) for name in curriculum]
    elif isinstance(curriculum, str) and curriculum in CURRICULA:
        names = list(CURRICULA[curriculum])
    else:
        return  # Validation explains what is wrong with it.
    keys = {item.key for item in [*in_file, *given]}
    added: list[str] = []
    for assignments in (in_file, given):
        if any(item.key == "curriculum" and isinstance(item.value, list) for item in assignments):
            added = []  # A list of stages is complete as it stands.
        else:
            added += [item.key.split(".")[1] for item in assignments if _DEFINES_STAGE.fullmatch(item.key)]
    for name in added:
        if name not in names:
            names.append(name)
            if f"stages.{name}.replay" not in keys:  # A new stage replays nothing, even if it has a built-in's name.
                OmegaConf.update(settings, f"stages.{name}.replay", 0.0)
    dropped = {item.key for item in given if item.deletes}
    settings.curriculum = [name for name in names if f"stages.{name}" not in dropped]
    for name in sorted(_changed_stages(given).intersection(BUILT_IN_STAGES).difference(names)):
        log.warning("stages.%s has no effect, because the curriculum is [%s].", name, ",".join(names))


def _typed(settings: DictConfig, origin: Origin) -> Config:
    if "run_dir" not in settings:
        raise FctrainError("Say where to keep the run: run_dir=DIR.")
    values: Any = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
    return validate(values).with_origin(origin)


@contextmanager
def _user_errors() -> Iterator[None]:
    """Turns the errors of Hydra, OmegaConf and the YAML parser into FctrainErrors."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if group in _PRESET_GROUPS:
            raise FctrainError(_no_such_preset(group)) from error
        raise FctrainError(
            f"There is no recipe or preset {name} to build on. The recipes are {', '.join(RECIPES)}."
        ) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError) as error:
        raise FctrainError((str(error) or str(error.__cause__)).strip()) from error
