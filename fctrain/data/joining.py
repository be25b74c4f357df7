"""Joins the rows of a per-request log, each of which repeats its history, into conversations.

The requests form a tree, in which a request that continues another extends its path. Each leaf is a conversation. A
history that was edited, shortened, or sent with another system prompt or other tools starts a path of its own, because
a turn is trained after the prompt that it really had. The turns that such a path repeats get weight 0.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolSpec
from fctrain.data.connected import group_names

ROWS_COUNTED = 100_000  # A hash of each is kept.

Origin = TypeVar("Origin")


class RepeatCounter:
    """Counts the rows that continue another row, which tells a log from rows that were written one by one."""

    def __init__(self) -> None:
        self.rows = 0
        self._whole: set[int] = set()
        self._histories: dict[int, int] = {}  # from the hash of a row to that of the row without its last turn

    def add(self, conversation: Conversation) -> None:
        if self.rows == ROWS_COUNTED:
            return
        self.rows += 1
        running = 0
        history = whole = None
        for message in conversation.messages:
            if isinstance(message, Assistant):
                running = hash((running, message.content, message.calls and message.calls[0].arguments_json))
                history, whole = whole, running if message.trained else None
            elif not isinstance(message, System):
                running = hash((running, message.content))
        if whole is not None:
            self._whole.add(whole)
            if history is not None:
                self._histories[whole] = history

    @property
    def continuations(self) -> int:
        """How many distinct rows train again all that another row trains, and one more turn."""
        return sum(history in self._whole for history in self._histories.values())

    def looks_like_a_log(self) -> bool:
        return self.continuations >= max(2, self.rows / 4)


@dataclass(slots=True)
class _Node(Generic[Origin]):
    message: Message
    # For an assistant's turn, a digest of it and the message before it, which survives edited history.
    turn: str | None
    children: dict[Hashable, "_Node[Origin]"] = field(default_factory=dict)
    answers: int = 0  # how many requests have this turn as their response, and are still to be trained
    masked: bool = False  # whether some request gives it weight 0


@dataclass(frozen=True)
class Joined(Generic[Origin]):
    """A conversation of a log, with the origin of its last request."""

    conversation: Conversation
    origin: Origin
    group: str | None  # set if other conversations of the log are branches of the same one
    turns: tuple[str, ...]  # the digests of the turns by which its other parts can be found in another file


class Joiner(Generic[Origin]):
    """Collects a log's requests, in any order. A message that many of them repeat is held once."""

    def __init__(self) -> None:
        self.requests = 0
        self.untrusted_turns = 0
        self._roots: dict[tuple[ToolSpec, ...], dict[Hashable, _Node[Origin]]] = {}
        # By the id of its last node, each request that no other continues: its path, its tools and its origin.
        self._leaves: dict[int, tuple[list[_Node[Origin]], tuple[ToolSpec, ...], Origin]] = {}
        self._answered: Counter[str] = Counter()  # how many requests have each turn as their response
        self._followed: Counter[str] = Counter()  # how many requests without a response have it as their last turn

    def add(self, conversation: Conversation, origin: Origin) -> None:
        self.requests += 1
        children = self._roots.setdefault(conversation.tools, {})
        path: list[_Node[Origin]] = []
        previous: Hashable = None
        for message in conversation.messages:
            key = _key_of(message)
            if (node := children.get(key)) is None:
                turn = _digest((previous, key)) if isinstance(message, Assistant) else None
                node = children[key] = _Node(message, turn)
            if isinstance(message, Assistant):
                node.masked = node.masked or not message.trained
                if message.reasoning:  # Clients often leave it out of the history.
                    node.message = message
            if path:
                self._leaves.pop(id(path[-1]), None)
            path.append(node)
            children, previous = node.children, key
        response = conversation.messages[-1]
        if path[-1].turn and isinstance(response, Assistant):
            path[-1].answers += response.trained
            self._answered[path[-1].turn] += 1
        else:
            self._followed.update([node.turn for node in path if node.turn][-1:])
        if not children:
            self._leaves.setdefault(id(path[-1]), (path, conversation.tools, origin))

    def conversations(self, *, trust_history: bool) -> Iterator[Joined[Origin]]:
        """Yields each conversation, in the order of their last requests. Every response is trained in only one.

        A turn that is only in histories is trained once too, unless `trust_history` is false.
        """
        leaves = list(self._leaves.values())
        holders = Counter(turn for path, _, _ in leaves for turn in {node.turn for node in path})
        own_turns = [self._own_turns(path, holders) for path, _, _ in leaves]
        keys_by_leaf = [[*turns, *_branch_keys(path)] for turns, (path, _, _) in zip(own_turns, leaves, strict=True)]
        groups = group_names(keys_by_leaf)
        sizes = Counter(groups)
        seen = set(self._answered)
        for (path, tools, origin), turns, group in zip(leaves, own_turns, groups, strict=True):
            messages = tuple(self._weighted(node, seen, trust_history) for node in path)
            yield Joined(Conversation(messages, tools), origin, group if sizes[group] > 1 else None, turns)

    def _own_turns(self, path: list[_Node[Origin]], holders: Counter[str | None]) -> tuple[str, ...]:
        """Returns the turns that happened only once, unlike a stock greeting or an example in the prompt."""
        turns = (node.turn for node in path if node.turn)
        return tuple(turn for turn in turns if (self._answered[turn] or self._followed[turn] or holders[turn]) == 1)

    def _weighted(self, node: _Node[Origin], seen: set[str], trust_history: bool) -> Message:
        if not node.turn or not isinstance(node.message, Assistant):
            return node.message
        trained = node.answers > 0
        if trained:
            node.answers -= 1
        elif node.turn not in seen and not node.masked:
            trained = trust_history
            self.untrusted_turns += not trust_history
        seen.add(node.turn)
        return node.message if node.message.trained == trained else replace(node.message, trained=trained)


def _branch_keys(path: list[_Node[Origin]]) -> list[str]:
    """Returns a key of the conversation's own, and one that it shares with a first reply that was generated again."""
    keys = [_digest([_key_of(node.message) for node in path])]
    first = next((index for index, node in enumerate(path) if node.turn), 0)
    if first and len(siblings := path[first - 1].children) > 1:
        # Many conversations may begin alike, so the abandoned replies join only one of them.
        continued = next((node for node in siblings.values() if node.children), None)
        if continued and (continued is path[first] or not path[first].children):
            keys.append(f"{continued.turn} again")
    return keys


def _key_of(message: Message) -> Hashable:
    """Returns what stays the same when a client sends a message back as history."""
    calls = message.calls if isinstance(message, Assistant) else ()
    spelled = [(call.name, json.dumps(call.arguments, sort_keys=True)) for call in calls]
    return (type(message).__name__, message.content.strip(), *spelled)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
