"""`fctrain.export`: writes a run's model for a server, as `fctrain export` does."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fctrain.console import show_notices
from fctrain.errors import FctrainError, wrap_os_errors
from fctrain.exporting.options import (
    DEFAULT_CHECK_PROMPTS,
    DEVICE_CHOICES,
    DTYPE_CHOICES,
    MAX_CHECK_PROMPTS,
    ExportFormat,
    ExportOptions,
    Precision,
)
from fctrain.exporting.result import ExportResult
from fctrain.runs.run import Run, open_run


def export(
    run: Run | str | os.PathLike[str],
    to: Literal["merged", "adapter", "gguf", "ollama"],
    out: str | os.PathLike[str],
    *,
    precision: Literal["float32", "bfloat16", "float16", "q8_0"] | None = None,
    stage: str | None = None,
    name: str | None = None,
    check: int = DEFAULT_CHECK_PROMPTS,
    overwrite: bool = False,
    dtype: Literal["auto", "float32", "bfloat16"] | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    push_to_hub: str | None = None,
    public: bool = False,
) -> ExportResult:
    """Writes a finished run's model in the form that a server loads, and checks it against the run's adapter.

        exported = fctrain.export("runs/a", "gguf", "exports/a")
        exported.commands, exported.check.divergence

    It needs only the run folder and the base model, and runs no code that the run names.

    Args:
        run: A finished run, or the path of its folder.
        to: `merged` or `adapter` for vLLM and transformers, `gguf` for llama.cpp, or `ollama`.
        out: A new or empty folder.
        precision: How the weights are stored. The default is the base model's own for `merged`, and float16 for `gguf`
            and `ollama`, which also take `q8_0`. An adapter is copied as it is, and takes no precision.
        stage: The stage to export, such as "sft:multi_step". The default is the final one.
        name: The model name that clients will ask the server for. The default is made from the run folder's name.
        check: On how many prompts the export is compared with the adapter. 0 skips the check.
        overwrite: Whether to replace an earlier export in `out`, or on the Hub. Other files there are kept.
        dtype: The precision in which the model is loaded. The default is the run's setting.
        device: Where the model is loaded.
        push_to_hub: A model repository on the Hugging Face Hub, such as "team/shop-7b", to upload the export to.
        public: Whether that repository may be public. A new one is private otherwise.

    Raises:
        FctrainError: An argument is wrong, the run is unfinished or damaged, `out` is taken or is being written to, or
            the export failed its check. In each of these cases `out` is left as it was. If only the upload
            fails, the new export stays in `out`.
    """
    for argument, path in (("run", run), ("out", out)):
        if not isinstance(path, str | os.PathLike):
            raise FctrainError(f"{argument} must be a path, not {path!r}.")
    for argument, text in (("stage", stage), ("name", name), ("push_to_hub", push_to_hub)):
        if not isinstance(text, str | None):
            raise FctrainError(f"{argument} must be a string, not {text!r}.")
    if type(check) is not int or not 0 <= check <= MAX_CHECK_PROMPTS:
        raise FctrainError(f"check must be a number of prompts from 0 to {MAX_CHECK_PROMPTS}, not {check!r}.")
    for argument, flag in (("overwrite", overwrite), ("public", public)):
        if type(flag) is not bool:
            raise FctrainError(f"{argument} must be True or False, not {flag!r}.")
    if public and push_to_hub is None:
        raise FctrainError("--public (public=) is for a repository that --push-to-hub (push_to_hub=) names.")
    options = ExportOptions(
        to=ExportFormat(_one_of("to", to, list(ExportFormat))),
        out=Path(out).expanduser(),
        precision=None if precision is None else Precision(_one_of("precision", precision, list(Precision))),
        stage=stage,
        name=name,
        check_prompts=check,
        overwrite=overwrite,
        dtype=None if dtype is None else _one_of("dtype", dtype, DTYPE_CHOICES),
        device=_one_of("device", device, DEVICE_CHOICES),
        push_to_hub=push_to_hub,
        public=public,
    )
    with show_notices(), wrap_os_errors():
        # A Run is opened again too, because its folder may have changed since it was loaded.
        return _export(open_run(Path(run)), options)


def _export(run: Run, options: ExportOptions) -> ExportResult:
    """Runs the export. torch is imported only here, so that a wrong argument or path is reported without that wait."""
    from fctrain.exporting.export import export_run
    from fctrain.models.local.memory import explain_out_of_memory
    from fctrain.models.local.quiet import quiet_libraries

    with quiet_libraries(), explain_out_of_memory("The export", "Free some, or add --device cpu --dtype bfloat16."):
        return export_run(run, options)


def _one_of(argument: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise FctrainError(f"{argument} must be one of {', '.join(choices)}; not {value!r}.")
    return value
