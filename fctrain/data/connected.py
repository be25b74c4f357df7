"""Finds the groups of rows that are connected by the keys that they share."""

from collections.abc import Sequence


def group_names(keys_by_row: Sequence[Sequence[str]]) -> list[str]:
    """Returns for each row the least key of all the rows that it is connected to. Every row must have a key."""
    parents: dict[str, str] = {}  # a union-find over the keys

    def root(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            grandparent = parents.get(parent, parent)
            parents[key] = grandparent
            key = grandparent
        return key

    for keys in keys_by_row:
        if len(keys) > 1:
            first, *others = sorted(map(root, keys))
            parents.update(dict.fromkeys(others, first))
    return [root(keys[0]) for keys in keys_by_row]
