"""Collects what there is to say about a whole source while its rows are read, and says each thing once."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from fctrain.console import log
from fctrain.data.formats.logs import Skip
from fctrain.data.problem import Problem
from fctrain.errors import FctrainError

KEYS_NAMED = 100


class Notes:
    """The counts and warnings of one source. Warnings go to `on_warning` if it is given, and are logged otherwise."""

    def __init__(self, source: str, on_warning: Callable[[Problem], object] | None) -> None:
        self.source = source
        self.records = 0
        self.filtered = 0  # the records that lack the values that `where` asks for
        self.skipped: Counter[Skip] = Counter()
        self._on_warning = on_warning
        self._unread: dict[str, tuple[Problem, Counter[str]]] = {}  # by file: its first such row, and the rows by key
        self._unanswered: Problem | None = None
        self._unanswered_count = 0

    def warn(self, warning: Problem) -> None:
        if self._on_warning:
            self._on_warning(warning)
        else:
            log.warning("%s.", warning)

    def unread(self, file: str, number: int, line: int | None, keys: Iterable[str]) -> None:
        if file not in self._unread:
            self._unread[file] = Problem(file, number, "unread_key", "", line, "warning"), Counter()
        counts = self._unread[file][1]
        # Some files have ids as keys, and so no end of them.
        counts.update(key if key in counts or len(counts) < KEYS_NAMED else "others" for key in keys)

    def unanswered(self, warning: Problem) -> None:
        if self._on_warning:
            self._on_warning(warning)
        else:
            self._unanswered = self._unanswered or warning
            self._unanswered_count += 1

    def finish(self, where: Mapping[str, Any]) -> None:
        """Says what is known only after the last row. Raises FctrainError if every row was passed over."""
        for first, counts in self._unread.values():
            listed = ", ".join(f"{_printable(key)} ({count} row{'s' * (count > 1)})" for key, count in counts.items())
            self.warn(replace(first, message=f"these keys are not read: {listed}"))
        if self._unanswered:
            log.warning("%s. Rows affected: %d.", self._unanswered, self._unanswered_count)
        if self.filtered:
            condition = " and ".join(f"the wanted {key}" for key in where)
            if self.filtered == self.records:
                raise FctrainError(f"{self.source}: none of its {self.records} rows has {condition}.")
            kept = self.records - self.filtered
            log.info(
                "%s: %d of %d rows have %s; the others are passed over.", self.source, kept, self.records, condition
            )
        if self.skipped:
            listed = ", and ".join(f"{reason} ({count})" for reason, count in self.skipped.items())
            if self.skipped.total() + self.filtered == self.records:
                cure = "A tracer records the messages only if it is set to"
                raise FctrainError(f"{self.source} has no conversations. It has only {listed}. {cure}.")
            log.info("%s: passed over %s.", self.source, listed)


def _printable(key: str) -> str:
    return key[:120] if key.isprintable() else ascii(key[:120])
