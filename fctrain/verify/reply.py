"""Checks a reply in words for texts that it must hold (`says`), and texts that it must not (`never_says`)."""

import re
import unicodedata
from dataclasses import dataclass

from fctrain.verify.verdict import Failure, Verdict

_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ZERO_DECIMALS = re.compile(r"(?<![\d.])(\d+)\.(\d*?)0+(?!\.?\d)")
_SPACE_BESIDE_HAN = re.compile(r" (?=[\u4e00-\u9fff])|(?<=[\u4e00-\u9fff]) ")


@dataclass(frozen=True, slots=True)
class ReplyAssertions:
    """What a reply must and must not say. Each entry of `says` lists alternatives, of which one is enough."""

    says: tuple[tuple[str, ...], ...] = ()
    never_says: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.says or self.never_says)

    def __str__(self) -> str:
        lines = [f"says {_either(alternatives)}" for alternatives in self.says]
        return "\n".join(lines + [f"never says {text!r}" for text in self.never_says])

    def judge(self, reply: str, earlier_text: str = "") -> Verdict:
        """Returns the verdict on a reply. `earlier_text`, which stood beside calls, only counts for `never_says`."""
        for text in self.never_says:
            if holds(reply, text) or holds(earlier_text, text):
                return Verdict(Failure.WRONG_REPLY, f"the reply must not say {text!r}")
        for alternatives in self.says:
            if not any(holds(reply, text) for text in alternatives):
                return Verdict(Failure.WRONG_REPLY, f"the reply must say {_either(alternatives)}")
        return Verdict()


def holds(reply: str, text: str) -> bool:
    """Whether `text` occurs in `reply`, ignoring case, spacing, full-width forms and the way a number is written.

    A number must be whole: 42 is in "$42.00", but not in "142" or "42.5".
    """
    text = _normalize(text)
    not_after_a_number = r"(?<!\d)(?<!\d\.)" if text[:1].isdigit() else ""
    not_before_a_number = r"(?!\.?\d)" if text[-1:].isdigit() else ""
    return bool(re.search(not_after_a_number + re.escape(text) + not_before_a_number, _normalize(reply)))


def _normalize(text: str) -> str:
    # Separators go first, because NFKC turns a Chinese comma, which never separates thousands, into an ASCII one.
    text = unicodedata.normalize("NFKC", _THOUSANDS_SEPARATOR.sub("", text)).casefold().replace("’", "'")
    text = _ZERO_DECIMALS.sub(lambda number: f"{number[1]}.{number[2]}".rstrip("."), text)
    return _SPACE_BESIDE_HAN.sub("", " ".join(text.split()))


def _either(alternatives: tuple[str, ...]) -> str:
    return " or ".join(map(repr, alternatives))
