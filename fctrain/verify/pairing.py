"""Pairs a model's parallel calls with the expected ones, which they may follow in any order."""

from collections.abc import Callable, Sequence

from fctrain.chat.conversation import ToolCall

MAX_CALLS = 256  # the most calls that a case may expect; OpenAI's API allows 128 in a turn
MAX_UNPAIRED = 8  # the search stops once this many calls have found no partner


def pair_calls(
    calls: Sequence[ToolCall], expected: Sequence[ToolCall], is_match: Callable[[int, int], bool]
) -> dict[int, int]:
    """Pairs calls with expected calls to the same tool, one to one, and returns {expected index: call index}.

    `is_match` takes the index of a call and of an expected call. This is maximum bipartite matching by augmenting
    paths. It tries identical and unpaired expected calls first, so that most calls are compared only once.
    """
    pairs: dict[int, int] = {}

    def augment(made: int, visited: set[int]) -> bool:
        call = calls[made]
        candidates = [due for due, other in enumerate(expected) if other.name == call.name]
        candidates.sort(key=lambda due: (due in pairs, expected[due].arguments_json != call.arguments_json))
        for due in candidates:
            if due not in visited and is_match(made, due):
                visited.add(due)
                if due not in pairs or augment(pairs[due], visited):
                    pairs[due] = made
                    return True
        return False

    for made in range(len(calls)):
        if not augment(made, set()) and made + 1 - len(pairs) == MAX_UNPAIRED:
            break
    return pairs
