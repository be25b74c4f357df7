"""Sorts tool results into the order of their calls. Chat templates leave ids out, so only the order ties the two."""

from collections.abc import Sequence
from typing import Any

from fctrain.chat import strict_json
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


def split_results(result: Result, names: Sequence[str]) -> list[Result]:
    """Splits a result that is a JSON list with an item for each of several calls, as in ShareGPT. Any other is kept."""
    items = strict_json.parsed(result.text)
    if not isinstance(items, list) or len(items) != len(names):
        return [result]
    labels = [item.get("name") if isinstance(item, dict) else None for item in items]
    are_named = sorted(map(str, labels)) == sorted(names)
    results = []
    for item, name in zip(items, labels, strict=True):
        is_wrapped = are_named and isinstance(item, dict) and item.keys() == {"tool_call_id", "name", "content"}
        value = item["content"] if is_wrapped else item
        text = value if isinstance(value, str) else strict_json.dumps(value)
        hints = (item["tool_call_id"],) if is_wrapped else ()
        results.append(Result(text, result.field, name=name if are_named else None, hints=hints))
    return results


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
