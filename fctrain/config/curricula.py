"""Which curriculum a command means. Hydra merges mappings, and two curricula must not be merged."""

from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig, open_dict

from fctrain.config.settings import Config
from fctrain.data.structure import Structure
from fctrain.runs.record import RECORD, read_record

_STAGED = {stage.value for stage in Structure}


def implied_curriculum(words: Sequence[str], own_recipe: DictConfig | None, run_dir: Path | None) -> list[str]:
    """The override to add where the user chose no curriculum, and the shipped recipe's may not be the one meant.

    It is the staged one if they tune one of its stages, or continue a run that has them.
    """
    keys, recipe = [word.lstrip("+~").partition("=")[0].split(".") for word in words], own_recipe or DictConfig({})
    if ["curriculum"] in keys or "curriculum" in str(recipe.get("defaults", "")):
        return []
    if set(recipe.keys()) >= {name for name, field in Config.model_fields.items() if field.is_required()}:
        return ["curriculum=none"]  # a run's config.yaml, which has all its stages
    stages = {key[1] for key in keys if key[0] == "curriculum"} | set(recipe.get("curriculum") or ())
    if run_dir and (run_dir.expanduser() / RECORD).exists():
        stages |= set(read_record(run_dir.expanduser()).config.curriculum)
    return ["curriculum=staged"] if stages & _STAGED and "mixed" not in stages else []


def drop_absent_stages(settings: DictConfig) -> None:
    """A recipe may tune a stage of the staged curriculum, which `curriculum=mixed` or `none` then takes away."""
    if isinstance(stages := settings.get("curriculum"), DictConfig):
        with open_dict(stages):
            for name in _STAGED:
                if isinstance(stages.get(name), DictConfig) and "rows" not in stages[name]:
                    del stages[name]
