"""The checked arguments of one evaluation, whether they come from `fctrain.evaluate` or from `fctrain eval`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PositiveInt,
    ValidationError,
    field_validator,
)

from fctrain.chat.dialects import DIALECT_NAMES
from fctrain.data.sources import sources_of
from fctrain.errors import FctrainError
from fctrain.evaluation.answers import Resume
from fctrain.rollout.guards import MIN_RESULT_CHARS
from fctrain.verify.rules import Rules

SECONDS_IN_A_DAY = 86400


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_texts(value: Any) -> Any:
    """Lets a caller give one string or path, or None, where a list of strings is stored."""
    if value is None:
        return []
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    return [_as_text(item) for item in value] if isinstance(value, Iterable) else value


_Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
_UserPath = Annotated[Path, BeforeValidator(_as_text), AfterValidator(Path.expanduser)]


class EvalOptions(BaseModel):
    """The arguments of `fctrain.evaluate`, whose docstring describes them and whose signature holds the defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    cases: Annotated[list[Any], BeforeValidator(lambda cases: sources_of(cases, "cases"))]
    models: _Texts
    predictions: _Texts
    tools: Any  # checked when they are loaded
    env: Any
    user: Annotated[str | None, BeforeValidator(_as_text)]
    rules: Rules | None
    threshold: float | None = Field(ge=0, le=1)
    out: _UserPath | None
    resume: Resume
    by: _Texts
    save_failures: _UserPath | None
    failures_as: Literal["rows", "pairs"]

    only: _Texts
    on_error: Literal["stop", "drop"]
    split: str
    fields: Mapping[str, str] | None
    where: Mapping[str, Any] | None
    reasoning: Literal["drop", "text", "native"]
    ignore_keys: _Texts
    join: bool | None
    intents: _UserPath | Mapping[Any, Any] | None
    run_tools: bool
    max_turns: PositiveInt
    tool_timeout: float | None = Field(ge=0.001, le=SECONDS_IN_A_DAY)
    max_result_chars: int | None = Field(ge=MIN_RESULT_CHARS)

    repeat: PositiveInt
    temperature: float = Field(ge=0, le=2)
    seed: int
    max_new_tokens: PositiveInt | None
    batch_size: PositiveInt

    base_url: _Texts
    extra_body: Any  # These two are checked when the models are named.
    extra_headers: Any
    concurrency: PositiveInt
    timeout: float = Field(ge=0.01, le=SECONDS_IN_A_DAY)
    retries: int = Field(ge=0, le=100)
    labels: Annotated[str | tuple[str, ...] | None, BeforeValidator(_as_text)]
    input_tensor: str | None
    output_tensor: str | None

    dialect: str | None
    template_options: dict[str, JsonValue] | None
    max_length: PositiveInt | None
    dtype: Literal["auto", "fastest", "float32", "bfloat16"] | None
    device: Literal["auto", "cpu", "cuda"]
    generation_tokens: PositiveInt

    @field_validator("dialect")
    @classmethod
    def _check_dialect(cls, name: str | None) -> str | None:
        if name is not None and name not in DIALECT_NAMES:
            raise FctrainError(f"dialect must be one of {', '.join(DIALECT_NAMES)}, not {name!r}.")
        return name


def check_options(arguments: Mapping[str, Any]) -> EvalOptions:
    """Validates the arguments of `fctrain.evaluate`, and raises a FctrainError that names the first wrong one."""
    try:
        return EvalOptions.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        raise FctrainError(f"{first['loc'][0]}: {first['msg']}.") from None  # pydantic's text may quote a password
