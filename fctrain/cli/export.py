"""`fctrain export`: writes a run's model for vLLM, llama.cpp or Ollama, and prints the command that serves it."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from fctrain.api.export import export
from fctrain.cli.options import number_within
from fctrain.cli.output import print_json
from fctrain.console import log
from fctrain.exporting.options import (
    DEFAULT_CHECK_PROMPTS,
    DEVICE_CHOICES,
    DTYPE_CHOICES,
    MAX_CHECK_PROMPTS,
    ExportFormat,
    Precision,
)
from fctrain.exporting.result import ExportMismatchError, ExportResult


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="make a run's model ready for vLLM, llama.cpp or Ollama",
        description="Example: fctrain export runs/quickstart --to gguf --out exports/quickstart. "
        "Exit 1 means that the export did not reply as the adapter does, and was not kept.",
    )
    add = parser.add_argument
    add("run_dir", type=Path, metavar="RUN", help="a finished run's folder")
    add("--to", required=True, choices=list(map(str, ExportFormat)))
    add("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add("--precision", choices=list(map(str, Precision)), help="default: the base model's, or float16 in a GGUF file")
    add("--stage", metavar="NAME", help="the stage to export, such as sft:multi_step (default: the final one)")
    add("--name", help="the model name that clients will ask for (default: the run folder's)")
    add(
        "--check",
        type=number_within(0, MAX_CHECK_PROMPTS, int),
        default=DEFAULT_CHECK_PROMPTS,
        metavar="N",
        help="compare the export with the adapter on N prompts (default: %(default)s)",
    )
    add("--overwrite", action="store_true", help="replace an earlier export in DIR, or on the Hub")
    add("--push-to-hub", metavar="OWNER/NAME", help="also upload it to this repository on the Hugging Face Hub")
    add("--public", action="store_true", help="let that repository be public (default: private)")
    add("--json", action="store_true", help="{to, name, precision, scores, check, commands, files, …}")
    add("--dtype", choices=DTYPE_CHOICES, help="the precision to load the model in (default: the run's)")
    add("--device", choices=DEVICE_CHOICES, default="auto")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    try:
        result = export(
            options.run_dir,
            options.to,
            options.out,
            precision=options.precision,
            stage=options.stage,
            name=options.name,
            check=options.check,
            overwrite=options.overwrite,
            dtype=options.dtype,
            device=options.device,
            push_to_hub=options.push_to_hub,
            public=options.public,
        )
    except ExportMismatchError as error:
        log.error("%s", error)
        return 1
    if options.json:
        print_json(result.as_dict())
    else:
        _print_result(result)
    return 0


def _print_result(result: ExportResult) -> None:
    precision = f", in {result.precision}" if result.precision else ""
    print(f"Exported {result.stage} to {result.path}{precision}.")
    if check := result.check:
        same = f"{check.same_replies} of {check.prompts} greedy replies are the adapter's"
        print(f"{same}; the largest divergence is {check.divergence:.1e}.")
    if result.hub_url:
        print(f"Pushed to {result.hub_url}.")
    if result.commands:
        print("To serve it:", f"cd {shlex.quote(str(result.path))}", *result.commands, sep="\n  ")
