"""Sorts tool results into the order of their calls. Chat templates leave ids out, so only the order ties the two."""

from collections.abc import Sequence
from typing import Any

from fctrain.data.formats.parts import Result
from fctrain.errors import RowError


def in_call_order(results: Sequence[Result], ids: Sequence[Any], names: Sequence[str]) -> list[Result]:
    """Returns the results in the order of the calls, which have these `ids` and `names`.

    A result goes to the call with its id. If the calls have no ids, or share one, its tool's name decides. Results that
    no label tells apart keep their order. Raises RowError if a result's label fits no call.
    """
    if not names:
        return list(results)
    placed: dict[int, Result] = {}
    candidates = [(result, _calls_of(result, ids, names)) for result in results]
    # The results with the fewest possible calls choose first.
    for result, indices in sorted(candidates, key=lambda candidate: len(candidate[1])):
        index = next((index for index in indices if index not in placed), None)
        if index is None and (result.id or result.name):
            label = result.id if result.id and any(ids) else result.name or result.id
            raise RowError("result_without_call", f"{result.field} is labelled {label!r}, which answers no open call")
        placed[len(names) + len(placed) if index is None else index] = result
    return [placed[index] for index in sorted(placed)]


def _calls_of(result: Result, ids: Sequence[Any], names: Sequence[str]) -> Sequence[int]:
    """Returns the indices of the calls that the result may answer."""
    indices: Sequence[int] = range(len(names))
    has_id = bool(result.id) and any(ids)
    if has_id:
        indices = [index for index in indices if ids[index] == result.id]
    if result.name and (len(indices) > 1 or not has_id):
        named = [index for index in indices if names[index] == result.name]
        indices = named if named or not has_id else indices
    for hint in filter(None, result.hints):
        indices = [index for index in indices if hint in (ids[index], [ids[index]], names[index])] or indices
    return indices
