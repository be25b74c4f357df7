"""Data that a program passes to `train` or `plan`, in place of the sources in a recipe.

Rows and tools in memory get paths inside the run folder, and the config names those paths. The run reads them from
memory and then saves them there, so that its config.yaml is still a complete recipe.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.config.settings import Config, Source
from fctrain.data.rows import write_rows
from fctrain.data.sources import Data, MemoryRows, read_source, sources_of
from fctrain.data.sources.tools import ToolSource, load_tools
from fctrain.errors import FctrainError
from fctrain.files import write_json
from fctrain.rollout.environment import Environment
from fctrain.rollout.loading import EnvironmentSource, load_environment
from fctrain.runs.folder import RunFolder


@dataclass(frozen=True)
class GivenData:
    """Rows and tools in memory, by the paths that the config has for them."""

    rows: Mapping[str, MemoryRows] = field(default_factory=dict)
    tools: Mapping[str, tuple[ToolSpec, ...]] = field(default_factory=dict)
    environment: type | None = None

    def load_environment(self, config: Config) -> Environment | None:
        """Returns the run's environment, or None if it has none. This runs the code that the config names."""
        source = self.environment or config.environment.name
        if not source:
            return None
        environment = load_environment(source)
        environment.require_trainable()
        return environment

    def load_tools(self, name: str) -> tuple[ToolSpec, ...]:
        return self.tools[name] if name in self.tools else load_tools(name)

    def save(self) -> None:
        for path, source in self.rows.items():
            write_rows(source, Path(path))
        for path, tools in self.tools.items():
            write_json(Path(path), [tool.definition for tool in tools])


def with_given_data(config: Config, data: Mapping[str, Data], tools: ToolSource | None) -> tuple[Config, GivenData]:
    """Point the config at the given data. The keys of `data` are train, validation, test and preferences."""
    folder = RunFolder(Path(config.run_dir).expanduser())
    changes: dict[str, Any] = {}
    given_tools = {}
    if isinstance(tools, str | os.PathLike):
        changes["tools"] = os.fspath(tools)
    elif tools is not None:
        changes["tools"] = str(folder.given_tools)
        given_tools[changes["tools"]] = load_tools(tools)
    tools_name = changes.get("tools", config.data.tools)

    given_rows = {}
    for key, value in data.items():
        paths = []
        for number, source in enumerate(sources_of(value, "data" if key == "train" else key), 1):
            if isinstance(source, str):
                paths.append(source)
                continue
            # A `datasets` object needs the tools' schemas, to undo what Arrow did to the arguments.
            schemas = GivenData(tools=given_tools).load_tools(tools_name) if tools_name else ()
            split = key if key in ("validation", "test") else "train"
            paths.append(str(folder.given_rows(key, number)))
            given_rows[paths[-1]] = MemoryRows([row.value for row in read_source(source, split, schemas)], source.name)
        changes[key] = tuple(Source(path=path) for path in paths)
    changed = config.model_copy(update={"data": config.data.model_copy(update=changes)})
    return changed, GivenData(given_rows, given_tools)


def with_given_tasks(
    config: Config, given: GivenData, env: EnvironmentSource | None, tasks: Data | None
) -> tuple[Config, GivenData]:
    """Adds an environment's class and its tasks to the given data, and points the config at those tasks."""
    given = replace(given, environment=env if isinstance(env, type) else None)
    if config.environment.name and (config.data.validation or config.data.test):
        raise FctrainError("A run with an environment is scored on tasks, so it takes no validation or test rows.")
    if tasks is None:
        return config, given
    if not config.environment.name:
        raise FctrainError("tasks are played in an environment. Pass env too.")
    folder = RunFolder(Path(config.run_dir).expanduser())
    paths, rows = [], dict(given.rows)
    for number, source in enumerate(sources_of(tasks, "tasks"), 1):
        paths.append(source if isinstance(source, str) else str(folder.given_rows("tasks", number)))
        if not isinstance(source, str):
            rows[paths[-1]] = MemoryRows([row.value for row in read_source(source)], source.name)
    environment = config.environment.model_copy(update={"tasks": tuple(paths)})
    return config.model_copy(update={"environment": environment}), replace(given, rows=rows)
