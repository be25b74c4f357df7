"""The preference pairs of a DPO round, and pairs.jsonl, from which a continued round reads them back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fctrain.chat import strict_json
from fctrain.chat.conversation import Preference
from fctrain.chat.truncation import fit_preference
from fctrain.chat.wire import preference_from_dict, row_dict
from fctrain.files import open_text, write_json_lines
from fctrain.models.local.base import BaseLM
from fctrain.runs.metrics import PairCounts
from fctrain.training.trainers import EncodedPair
from fctrain.verify.verdict import Failure, Verdict


@dataclass(frozen=True)
class DpoPair:
    id: str
    source: Literal["sampled", "rule", "file"]  # where the rejected side came from
    preference: Preference
    verdict: Verdict | None = None  # on the rejected side, unless the pair is from a file
    rule: str | None = None  # the rule that made the rejected side


def encode_pair(preference: Preference, base: BaseLM) -> EncodedPair:
    """Raises RowError if the pair does not fit the context window."""
    chosen, rejected = fit_preference(preference, base.encoder, base.window)
    return EncodedPair(chosen, rejected, preference.rated)


def count_pairs(pairs: Sequence[DpoPair], samples: Mapping[str, int]) -> PairCounts:
    sources = Counter(pair.source for pair in pairs)
    failures = Counter(str(pair.verdict.failure) for pair in pairs if pair.verdict)
    return PairCounts(
        total=len(pairs),
        sampled=sources["sampled"],
        rule=sources["rule"],
        file=sources["file"],
        on_policy_share=sources["sampled"] / len(pairs) if pairs else None,
        failures=dict(failures.most_common()),
        samples=samples,
    )


def write_pairs(path: Path, pairs: Sequence[DpoPair]) -> None:
    """Each line is also a row that `data.preferences` can read."""
    write_json_lines(path, map(_to_row, pairs))


def read_pairs(path: Path) -> list[DpoPair]:
    with open_text(path) as file:
        return [_from_row(strict_json.parsed(line)) for line in file]


def _to_row(pair: DpoPair) -> dict[str, Any]:
    verdict = {"failure": pair.verdict.failure, "message": pair.verdict.message} if pair.verdict else None
    return {"id": pair.id, "source": pair.source, "rule": pair.rule, "verdict": verdict} | row_dict(pair.preference)


def _from_row(row: dict[str, Any]) -> DpoPair:
    verdict = Verdict(Failure(row["verdict"]["failure"]), row["verdict"]["message"]) if row["verdict"] else None
    return DpoPair(row["id"], row["source"], preference_from_dict(row), verdict, row["rule"])
