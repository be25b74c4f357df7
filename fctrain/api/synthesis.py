"""The public functions behind `fctrain data synth`, which generate training conversations for a set of tools."""

import hashlib
import json
import os
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from fctrain.chat.conversation import ToolSpec
from fctrain.chat.dialect import Dialect
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.model import ChatModel
from fctrain.data.language import Language
from fctrain.data.sources import Data, sources_of
from fctrain.data.sources.tools import ToolSource, load_toolbox, load_tools
from fctrain.errors import FctrainError, wrap_os_errors
from fctrain.files import write_text
from fctrain.models.remote.extras import Extras
from fctrain.models.settings import ModelSettings
from fctrain.rollout.loading import EnvironmentSource, load_environment
from fctrain.synth.attempts import GeneratedRows, SynthesisSettings, generate_from_phrasebook, generate_from_teacher
from fctrain.synth.generator import PhrasebookGenerator
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.output import check_output, journal_for
from fctrain.synth.phrasebook import blank_phrasebook, load_phrasebook, starter_yaml
from fctrain.synth.slots import Split
from fctrain.synth.task_data import TaskSynthesis
from fctrain.synth.teacher import TeacherGenerator
from fctrain.tools.schema import schema_error


@dataclass(frozen=True, slots=True)
class SynthesisResult:
    """The conversations that `synthesize` made, and an account of the attempts that it dropped."""

    rows: list[dict[str, Any]] = field(repr=False)  # each is {messages, tools}, as `train(data=...)` takes it
    attempts: int  # the rows and the dropped attempts together
    kinds: dict[str, int]  # the number of rows of each kind
    dropped: dict[str, int]  # the number of dropped attempts for each reason, the most common first
    drop_examples: dict[str, str]  # one error message for each reason

    def as_dict(self) -> dict[str, Any]:
        """Return what `fctrain data synth --json` prints. There, `rows` is the number of rows."""
        return {
            "attempts": self.attempts,
            "rows": len(self.rows),
            "kinds": dict(self.kinds),
            "dropped": dict(self.dropped),
        }


@wrap_os_errors()
def synthesize(
    tools: ToolSource | None = None,
    *,
    env: EnvironmentSource | None = None,
    tasks: Data | None = None,
    where: Mapping[str, Any] | None = None,
    failure_rate: float = 0.0,
    phrasebook: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    teacher: str | None = None,
    out: str | os.PathLike[str] | None = None,
    rows: int = 500,
    kinds: str | Iterable[str] | None = None,
    thoughts: bool = False,
    run_tools: bool = False,
    system: str = "",
    dialect: str = "qwen",
    seed: int = 0,
    overwrite: bool = False,
    split: Split | None = None,
    language: Language | None = None,
    base_url: str | None = None,
    extra_body: Extras = None,
    extra_headers: Extras = None,
    concurrency: int = 8,
    timeout: float = 120,
    max_new_tokens: int = 1024,
) -> SynthesisResult:
    """Generate training conversations from a phrasebook, with a teacher model, or from an environment's tasks.

    Every row passes the checks that training runs. An attempt that fails them is dropped and counted.

    Args:
        tools: A file of schemas, a Python file or module, a list of schemas or `@tool` functions, or a `Toolbox`.
        env: In place of `tools`, an environment: a class, `FILE.py:Class`, `module:Class` or `shop`. Each task becomes
            its reference solution, or with `teacher`, that model's attempt if it passes.
        tasks: The environment's tasks: a file or a list of dicts. By default, the class generates `rows` of them.
        where: Keep only the tasks with these values, as in `{"language": "zh"}`.
        failure_rate: The probability that a task's call first meets a timeout or an error, and must be made again.
        phrasebook: A YAML file of templates, or a dict of the same shape. Give this or `teacher`.
        teacher: A model behind an OpenAI-compatible server, as `openai:NAME` or `openai:NAME@URL`. The key is read
            from `OPENAI_API_KEY`.
        out: A JSON Lines file to write the rows to. It is not written if there are no rows. A teacher's attempts are
            also saved in `<out>.progress`, so that the same call continues after an interruption. Without `out`,
            nothing is saved.
        rows: The number of rows to make from a phrasebook, or the number of attempts for a teacher.
        kinds: The kinds of conversation to make, out of `call`, `parallel`, `follow_up`, `dependent`, `compute`,
            `ask_back`, `decline` and `recovery`. The default is all that the dialect supports.
        thoughts: Whether to put a short thought before each call.
        run_tools: Whether to get results by really running the tools, side effects included.
        system: The system prompt of every conversation.
        dialect: The dialect that will be trained. Only conversations that it can express are made.
        seed: Decides every random choice.
        overwrite: Whether `out` may be replaced if it exists.
        split: `train`, `validation` or `test`, to use only that split's part of the phrasebook's lists, or to
            have an environment generate that split's tasks.
        language: `en` or `zh`. A teacher writes English by default. A phrasebook is used in its own language.
        base_url: The teacher's server, such as `http://localhost:8000/v1`.
        extra_body, extra_headers: Fields and headers to add to each request to the teacher. None removes one.
        concurrency: How many conversations the teacher writes at once.
        timeout: The time limit of one request to the teacher, in seconds.
        max_new_tokens: The length limit of one reply from the teacher.

    Returns:
        The rows, and counts of what was made and dropped. If every attempt was dropped, `rows` is empty and
        `drop_examples` says why.

    Raises:
        FctrainError: If an argument, the tools or the phrasebook is invalid, a file cannot be read or written, or the
            teacher's server refuses the key.
    """
    if env is None:
        _check_source(tools, phrasebook, teacher, split)
        _refuse("needs an environment (--env)", tasks=tasks, where=where, failure_rate=failure_rate)
    else:
        others = {"tools": tools, "phrasebook": phrasebook, "kinds": kinds, "thoughts": thoughts, "system": system}
        _refuse("does not go with an environment", **others, language=language, split=None if tasks is None else split)
    if teacher is not None and not (isinstance(teacher, str) and teacher.startswith("openai:")):
        raise FctrainError(f"The teacher must be written as openai:NAME, not {teacher}.")
    _check_numbers(rows=rows, concurrency=concurrency, max_new_tokens=max_new_tokens, timeout=timeout, seed=seed)
    _check_choice("dialect", dialect, DIALECTS)
    if split is not None:
        _check_choice("split", split, get_args(Split))
    if language is not None:
        _check_choice("language", language, get_args(Language))
    if not isinstance(system, str):
        raise FctrainError(f"system must be text, not {system!r}.")
    if thoughts and not DIALECTS[dialect].text_beside_calls:
        raise FctrainError(f"The {dialect} dialect has no text beside a call, so no --thoughts (thoughts=True).")
    settings = SynthesisSettings(
        count=rows, kinds=_choose_kinds(kinds, DIALECTS[dialect]), seed=seed, system=system, dialect=DIALECTS[dialect]
    )
    output = check_output(out, overwrite=overwrite, may_resume=teacher is not None)
    limits = ModelSettings(max_new_tokens=max_new_tokens, timeout=timeout)
    if teacher is None:
        _refuse("needs a teacher (--teacher)", extra_body=extra_body, extra_headers=extra_headers)

    if env is not None:
        sources = [f"{split or 'train'}:{rows}"] if tasks is None else sources_of(tasks, "tasks")
        job = TaskSynthesis.load(load_environment(env), sources, where, failure_rate, settings)
        if teacher is None:
            return _finish(job.from_reference(), output)
        with (
            _connected(teacher, base_url, limits, extra_body, extra_headers) as (name, model),
            journal_for(output, job.journal_settings(name), overwrite=overwrite) as journal,
        ):
            return _finish(job.from_teacher(model, journal, concurrency), output)

    assert tools is not None
    toolbox = load_toolbox(tools) if run_tools else None
    specs = _load_valid_tools(toolbox or tools)
    if phrasebook is not None:
        book = load_phrasebook(phrasebook, specs)
        if language not in (None, book.language):
            raise FctrainError(f"The phrasebook is not in {language}, and a phrasebook is not translated.")
        rng = random.Random(f"{seed} {split}")
        generator = PhrasebookGenerator(book, specs, rng, split=split, toolbox=toolbox, thoughts=thoughts)
        return _finish(generate_from_phrasebook(generator, settings), output)
    with _connected(str(teacher), base_url, limits, extra_body, extra_headers) as (name, model):
        writer = TeacherGenerator(model, specs, language or "en", toolbox=toolbox, thoughts=thoughts, system=system)
        with journal_for(output, _journal_settings(name, writer, settings), overwrite=overwrite) as journal:
            return _finish(generate_from_teacher(writer, settings, journal=journal, concurrency=concurrency), output)


@wrap_os_errors()
def starter_phrasebook(
    tools: ToolSource, *, out: str | os.PathLike[str] | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Return a phrasebook for these tools that only needs its phrasings, values, results and replies filled in.

    Args:
        tools: The tools, in any form that `synthesize` takes.
        out: A YAML file to write the phrasebook to as well.
        overwrite: Whether `out` may be replaced if it exists.

    Raises:
        FctrainError: If the tools are invalid, or a file cannot be read or written.
    """
    output = check_output(out, overwrite=overwrite, may_resume=False)
    book = blank_phrasebook(_load_valid_tools(tools))
    if output:
        write_text(output, starter_yaml(book))
    return book


def _check_source(tools: object, phrasebook: object, teacher: object, split: object) -> None:
    """Check that exactly one of a phrasebook and a teacher is given, in a form that can be used."""
    if tools is None:
        raise FctrainError("Give the tools (--tools, tools=), or an environment (--env, env=).")
    if (phrasebook is None) == (teacher is None):
        raise FctrainError(
            "Say where the conversations come from: either a phrasebook (--phrasebook, phrasebook=) or a teacher "
            "model (--teacher, teacher=). --starter (fctrain.starter_phrasebook) makes a phrasebook to fill in."
        )
    if phrasebook is not None and not isinstance(phrasebook, str | os.PathLike | Mapping):
        raise FctrainError(f"phrasebook must be a path or a dict, not {type(phrasebook).__name__}.")
    if split is not None and phrasebook is None:
        raise FctrainError("--split (split=) divides a phrasebook's lists, so it needs a phrasebook.")


def _refuse(complaint: str, **arguments: object) -> None:
    """Raises if any of these arguments was given."""
    for name, value in arguments.items():
        is_empty = value is None or (isinstance(value, str | int | float | Mapping) and not value)
        if not is_empty:
            raise FctrainError(f"--{name.replace('_', '-')} ({name}=) {complaint}.")


@contextmanager
def _connected(
    teacher: str, base_url: str | None, limits: ModelSettings, extra_body: Extras, extra_headers: Extras
) -> Iterator[tuple[str, ChatModel]]:
    """Yields the teacher's name for the journal, which has no URL, and a client for it."""
    # Imported late, because `import fctrain` should not wait for the HTTP client.
    from fctrain.models.specs import served_model, service_of, specs_named

    urls = [base_url] if base_url else []
    [spec] = specs_named([teacher], urls, temperature=1.0, extra_body=extra_body, extra_headers=extra_headers)
    with closing(service_of(spec, limits)) as service:
        yield spec.extras.label(str(spec)), served_model(spec, service, limits)


def _check_numbers(*, timeout: object, seed: object, **counts: object) -> None:
    for name, count in counts.items():
        if type(count) is not int or count < 1:
            raise FctrainError(f"{name} must be a whole number above 0, not {count!r}.")
    if not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
        raise FctrainError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    if type(seed) is not int:
        raise FctrainError(f"seed must be a whole number, not {seed!r}.")


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise FctrainError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


def _choose_kinds(names: str | Iterable[str] | None, dialect: Dialect) -> list[ConversationKind]:
    """Returns the named kinds of conversation to generate, such as `decline`, or for None all that `dialect` allows.

    They are in a fixed order, so that the order in which they are named does not change the rows.
    """
    if names is None:
        return [kind for kind in ConversationKind if dialect.parallel_calls or kind != ConversationKind.PARALLEL]
    chosen = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not chosen:
        raise FctrainError("kinds is empty. Leave it out to make every kind.")
    for name in chosen:
        _check_choice("Each kind", name, list(ConversationKind))
    if ConversationKind.PARALLEL in chosen and not dialect.parallel_calls:
        raise FctrainError(f"The {dialect.name} dialect has no parallel calls.")
    return [kind for kind in ConversationKind if kind in chosen]


def _load_valid_tools(source: ToolSource) -> tuple[ToolSpec, ...]:
    tools = load_tools(source)
    if not tools:
        raise FctrainError("No tools were given.")
    for tool in tools:
        if message := schema_error(tool):
            origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "tools"
            raise FctrainError(f"{origin}: {message}. `fctrain tools lint` lists every problem.")
    return tools


def _journal_settings(teacher_name: str, generator: TeacherGenerator, settings: SynthesisSettings) -> dict[str, Any]:
    """Returns the settings to store in `<out>.progress`, the journal of a teacher model's finished attempts.

    An interrupted generation is continued only if they are all the same, so that one file never mixes two setups.
    """
    return {
        "seed": settings.seed,
        "system": settings.system,
        "thoughts": generator.thoughts,
        "run_tools": generator.toolbox is not None,
        "dialect": settings.dialect.name,
        "teacher": teacher_name,
        "language": generator.language,
        "kinds": list(settings.kinds),
        "tools": hashlib.sha256("".join(tool.definition_json for tool in generator.tools).encode()).hexdigest(),
    }


def _finish(generated: GeneratedRows, output: Path | None) -> SynthesisResult:
    """Writes the rows to `output` if there are both, and returns the result."""
    if output and generated:
        write_text(output, "".join(f"{line}\n" for line in generated.kind_by_line))
    kind_counts = Counter(generated.kind_by_line.values())
    return SynthesisResult(
        rows=[json.loads(line) for line in generated.kind_by_line],
        attempts=len(generated) + generated.dropped.total(),
        kinds={str(kind): kind_counts[kind] for kind in ConversationKind if kind_counts[kind]},
        dropped=dict(generated.dropped.most_common()),
        drop_examples=generated.drop_examples,
    )
