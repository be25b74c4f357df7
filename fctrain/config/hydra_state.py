"""Runs Hydra without sharing its global state, so that fctrain can be called from a user's own Hydra app.

`hydra.compose` needs GlobalHydra, and reads the process's one ConfigStore, where the caller may have configs with the
same names as ours. So this module builds the loader that is behind it. That is private API, which is why
pyproject.toml pins Hydra's minor version.
"""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf

_LOCK = threading.Lock()


class _PrivateRepository(ConfigRepository):
    """Looks configs up in a store of its own, in place of the global ConfigStore."""

    def __init__(self, search_path: ConfigSearchPath, store: ConfigStore) -> None:
        self.store = store
        super().__init__(search_path)

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self.get_schema_source().store = self.store  # type: ignore[attr-defined]


@contextmanager
def _using_hydra() -> Iterator[None]:
    """Holds a lock while Hydra is used, and then restores Hydra's global `version_base`.

    Hydra sets that on first use, which would change the behaviour of a Hydra app that calls fctrain.
    """
    with _LOCK:
        version = VersionBase.instance()
        before = version.version_base
        try:
            yield
        finally:
            version.version_base = before


def parse_overrides(texts: Sequence[str]) -> list[Override]:
    with _using_hydra():
        return OverridesParser.create().parse_overrides(list(texts))


def compose(folder: Path, name: str, in_memory: Mapping[str, dict[str, Any]], overrides: Sequence[str]) -> DictConfig:
    """Composes the config `name` from the files in `folder`. The result includes Hydra's own `hydra` node.

    `in_memory` holds further configs by their paths, such as `recipe/smoke`. Each is merged at the top level.
    """
    with _using_hydra():
        if not OmegaConf.has_resolver("now"):
            setup_globals()  # Registers ${now:...} and Hydra's other resolvers.
        search_path = create_config_search_path(str(folder))
        loader = ConfigLoaderImpl(search_path)
        store = copy.copy(ConfigStore.instance())
        store.repo = {"hydra": store.repo["hydra"]}
        for path, values in in_memory.items():
            group, _, option = path.rpartition("/")
            store.store(option, values, group=group or None, package="_global_")
        loader.repository = _PrivateRepository(search_path, store)
        return loader.load_configuration(name, ["hydra.job.name=fctrain", *overrides], RunMode.RUN)
