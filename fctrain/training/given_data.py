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
from fctrain.config.overrides import from_python
from fctrain.config.settings import Config, Source
from fctrain.data.rows import write_rows
from fctrain.data.sources import Data, MemoryRows, read_source, sources_of
from fctrain.data.sources.tools import ToolSource, load_entries, read_definitions
from fctrain.errors import FctrainError
from fctrain.files import write_json
from fctrain.rollout.environment import Environment
from fctrain.rollout.loading import EnvironmentSource, load_environment
from fctrain.runs.folder import RunFolder
from fctrain.tools.decorator import Tool
from fctrain.tools.earlier_descriptions import with_earlier_descriptions


@dataclass(frozen=True)
class GivenData:
    """Rows and tools in memory, by the paths that the config has for them."""

    rows: Mapping[str, MemoryRows] = field(default_factory=dict)
    tools: Mapping[str, list[Any]] = field(default_factory=dict)  # as `load_entries` returns them
    environment: type | None = None
    earlier_descriptions: bool = False  # Whether Python tools are described as earlier releases described them.

    def load_environment(self, config: Config) -> Environment | None:
        """Returns the run's environment, or None if it has none. This runs the code that the config names."""
        source = self.environment or config.environment.name
        if not source:
            return None
        environment = load_environment(source, earlier_descriptions=self.earlier_descriptions)
        environment.require_trainable()
        return environment

    def load_tools(self, name: str) -> tuple[ToolSpec, ...]:
        entries = self.tools[name] if name in self.tools else load_entries(name)
        if self.earlier_descriptions:
            entries = [with_earlier_descriptions(entry) if isinstance(entry, Tool) else entry for entry in entries]
        return read_definitions(entries, name)

    def save(self) -> None:
        for path, source in self.rows.items():
            write_rows(source, Path(path))
        for path in self.tools:
            write_json(Path(path), [tool.definition for tool in self.load_tools(path)])


def with_given_data(config: Config, data: Mapping[str, Data], tools: ToolSource | None) -> tuple[Config, GivenData]:
    """Point the config at the given data. The keys of `data` are train, validation, test and preferences."""
    folder = RunFolder(Path(config.run_dir).expanduser())
    changes: dict[str, Any] = {}
    given_tools = {}
    if isinstance(tools, str | os.PathLike):
        changes["tools"] = os.fspath(tools)
    elif tools is not None:
        changes["tools"] = str(folder.given_tools)
        given_tools[changes["tools"]] = entries = load_entries(tools)
        read_definitions(entries, tools)  # A fault is reported now, and not under the path in the run folder.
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
    return _with_settings(config, "data", changes), GivenData(given_rows, given_tools)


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
    return _with_settings(config, "environment", {"tasks": tuple(paths)}), replace(given, rows=rows)


def _with_settings(config: Config, section: str, values: Mapping[str, Any]) -> Config:
    """Sets keys of one section. They count as the user's own, so that they also apply over an earlier recipe."""
    changed = getattr(config, section).model_copy(update=values)
    plain = changed.model_dump(mode="json", include=set(values))
    assignments = (*config.origin.assignments, *from_python({section: plain} if plain else {}))
    return config.model_copy(update={section: changed}).with_origin(replace(config.origin, assignments=assignments))
