"""The public functions that train a model, estimate a run's size and memory beforehand, and open a finished run."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fctrain.config.settings import Config
from fctrain.console import log, show_notices
from fctrain.data.sources import Data, splits_of
from fctrain.data.sources.tools import ToolSource
from fctrain.errors import FctrainError, wrap_os_errors
from fctrain.rollout.loading import EnvironmentSource, environment_name
from fctrain.runs.run import Run, open_run
from fctrain.training.given_data import GivenData, with_given_data, with_given_tasks
from fctrain.training.plan_types import Plan
from fctrain.training.stopping import Terminated, on_sigterm, stop_now

MIN_TFLOPS, MAX_TFLOPS = 0.001, 100_000


def train(
    recipe: str | os.PathLike[str] | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    *,
    data: Data | None = None,
    validation: Data | None = None,
    test: Data | None = None,
    preferences: Data | None = None,
    tools: ToolSource | None = None,
    env: EnvironmentSource | None = None,
    tasks: Data | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Trains a model as `fctrain train` does, and returns the finished run. The same call continues an interrupted run.

    Args:
        recipe: The name of a built-in recipe, such as "quickstart", or the path of a YAML file.
        run_dir: The folder to keep the run in.
        data: The training conversations, in place of the recipe's: a path, a list of paths, a list of dicts or a
            `datasets` object. The `validation` and `test` splits of a `DatasetDict` are used for those purposes.
        validation: The conversations that decide which DPO rounds are promoted. By default they are held out of `data`.
        test: The conversations that the run's accuracy is reported on. By default they are held out of `data`.
        preferences: Preference pairs to add to every DPO round.
        tools: The tools of rows that list none: a path or a module's name, schemas, `@tool` functions or a Toolbox.
        env: An environment, as a class or its name. The run then trains on tasks, and is scored on whole tasks.
        tasks: The environment's tasks, as paths or a list of dicts. By default the class generates them.
        settings: Values that override the recipe's, under the command line's keys, as in `{"dpo.rounds": 0}`.

    Raises:
        FctrainError: A setting or the data is wrong, or `run_dir` holds a different run.
    """
    with show_notices(), wrap_os_errors():
        overrides = _as_dict(settings) | ({} if run_dir is None else {"run_dir": run_dir})
        return train_config(*_configure(recipe, overrides, data, validation, test, preferences, tools, env, tasks))


def plan(
    recipe: str | os.PathLike[str] | None = None,
    *,
    data: Data | None = None,
    validation: Data | None = None,
    test: Data | None = None,
    preferences: Data | None = None,
    tools: ToolSource | None = None,
    env: EnvironmentSource | None = None,
    tasks: Data | None = None,
    settings: Mapping[str, Any] | None = None,
    gpu_memory: float | None = None,
    processes: int = 1,
    tflops: float | None = None,
) -> Plan:
    """Counts the rows, tokens and steps of the run that `train` would make, and estimates its memory and time.

    It loads no weights and makes no run folder. The arguments that it shares with `train` mean the same.

    Args:
        gpu_memory: The size of each GPU in GiB. The default is this machine's GPU, or else 24, 40 and 80 GiB.
        processes: The number of GPUs that will share the run.
        tflops: The rate of each device's large matrix products, in TFLOP/s, for the estimate of time. The default is
            measured on this machine, or is an H200's if the run needs a GPU and this machine has none.

    Raises:
        FctrainError: A setting or the data is wrong.
    """
    if not isinstance(processes, int) or processes < 1:
        raise FctrainError(f"processes must be a whole number above 0, not {processes!r}.")
    if gpu_memory is not None and not (isinstance(gpu_memory, int | float) and gpu_memory > 0):
        raise FctrainError(f"gpu_memory must be a number of GiB above 0, not {gpu_memory!r}.")
    if tflops is not None and not (isinstance(tflops, int | float) and MIN_TFLOPS <= tflops <= MAX_TFLOPS):
        raise FctrainError(f"tflops must be a number from {MIN_TFLOPS:g} to {MAX_TFLOPS:g}, not {tflops!r}.")
    with show_notices(), wrap_os_errors():
        overrides = {"run_dir": "unused"} | _as_dict(settings)
        config, given = _configure(recipe, overrides, data, validation, test, preferences, tools, env, tasks)
        return plan_config(config, given, processes=processes, gpu_memory=gpu_memory, tflops=tflops)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens a finished run's folder. This imports no torch, and runs no code that the run names.

    Raises:
        FctrainError: The folder is not a run, or the run is unfinished or damaged.
    """
    with wrap_os_errors():
        return open_run(Path(path))


def train_config(config: Config, given: GivenData | None = None) -> Run:
    """Trains or resumes the run that `config` describes, and returns it. `train` and `fctrain train` both call this.

    `given` holds any rows and tools that a Python caller passed as objects and not as paths.
    """
    from fctrain.models.local.quiet import quiet_libraries
    from fctrain.training.distributed import distributed_context
    from fctrain.training.pipeline import run_pipeline

    with (
        quiet_libraries(),
        distributed_context(config.runtime.device) as distributed,
        _only_errors_unless(distributed.is_main),
        on_sigterm(stop_now),
    ):
        processes = f", in {distributed.world_size} processes" if distributed.world_size > 1 else ""
        log.info("Running on %s%s.", distributed.device.type, processes)
        try:
            return run_pipeline(config, distributed, given or GivenData())
        except Terminated as stop:
            log.warning("Stopped by SIGTERM. %s The same command continues the run.", stop.saved)
            raise


def plan_config(
    config: Config, given: GivenData | None = None, *, processes: int, gpu_memory: float | None, tflops: float | None
) -> Plan:
    """Returns the row, token and step counts of the run that `config` describes, and its estimated memory and time.

    `plan` and `fctrain plan` both call this. `given` holds any rows and tools that were passed as objects and not as
    paths. `processes` is the number of GPUs, and `gpu_memory` the GiB of each. `tflops` is as for `plan`.
    """
    from fctrain.models.local.quiet import quiet_libraries
    from fctrain.training.plan import plan_run

    with quiet_libraries():
        return plan_run(config, given or GivenData(), processes, gpu_memory, tflops)


def _as_dict(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise FctrainError(f'settings must be a dict, such as {{"dpo.rounds": 0}}, not {type(settings).__name__}.')
    return dict(settings or {})


def _configure(
    recipe: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    data: Data | None,
    validation: Data | None,
    test: Data | None,
    preferences: Data | None,
    tools: ToolSource | None,
    env: EnvironmentSource | None,
    tasks: Data | None,
) -> tuple[Config, GivenData]:
    from fctrain.config.compose import config_from

    if env is not None:
        settings = {**settings, "environment.name": environment_name(env)}
    config = config_from(recipe, settings)
    if validation is None and "validation" in splits_of(data):
        validation = data
    if test is None and "test" in splits_of(data):
        test = data
    sources = {"train": data, "validation": validation, "test": test, "preferences": preferences}
    given_sources = {key: value for key, value in sources.items() if value is not None}
    return with_given_tasks(*with_given_data(config, given_sources, tools), env, tasks)


@contextmanager
def _only_errors_unless(is_main: bool) -> Iterator[None]:
    """Logs only errors during the `with` block unless this is the main process, so that each notice appears once."""
    level = log.level
    if not is_main:
        log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
