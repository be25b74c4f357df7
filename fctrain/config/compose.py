"""From Hydra's overrides to typed configs. Nothing below this module sees a DictConfig."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from fctrain.config.curricula import drop_absent_stages, implied_curriculum
from fctrain.config.settings import Config
from fctrain.errors import FctrainError
from fctrain.files import open_text

# A wheel holds configs/ and recipes/ inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
RECIPES = {path.stem: path for path in sorted((_ROOT / "recipes").glob("*.yaml"))}

_OWN_RECIPE = "from_file"
_BARE_VALUE = re.compile(r"""'[^']*'|"[^"]*"|([^\s,:\[\]{}][^,\[\]{}]*)""")


def load_config(overrides: Sequence[str], subfolder: str = "") -> Config:
    settings = _compose(overrides, subfolder)
    if OmegaConf.is_missing(settings, "run_dir"):
        raise FctrainError("Say where to keep the run: run_dir=DIR.")
    with _explained():
        values = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise FctrainError("\n".join(dict.fromkeys(map(_describe, error.errors())))) from error


def config_text(overrides: Sequence[str]) -> str:
    return OmegaConf.to_yaml(_compose(overrides))


def sweep(overrides: Sequence[str]) -> list[Config]:
    """A config for each combination of the swept values, each in a folder of its own under run_dir."""
    with _explained():
        parsed = OverridesParser.create().parse_overrides([_quoted(override) for override in overrides])
    axes = [
        [f"{axis.get_key_element()}={value}" for value in axis.sweep_string_iterator()]
        for axis in parsed
        if axis.is_sweep_override()
    ]
    fixed = [text for text, axis in zip(overrides, parsed, strict=True) if not axis.is_sweep_override()]
    return [load_config([*fixed, *choice], re.sub(r"[^\w.,=-]+", "_", ",".join(choice))) for choice in product(*axes)]


def _compose(overrides: Sequence[str], subfolder: str = "") -> DictConfig:
    recipes, words = dict(RECIPES), []
    for override in overrides:
        key, _, name = override.partition("=")
        if key == "recipe" and (name := name.strip("'\"")) not in RECIPES:
            if not Path(name).expanduser().is_file():
                raise FctrainError(f"recipe={name} is neither a file nor one of {', '.join(RECIPES)}.")
            recipes[_OWN_RECIPE], override = Path(name).expanduser(), f"recipe={_OWN_RECIPE}"
        words.append(_quoted(override))
    with _explained():
        loaded = {}
        for name, path in recipes.items():
            with open_text(path) as file:
                recipe = OmegaConf.load(file)
            if not isinstance(recipe, DictConfig):
                raise FctrainError(f"{path} must be a YAML mapping of settings.")
            ConfigStore.instance().store(name, recipe, group="recipe", package="_global_")
            loaded[name] = recipe
        with initialize_config_dir(str(_ROOT / "configs"), version_base="1.3"):
            # The stages that the words tune are left out until the curriculum that has them is known.
            plain = compose("train", [word for word in words if not word.lstrip("+~").startswith("curriculum.")])
            run_dir = None if OmegaConf.is_missing(plain, "run_dir") else Path(str(plain.run_dir), subfolder)
            settings = compose("train", [*implied_curriculum(words, loaded.get(_OWN_RECIPE), run_dir), *words])
    if subfolder and run_dir:
        settings.run_dir = str(run_dir)
    drop_absent_stages(settings)
    return settings


def _quoted(override: str) -> str:
    """Hydra refuses a bare value with Chinese in it, or brackets as in `data (1).jsonl`. Paths have both."""
    key, equals, value = override.partition("=")
    if value.isascii() and not re.search(r"\s\(|^~|=", value):
        return override

    def quote(match: re.Match[str]) -> str:
        if not match[1] or re.fullmatch(r"(\w+: *)?[\w./-]+ *", match[1], re.ASCII):
            return match[0]
        label, text = re.fullmatch(r"((?:path|split): *)?(.*)", match[1], re.DOTALL).groups("")  # type: ignore[union-attr]
        return label + "'" + text.strip().replace("'", r"\'") + "'"

    return key + equals + _BARE_VALUE.sub(quote, value)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        message = str(error) or str(error.__cause__)
        if unknown := re.match(r"Could not override '([\w.]+)'", message):
            message = _no_such_setting(unknown[1])
        elif "Could not find 'model/" in message:
            message = "model= takes a file of configs/model. For a Hub name or a folder, use model.name=."
        raise FctrainError(message.split("\n\nConfig search path")[0].strip()) from error


def _describe(fault: Any) -> str:
    key = ".".join(part for part in map(str, fault["loc"]) if re.fullmatch(r"\w+", part))
    if fault["type"] == "extra_forbidden":
        return _no_such_setting(key)
    return f"{key} is missing." if fault["type"] == "missing" else f"{key}={fault['input']}: {fault['msg']}."


def _no_such_setting(key: str) -> str:
    def keys(value: Any, prefix: str) -> Iterator[str]:
        for name, inner in value.items() if isinstance(value, dict) else ():
            yield prefix + name
            yield from keys(inner, f"{prefix}{name}.")

    close = get_close_matches(key, [k for k in keys(OmegaConf.to_container(_compose([])), "") if k != key], n=1)
    return f"There is no setting {key}. " + (f"Did you mean {close[0]}?" if close else "`--cfg` lists them.")
