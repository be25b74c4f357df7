"""`fctrain train`."""

import logging
import signal
from argparse import Namespace
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from fctrain.cli.compare import print_comparison
from fctrain.cli.output import quiet_libraries, results_console
from fctrain.console import log
from fctrain.training.comparison import compare


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="run or continue the SFT curriculum and the DPO rounds",
        description="Example: fctrain train recipe=quickstart run_dir=runs/quickstart",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="recipe=NAME|FILE, run_dir=DIR, any setting")
    parser.add_argument("-m", "--multirun", action="store_true", help="one run for each value of KEY=A,B under run_dir")
    parser.add_argument("-c", "--cfg", nargs="?", const="job", help="print the settings, and do not train")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.config import compose as settings

    if options.cfg:
        taken = [options.cfg] if "=" in options.cfg else []  # Hydra's own spelling is `--cfg job`
        print(settings.config_text([*options.overrides, *taken]), end="")
        return 0
    configs = settings.sweep(options.overrides) if options.multirun else [settings.load_config(options.overrides)]

    from fctrain.training.distributed import distributed_context
    from fctrain.training.pipeline import train
    from fctrain.training.stopping import Terminated, on_sigterm, stop_now

    quiet_libraries()
    with distributed_context(configs[0].runtime.device) as distributed:
        if not distributed.is_main:
            log.setLevel(logging.ERROR)
        log.info(
            "Running on %s%s.",
            distributed.device.type,
            f", in {distributed.world_size} processes" * (distributed.world_size > 1),
        )
        try:
            with on_sigterm(stop_now):
                for config in configs:
                    metrics = train(config, distributed)
                    if distributed.is_main:
                        _print_results(metrics, config.run_dir)
        except Terminated as stop:
            log.warning("Stopped by SIGTERM. %s The same command continues the run.", stop)
            return 128 + signal.SIGTERM
        if len(configs) > 1 and distributed.is_main:
            print_comparison(compare([Path(config.run_dir).expanduser() for config in configs]))
    return 0


def _print_results(metrics: dict[str, Any], run_dir: str) -> None:
    from fctrain.training.report import final_stage, table_rows

    rows = table_rows(metrics)
    table = Table(*rows[0], box=box.SIMPLE_HEAD, pad_edge=False, title=f"{metrics['scored_on'].title()} cases")
    for row in rows:
        table.add_row(*row.values())
    results_console().print(table)
    if failures := final_stage(metrics)[metrics["scored_on"]]["failures"]:
        print(f"The final model's failures: {', '.join(f'{count} {kind}' for kind, count in failures.items())}")
    if (Path(run_dir).expanduser() / "final").exists():
        print(f"Adapter: {run_dir}/final")
    print(f"Report:  {run_dir}/report.html")
