"""The functions that check training data, convert it to OpenAI's format, and show how it is tokenized and masked."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fctrain.chat.conversation import Preference
from fctrain.chat.dialect import Dialect
from fctrain.chat.dialects import DIALECT_NAMES, DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.chat.native.dialect import NATIVE
from fctrain.chat.wire import row_dict
from fctrain.config.settings import TINY_MODEL, ModelConfig
from fctrain.console import log, show_notices
from fctrain.data.audit.audit import Audit
from fctrain.data.audit.checks import content_errors
from fctrain.data.audit.personal_data import describe_counts
from fctrain.data.audit.redaction import Redactor
from fctrain.data.audit.repair import repaired
from fctrain.data.audit.report import DataReport
from fctrain.data.decontamination import questions_in
from fctrain.data.records import BRANCH_KEY
from fctrain.data.rows import Problem, ReadOptions, encode_row, read_options, read_rows
from fctrain.data.sources import Data, RowSource, files_of, sources_of
from fctrain.data.sources.tools import ToolSource
from fctrain.errors import FctrainError, wrap_os_errors
from fctrain.runs.folder import run_of
from fctrain.runs.record import read_record


def check_data(
    data: Data,
    *,
    tools: ToolSource | None = None,
    model: str | os.PathLike[str] | None = None,
    dialect: str | None = None,
    max_length: int | None = None,
    against: Data | None = None,
    split: str = "train",
    fields: Mapping[str, str] | None = None,
    where: Mapping[str, Any] | None = None,
    reasoning: Literal["drop", "text", "native"] = "drop",
    ignore_keys: str | Iterable[str] = (),
    join: bool | None = None,
    on_problem: Callable[[Problem], object] | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> DataReport:
    """Finds what is wrong with training data, and counts what it holds, as `fctrain data check` does.

    A bad row raises nothing. It is listed in the report's `problems`.

    Args:
        data: A path or a Hub name, a list or a generator of dicts, a `datasets` object, or a pandas DataFrame.
            Give a list of these, as in `[train_rows, "test.jsonl"]`, to also find the rows that they share.
        tools: The tools of rows that list none: a path or a module's name, schemas, `@tool` functions or a Toolbox.
        model: A Hub name, a model folder or a run folder. Its tokenizer adds token counts to the report.
        dialect: The chat template to check against. The default is the one that `model` trains in, or else "qwen".
        template_options: Variables of the model's own chat template, as in `{"enable_thinking": True}`.
        max_length: The window, in tokens. Turns that do not fit are reported. It needs `model`.
        against: A benchmark's questions, in the same forms as `data`. A row that asks one of them is an error.
        split: The split to read from a data set or a `DatasetDict`.
        fields: Where the data keeps a field that has another name there, as in `{"messages": "traj"}`.
        where: Only rows with these values are read, as in `{"reward": 1}`. A list allows each of its values.
        reasoning: "drop" leaves reasoning out, "text" makes it part of the reply, and "native" keeps it as reasoning.
        ignore_keys: Keys that do not matter, even if they look like a call, a mask or a label.
        join: Whether the rows are a per-request log, to be joined into conversations. By default, the rows tell.
        on_problem: Is called with each problem as it is found. The report's `problems` then stays empty, so that
            millions of problems take no memory.

    Raises:
        FctrainError: An argument is wrong, or a source, the tools or the model cannot be opened.
    """
    if max_length is not None and (type(max_length) is not int or max_length < 1):
        raise FctrainError(f"max_length must be a whole number above 0, not {max_length!r}.")
    if max_length and not model:
        raise FctrainError("max_length (--max-length) needs model (--model), whose tokenizer counts the tokens.")
    with show_notices(), wrap_os_errors():
        reading = read_options(
            tools=tools,
            split=split,
            fields=fields,
            where=where,
            reasoning=reasoning,
            ignore_keys=ignore_keys,
            join=join,
        )
        sources = sources_of(data)
        for source in sources:
            if isinstance(source, str):
                files_of(source, split)  # finds a missing last file before the first one is read
        encoder = _open_encoder(model, dialect, template_options, reasoning) if model else None
        chosen = encoder.dialect if encoder else _built_in_dialect(dialect)
        questions = {} if against is None else questions_in(sources_of(against, "against"))
        kept: list[Problem] = []
        report_problem = on_problem or kept.append
        audit = Audit(chosen, encoder, max_length or sys.maxsize, questions)
        for problem in audit.check([read_rows(source, reading, on_warning=report_problem) for source in sources]):
            if problem.code != "reasoning" or reasoning != "native":  # That warning says that it is not trained.
                report_problem(problem)
        return audit.report(kept)


def convert_data(
    data: Data,
    *,
    tools: ToolSource | None = None,
    redact: bool = False,
    repair: bool = False,
    split: str = "train",
    fields: Mapping[str, str] | None = None,
    where: Mapping[str, Any] | None = None,
    reasoning: Literal["drop", "text", "native"] = "drop",
    ignore_keys: str | Iterable[str] = (),
    join: bool | None = None,
    on_problem: Callable[[Problem], object] | None = None,
) -> list[dict[str, Any]]:
    """Returns the rows of any known layout in OpenAI's format, as `fctrain data convert` prints them.

    `data`, `tools`, `split`, `fields`, `where`, `reasoning`, `ignore_keys` and `join` are as in `check_data`.

    Args:
        redact: Replaces mail addresses, phone, card and Chinese ID numbers and API keys with stand-ins of the same
            form. A value has one stand-in wherever it occurs.
        repair: Mends the arguments that have the right value in the wrong spelling, such as "2" for an integer.
        on_problem: Is called with each warning, and with each row that cannot be read, which is then left out.

    Raises:
        FctrainError: A source or the tools cannot be opened, or a row cannot be read and there is no `on_problem`.
    """
    rows = []
    with show_notices(), wrap_os_errors():
        reading = read_options(
            tools=tools,
            split=split,
            fields=fields,
            where=where,
            reasoning=reasoning,
            ignore_keys=ignore_keys,
            join=join,
        )
        for found in convert_rows(sources_of(data), reading, repair=repair, redact=redact):
            if not isinstance(found, Problem):
                rows.append(found)
            elif on_problem:
                on_problem(found)
            elif found.severity == "warning":
                log.warning("%s", found)
            else:
                raise FctrainError(f"{found}. Fix the row, or pass on_problem to leave such rows out.")
    return rows


def convert_rows(
    sources: Sequence[RowSource], reading: ReadOptions, *, repair: bool, redact: bool
) -> Iterator[dict[str, Any] | Problem]:
    """Yields each row of the sources as a dict in OpenAI's format, or a `Problem` if the row cannot be read.

    With `repair`, mistakes with a certain fix are mended, such as "2" for an integer, and each yields a warning
    `Problem`. With `redact`, personal data is replaced first, so that those warnings do not quote it.
    """
    redactor = Redactor()
    for row in (row for source in sources for row in read_rows(source, reading)):
        if isinstance(row, Problem):
            yield row
            continue
        item = redactor.redacted(row.item) if redact else row.item
        item, repairs = repaired(item) if repair else (item, [])
        yield from (row.problem("repaired", f"repaired: {change}", "warning") for change in repairs)
        if error := next(content_errors(item, QWEN), None):
            log.warning("%s. It is converted, but training will refuse it.", row.problem(error.code, str(error)))
        yield row_dict(item) | ({BRANCH_KEY: row.branch_of} if row.branch_of else {})
    if redact:
        replaced = describe_counts(redactor.counts) or "nothing"
        log.warning("Redacted %s. Names and street addresses are not looked for.", replaced)


@dataclass(frozen=True)
class ShownSequence:
    """One training sequence as `fctrain data show` prints it: its text, marked with the spans that carry the loss.

    A row has several if it is longer than the context window, or if the template rewrites its history. A preference
    pair has one for each side.
    """

    file: str
    row: int
    side: str | None  # "chosen" or "rejected", for a preference pair
    spans: list[tuple[str, bool]]  # the text in pieces, and whether each is trained
    tokens: int
    trained_tokens: int

    def as_dict(self) -> dict[str, Any]:
        return {
            "row": self.row,
            **({"side": self.side} if self.side else {}),
            "text": "".join(text for text, _ in self.spans),
            "trained": [text for text, is_trained in self.spans if is_trained],
            "tokens": self.tokens,
        }


def show_rows(
    source: RowSource,
    reading: ReadOptions,
    *,
    model: str,
    dialect: str | None,
    template_options: Mapping[str, Any] | None,
    reasoning: str,
    max_length: int | None,
) -> Iterator[ShownSequence | Problem]:
    """Tokenizes each row as training would, and yields its text with the trained spans marked, for `fctrain data show`.

    A `Problem` is yielded for each row or turn that training would leave out.
    """
    encoder = _open_encoder(model, dialect, template_options, reasoning)
    for row in read_rows(source, reading, encoder.dialect):
        if isinstance(row, Problem):
            yield row
            continue
        sequences, problems = encode_row(row, encoder, max_length or sys.maxsize)
        yield from problems
        for index, sequence in enumerate(sequences):
            yield ShownSequence(
                file=row.file,
                row=row.number,
                side=("chosen", "rejected")[index] if isinstance(row.item, Preference) else None,
                spans=encoder.spans(sequence),
                tokens=len(sequence),
                trained_tokens=int(sequence.loss_mask.sum()),
            )


def _built_in_dialect(name: str | None) -> Dialect:
    """Returns the dialect called `name`, or else qwen, for a caller that has named no model."""
    if name == NATIVE:
        raise FctrainError("The native dialect is a model's own chat template, so it needs model (--model).")
    return DIALECTS[_checked_name(name) or QWEN.name]


def _checked_name(name: str | None) -> str | None:
    if name and name not in DIALECT_NAMES:
        raise FctrainError(f"There is no dialect named {name}. The dialects are {', '.join(DIALECT_NAMES)}.")
    return name


def _open_encoder(
    model: str | os.PathLike[str], dialect: str | None, template_options: Mapping[str, Any] | None, reasoning: str
) -> Encoder:
    """Returns an encoder that tokenizes conversations for `model` as training would. No weights are loaded.

    A run folder supplies the dialect and the template options that are not given.
    """
    from fctrain.demo.tiny_model import save_tiny_model
    from fctrain.models.local.dialects import choose_dialect, warn_of_unused_options
    from fctrain.models.local.quiet import quiet_libraries
    from fctrain.models.local.tokenizer import open_tokenizer

    name = os.fspath(model)
    own = read_record(run).config.model if (run := run_of(Path(name))) else ModelConfig(name=name, dialect="auto")
    final = Path(name).expanduser() / "final"
    with quiet_libraries(), tempfile.TemporaryDirectory() as scratch:
        if name == TINY_MODEL:
            save_tiny_model(Path(scratch))
            name = scratch
        elif final.is_dir():
            name = str(final)
        options = {**own.template_options, **(template_options or {})}
        settings = {"name": name, "dialect": _checked_name(dialect) or own.dialect, "template_options": options}
        chosen = choose_dialect(ModelConfig.model_validate(settings), reasoning=reasoning)
        warn_of_unused_options(os.fspath(model), options, chosen)
        tokenizer, _ = open_tokenizer(name, None, chosen)
    return Encoder(chosen, tokenizer.backend_tokenizer)
