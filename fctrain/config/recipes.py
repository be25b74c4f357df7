"""Finds and reads recipe files: those that ship with fctrain, and a user's own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from fctrain.config.moved import current_file, current_interpolations, current_settings, nested
from fctrain.errors import FctrainError
from fctrain.files import limit_aliases, open_text

# A wheel holds configs/ and recipes/ inside the package, and a checkout holds them beside it.
_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
PRESETS = _ROOT / "configs"
RECIPES = {path.stem: path for path in sorted((_ROOT / "recipes").glob("*.yaml"))}
# The recipes as version 0.2 shipped them, for the runs that were started with one.
EARLIER_RECIPES = {path.stem: path for path in (_ROOT / "recipes" / "earlier").glob("*.yaml")}
OWN_RECIPE = "from_file"  # The name under which Hydra knows a user's recipe file.
_MAX_ALIAS_GROWTH = 20  # lower than for other files, because OmegaConf is slow to copy a value


@dataclass(frozen=True)
class Recipe:
    """The contents of a recipe file, with any names from earlier releases replaced by the current ones."""

    defaults: list[Any]  # Hydra's defaults list: the recipes that this one builds on, and its presets.
    settings: dict[str, Any]  # By dotted key.

    def for_hydra(self) -> dict[str, Any]:
        return {"defaults": self.defaults, **nested(self.settings)}


def recipe_with_bases(name: str | os.PathLike[str], shipped: Mapping[str, Path] = RECIPES) -> dict[str, Recipe]:
    """Reads the recipe with this name or path, and every shipped recipe that it inherits from through `defaults`.

    The result maps names to recipes, with the requested one first. A user's own file is named `OWN_RECIPE` in it.
    """
    if isinstance(name, str) and name in shipped:
        key, path = name, shipped[name]
    else:
        key, path = OWN_RECIPE, Path(str(name)).expanduser()
        if not path.is_file():
            raise FctrainError(f"recipe={name} is neither a file nor one of {', '.join(RECIPES)}.")
    recipes = {key: _read_recipe(path)}
    for entry in recipes[key].defaults:
        # Hydra also allows /recipe/smoke, smoke.yaml and smoke@_global_.
        base = Path(entry.partition("@")[0]).stem if isinstance(entry, str) else None
        if base is not None and base in shipped:
            recipes |= recipe_with_bases(base, shipped)
    return recipes


def _read_recipe(path: Path) -> Recipe:
    with open_text(path) as file:
        try:
            limit_aliases(yaml.compose(file, yaml.SafeLoader), path, _MAX_ALIAS_GROWTH)
            file.seek(0)
            values = OmegaConf.to_container(OmegaConf.load(file))
        except RecursionError as error:
            raise FctrainError(f"{path} is nested too deeply to be read.") from error
    if not isinstance(values, dict):
        raise FctrainError(f"{path} must be a YAML mapping of settings.")
    entries = values.pop("defaults", [])
    if not isinstance(entries, list):
        raise FctrainError(f"{path}: `defaults` must be a list, such as [qwen2_5_7b, _self_].")
    defaults: list[Any] = []
    settings = current_file(current_interpolations(values))
    for entry in entries:
        if isinstance(entry, str):
            defaults.append(entry)
            continue
        if not _is_preset_choice(entry):
            raise FctrainError(f"{path}: {entry} in `defaults` is neither a recipe's name nor `override /GROUP: NAME`.")
        [(key, option)] = entry.items()
        keywords, slash, group = str(key).partition("/")
        if not slash:
            defaults.append(entry)
        elif group == "curriculum":  # This was once a group of presets. It is now a plain setting.
            settings.setdefault("curriculum", option or "none")
        else:
            defaults += [{f"{keywords}/{name}": preset} for name, preset in current_settings(group, option)]
    return Recipe(defaults, settings)


def _is_preset_choice(entry: Any) -> bool:
    match list(entry.items()) if isinstance(entry, dict) else None:
        case [(str(), str() | list() | None)]:
            return True
    return False
