"""Reads the ratings files that people save from the review page, and counts their votes to make DPO pairs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, PositiveInt, ValidationError

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_versioned

FORMAT_VERSION = 1


class RatingsFile(BaseModel):
    """One rater's choices, as the page saves them."""

    format_version: int
    review: str
    rater: str  # a random id that the browser keeps
    saved: AwareDatetime
    choices: dict[PositiveInt, Literal["a", "b", "tie"]]  # by the pair's number, which counts from 1


@dataclass(frozen=True)
class CountedVotes:
    """The DPO pairs that the raters' votes gave, as data rows, and how many pairs were tied, disputed or unrated."""

    raters: int
    preferences: list[dict[str, Any]]
    left_out: Counter[str]


def count_votes(record: dict[str, Any], files: Sequence[Path]) -> CountedVotes:
    """Counts the votes in the ratings `files`, and returns a DPO pair for each pair of replies that has a winner.

    `record` is the content of review.json, which holds the replies. The reply with more votes is the chosen one, unless
    even more raters called the pair a tie.
    """
    raters = _latest_of_each_rater(record, files)
    preferences = []
    left_out = Counter(tied=0, disputed=0, unrated=0)
    for number, pair in enumerate(record["pairs"], 1):
        votes = Counter[str](ratings.choices[number] for ratings in raters if number in ratings.choices)
        better, worse = ("a", "b") if votes["a"] > votes["b"] else ("b", "a")
        if not votes:
            left_out["unrated"] += 1
        elif votes["tie"] > votes[better]:
            left_out["tied"] += 1
        elif votes[better] == votes[worse]:
            left_out["disputed"] += 1
        else:
            sides = {"chosen": pair[better], "rejected": pair[worse]}
            preferences.append(
                {"id": pair["id"], "prompt": pair["prompt"], **sides, "tools": pair["tools"], "rated": True}
            )
    return CountedVotes(len(raters), preferences, left_out)


def _latest_of_each_rater(record: dict[str, Any], files: Sequence[Path]) -> list[RatingsFile]:
    """Reads the ratings files and returns each rater's newest, which includes that rater's earlier choices."""
    loaded = [(path, _read_ratings(path, record)) for path in files]
    latest: dict[str, RatingsFile] = {}
    for path, ratings in sorted(loaded, key=lambda entry: entry[1].saved, reverse=True):
        if ratings.rater in latest:
            log.info("%s is passed over, because another file from the same browser is at least as new.", path)
        else:
            latest[ratings.rater] = ratings
    return list(latest.values())


def _read_ratings(path: Path, record: dict[str, Any]) -> RatingsFile:
    """Reads one rater's saved choices, and raises if they are for other pairs than those in `record` (review.json)."""
    try:
        ratings = RatingsFile.model_validate(read_versioned(path, FORMAT_VERSION))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "its content"
        raise FctrainError(f"{path} is not a file that the review page saved: {key}: {first['msg']}.") from error
    if ratings.review != record["review"]:
        raise FctrainError(f"{path} rates the review {ratings.review}, and this one is {record['review']}.")
    if (last := max(ratings.choices, default=0)) > len(record["pairs"]):
        raise FctrainError(f"{path} rates pair {last}, and the review has {len(record['pairs'])}.")
    return ratings
