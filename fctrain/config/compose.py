"""Builds a Config from a recipe and overrides. No DictConfig leaves this package.

Hydra composes once: the defaults, then the presets, then the recipe. The user's own settings are applied on top, and
the types in settings.py then decide which keys exist. Composing never reads the run folder.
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
from fctrain.config.overrides import Assignment, from_command_line, from_python, literal, split_sweep
from fctrain.config.recipes import PRESETS, RECIPES, Recipe, read_recipe
from fctrain.config.settings import BUILT_IN_STAGES, CURRICULA, Config, default_settings
from fctrain.config.validation import no_such_setting, validate
from fctrain.console import log
from fctrain.errors import FctrainError

__all__ = ["RECIPES", "config_from", "config_text", "load_config", "sweep"]

_PRESET_GROUPS = ("model", "augment", "augment/extra_requests")
_OWN_RECIPE = "from_file"  # The name under which Hydra knows the user's recipe file.


def load_config(overrides: Sequence[str]) -> Config:
    """The config for command-line overrides, such as ["recipe=smoke", "sft.epochs=1"]."""
    with _user_errors():
        return _typed(*_compose(from_command_line(overrides)))


def config_from(recipe: str | os.PathLike[str] | None, settings: Mapping[str, Any]) -> Config:
    """The config for a recipe's name or path, and Python values under dotted keys or in nested dicts.

    A string in `settings` is literal text: it is never parsed or interpolated.
    """
    if not isinstance(recipe, str | os.PathLike | None):
        raise FctrainError(f"The recipe must be a name or a path, not {recipe!r}.")
    with _user_errors():
        assignments = from_python(settings)
        if recipe is not None:
            assignments.insert(0, Assignment("recipe", recipe))
        return _typed(*_compose(assignments))


def config_text(overrides: Sequence[str]) -> str:
    """The checked settings as YAML, for `--cfg`. Interpolations stay as written, and run_dir may be missing."""
    with _user_errors():
        settings, unchosen = _compose(from_command_line(overrides))
        _typed(OmegaConf.merge({"run_dir": "unused"}, settings), unchosen)  # type: ignore[arg-type]
        return OmegaConf.to_yaml(settings)


def sweep(overrides: Sequence[str]) -> list[Config]:
    """A config for each combination of the swept values, each with a folder of its own under run_dir."""
    configs = []
    with _user_errors():
        fixed, combinations = split_sweep(overrides)
        for combination in combinations:
            settings, unchosen = _compose(from_command_line([*fixed, *combination]))
            if combination and "run_dir" in settings:
                subfolder = re.sub(r"[^\w.,=-]+", "_", ",".join(combination))
                settings.run_dir = literal(Path(str(settings.run_dir), subfolder))
            configs.append(_typed(settings, unchosen))
    return configs


def _compose(assignments: Sequence[Assignment]) -> tuple[DictConfig, set[str]]:
    """Returns the merged settings, and the keys for `Config.unchosen`."""
    recipes = {name: read_recipe(path) for name, path in RECIPES.items()}
    choices: dict[str, Any] = {}
    given = []
    for assignment in assignments:
        key, value = assignment.key, None if assignment.deletes else assignment.value
        if key == "recipe":
            choices[key] = _recipe_option(value, recipes)
        elif key in _PRESET_GROUPS:
            choices[key] = _preset_option(key, value)
        elif key.startswith(("hydra.", "hydra/")):
            choices[key] = value
        else:
            given.append(assignment)

    in_memory = {f"recipe/{name}": recipe.for_hydra() for name, recipe in recipes.items()}
    in_memory["settings"] = default_settings()
    overrides = [f"{key}={option}" for key, option in choices.items() if option is not None]
    settings = hydra_state.compose(PRESETS, "train", in_memory, overrides)
    OmegaConf.set_struct(settings, False)
    augment_preset = settings.pop("hydra").runtime.choices["augment"]
    for assignment in given:
        _apply(assignment, settings)

    own = recipes[_OWN_RECIPE].settings if choices.get("recipe") == _OWN_RECIPE else {}
    in_file = [Assignment(key, value) for key, value in own.items()]
    unchosen = set()
    if not _settle_curriculum(settings, in_file, given):
        unchosen.add("curriculum")
    if augment_preset == "generalist" and all(item.key != "augment.mask_names" for item in [*in_file, *given]):
        unchosen.add("augment.mask_names")
    return settings, unchosen


def _recipe_option(name: str | os.PathLike[str] | None, recipes: dict[str, Recipe]) -> str | None:
    """The recipe's name for Hydra. A user's file is read, and added to `recipes`."""
    if name is None or (isinstance(name, str) and name in RECIPES):
        return name
    path = Path(str(name)).expanduser()
    if not path.is_file():
        raise FctrainError(f"recipe={name} is neither a file nor one of {', '.join(RECIPES)}.")
    recipes[_OWN_RECIPE] = read_recipe(path)
    return _OWN_RECIPE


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
    """Sets or deletes one key. An unknown key is added like any other, and validation then reports it."""
    key, value = assignment.key, assignment.value
    parent_key, _, name = key.rpartition(".")
    parent = OmegaConf.select(settings, parent_key)
    if isinstance(parent, ListConfig) and not (name.isdigit() and int(name) < len(parent)):
        raise FctrainError(f"{key} cannot be set: {parent_key} is a list of {len(parent)}, numbered from 0.")
    if not assignment.deletes:
        both_are_mappings = isinstance(value, dict) and isinstance(OmegaConf.select(settings, key), DictConfig)
        OmegaConf.update(settings, key, value, merge=both_are_mappings)
        return
    if not isinstance(parent, ListConfig) and not (isinstance(parent, DictConfig) and name in parent):
        raise FctrainError(no_such_setting(key))
    if value is not None and value != OmegaConf.select(settings, key):
        raise FctrainError(f"~{key}={value} does not match: {key} is {OmegaConf.select(settings, key)}.")
    del parent[int(name) if isinstance(parent, ListConfig) else name]


def _settle_curriculum(settings: DictConfig, in_file: list[Assignment], given: list[Assignment]) -> bool:
    """Writes the list of stages into `settings.curriculum`, and returns whether the user chose it.

    A user who names no curriculum, but changes a stage of the staged one, means that one. A stage that the user
    defines with `rows` is added at the end, unless the same file or command lists the stages. `~stages.NAME` drops one.
    """
    assignments = [*in_file, *given]
    named = [item for item in assignments if item.key == "curriculum" and not item.deletes]
    changed = {item.key.split(".")[1] for item in assignments if item.key.startswith("stages.")}
    if named:
        settings.curriculum = named[-1].value
    elif "curriculum" not in settings or (changed.intersection(CURRICULA["staged"]) and "mixed" not in changed):
        settings.curriculum = "staged"
    if isinstance(settings.curriculum, ListConfig):
        names = [str(name) for name in settings.curriculum]
    elif isinstance(settings.curriculum, str) and settings.curriculum in CURRICULA:
        names = list(CURRICULA[settings.curriculum])
    else:
        return True  # Validation explains what is wrong with it.

    keys = {item.key for item in assignments}
    for layer in (in_file, given):
        if any(item.key == "curriculum" and isinstance(item.value, list) for item in layer):
            names = names if layer is in_file else [str(name) for name in settings.curriculum]
            continue
        for name in _defined_stages(layer):
            if name not in names:
                names.append(name)
                if f"stages.{name}.replay" not in keys:  # A built-in stage that is defined anew loses its default.
                    OmegaConf.update(settings, f"stages.{name}.replay", 0.0)
    dropped = {item.key for item in given if item.deletes}
    settings.curriculum = [name for name in names if f"stages.{name}" not in dropped]

    for item in given:
        if item.key.startswith("stages.") and not item.deletes and item.key.split(".")[1] not in names:
            log.warning("%s has no effect, because the curriculum is [%s].", item.key, ",".join(names))
    return bool(named or changed.intersection(BUILT_IN_STAGES))


def _defined_stages(assignments: Sequence[Assignment]) -> list[str]:
    matches = (re.fullmatch(r"stages\.([^.]+)\.rows", item.key) for item in assignments if not item.deletes)
    return [match[1] for match in matches if match]


def _typed(settings: DictConfig, unchosen: set[str]) -> Config:
    if "run_dir" not in settings:
        raise FctrainError("Say where to keep the run: run_dir=DIR.")
    values: Any = OmegaConf.to_container(settings, resolve=True)
    return validate(values).with_unchosen(unchosen)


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
