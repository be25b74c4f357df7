"""`fctrain export`."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from fctrain.cli.options import number_within
from fctrain.cli.output import print_json, quiet_libraries
from fctrain.console import log
from fctrain.exporting.targets import Precision, Target
from fctrain.models.settings import ModelSettings


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="make a run's model ready for vLLM, llama.cpp or Ollama",
        description="Example: fctrain export runs/quickstart --to gguf --out exports/quickstart. "
        "Exit 1 means that the export did not reply as the adapter does, and was not kept.",
    )
    add = parser.add_argument
    add("run_dir", type=Path, metavar="RUN", help="a finished run's folder")
    add("--to", required=True, choices=list(map(str, Target)))
    add("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add("--precision", choices=list(map(str, Precision)), help="default: the base model's, or float16 in a GGUF file")
    add("--stage", metavar="NAME", help="such as sft:multi_step (default: the final one)")
    add("--name", help="that clients ask the server for (default: the run folder's)")
    add("--check", type=number_within(0, 1000, int), default=4, metavar="N", help="prompts to compare on (default: 4)")
    add("--overwrite", action="store_true", help="replace an earlier export in DIR")
    add("--json", action="store_true", help="{to, name, precision, scores, check, commands, files, …}")
    add("--dtype", choices=["auto", "float32", "bfloat16"], help="to load the model in (default: the run's)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.set_defaults(run=run)


def run(options: Namespace) -> int:
    from fctrain.exporting.check import ExportMismatchError
    from fctrain.exporting.export import Export, export
    from fctrain.models.local.memory import explain_out_of_memory
    from fctrain.runs.run import open_run

    quiet_libraries()
    out, precision = options.out.expanduser(), options.precision and Precision(options.precision)
    job = Export(Target(options.to), out, precision, options.stage, options.name, options.check, options.overwrite)
    try:
        with explain_out_of_memory("The export", "Free some, or add --device cpu --dtype bfloat16."):
            record = export(open_run(options.run_dir), job, ModelSettings(dtype=options.dtype, device=options.device))
    except ExportMismatchError as error:
        log.error("%s Nothing was written.", error)
        return 1

    for caveat in record["caveats"]:
        log.warning("%s", caveat)
    if options.json:
        print_json(record)
        return 0
    print(f"Exported {record['stage']} to {out}" + (f", in {record['precision']}." if record["precision"] else "."))
    if found := record["check"]:
        same = f"{found['same_replies']} of {found['prompts']} greedy replies are the adapter's"
        print(f"{same}; the largest divergence is {found['divergence']:.1e}.")
    if record["commands"]:
        print("To serve it:", f"cd {shlex.quote(str(out))}", *record["commands"], sep="\n  ")
    return 0
