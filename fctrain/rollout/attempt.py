"""One attempt at a task: a new instance of the environment, a user who speaks turn by turn, and the verdict.

A scripted user says the task's turns, and each turn is judged as it ends. A simulated user is a model that pursues the
task's goal, and only the final state is judged. If the environment has `get_reward`, that decides in either case.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, User
from fctrain.chat.dialect import Malformed, inert
from fctrain.chat.model import ChatModel, Reply, Request
from fctrain.errors import PromptTooLong, RequestError
from fctrain.rollout.environment import Environment, Instance
from fctrain.rollout.episode import Episode
from fctrain.rollout.execution import TURN_TOKENS
from fctrain.rollout.guards import Guards, StopReason, scoring_guards
from fctrain.rollout.judging import CallRecord, PlayedTurn, judge_state
from fctrain.rollout.loop import run_rollouts
from fctrain.rollout.mistakes import Mistake, first_mistake
from fctrain.rollout.outcome import AttemptOutcome
from fctrain.rollout.reference import CheckedTask
from fctrain.rollout.state import state_differences
from fctrain.rollout.tasks import TaskTurn
from fctrain.rollout.users import max_user_messages, read_user_reply, user_prompt
from fctrain.tools.failures import TIMED_OUT, error_result
from fctrain.verify.verdict import Failure, Verdict

MAX_STATE_DIFFERENCES = 50  # how many an outcome keeps

_BUSY = error_result("http_error", "HTTP 503 Service Unavailable", retryable=True)
_DEFAULT_GUARDS = Guards()


@dataclass(frozen=True)
class AttemptSettings:
    """The environment in which tasks are attempted, who plays the user, and the limits of each user turn."""

    environment: Environment
    max_turns: int = _DEFAULT_GUARDS.max_turns
    tool_timeout: float | None = _DEFAULT_GUARDS.tool_timeout
    max_result_chars: int | None = _DEFAULT_GUARDS.max_result_chars
    user: ChatModel | None = None  # None for the task's scripted turns
    user_version: str = ""  # identifies the user's model, so that saved attempts expire when it changes
    failure_rate: float = 0.0  # the probability that a call fails once before it works, for data that teaches recovery

    @property
    def version(self) -> str:
        """A text that changes whenever these settings could change an attempt."""
        limits = (self.max_turns, self.tool_timeout, self.max_result_chars, self.failure_rate)
        return f"{self.environment.version} {self.user_version} {limits}"


class Attempt:
    """A `Rollout` in which `model` tries a task. When it is over, it has either an `outcome` or an `error`."""

    def __init__(
        self, checked: CheckedTask, model: ChatModel, settings: AttemptSettings, temperature: float = 0, seed: str = ""
    ) -> None:
        self.outcome: AttemptOutcome | None = None
        self.error: RequestError | None = None
        self.replies: list[Reply] = []  # of the model under test
        self._checked, self._task = checked, checked.task
        self._model, self._settings = model, settings
        self._temperature, self._seed = temperature, seed
        self._failure_rng = random.Random(f"{seed} {checked.task.setup_json} {checked.task.turns} failures")
        self._messages: tuple[Message, ...] = ()  # up to the end of the last finished user turn
        self._records: list[CallRecord] = []
        self._records_before_turn = 0
        self._user_messages = 0
        self._is_last_message = False
        self._episode: Episode | None = None  # None while it is the user's turn to speak

    def start(self) -> None:
        """Creates and resets the instance. `run_attempts` calls this, and `close`."""
        self._instance = Instance(self._settings.environment, self._task, self._settings.tool_timeout)
        if not self._settings.user:
            self._speak_next_scripted_turn()

    def close(self) -> None:
        if hasattr(self, "_instance"):
            self._instance.close()

    def next_request(self) -> tuple[ChatModel, Request] | None:
        if self.outcome or self.error:
            return None
        if self._episode:
            return self._episode.next_request()
        assert self._settings.user, "a scripted user speaks as soon as it is the user's turn"
        return self._settings.user, self._request(user_prompt(self._task, self._messages), "user")

    def step(self, reply: Reply) -> None:
        if not self._episode:
            said, is_last = read_user_reply(reply, is_first=not self._user_messages)
            if said:
                self._speak(said, is_last or self._user_messages + 1 == max_user_messages(self._task))
            else:
                self._finish_task()
            return
        self.replies.append(reply)
        self._episode.step(reply)
        if self._episode.stop_reason:
            self._finish_turn(self._episode)

    def fail(self, error: RequestError) -> None:
        """Ends the attempt with an error. If the model's own calls have filled its window, it has failed the task."""
        if isinstance(error, PromptTooLong) and self._episode and self._episode.replies:
            self._messages = self._episode.conversation.messages
            verdict = Verdict(Failure.NO_ANSWER, "its calls and their results filled the context window")
            self._end(verdict, len(self._episode.first_request.prompt.messages))
        else:
            self.error = error

    @property
    def _turn_index(self) -> int:
        """The index of the task's turn that is being played. A simulated user follows no script, so it is the last."""
        return len(self._task.turns) - 1 if self._settings.user else self._user_messages - 1

    def _request(self, prompt: Conversation, role: str) -> Request:
        seed = f"{self._seed} {role} {self._user_messages}" if self._temperature else ""
        return Request(prompt, self._temperature, seed)

    def _speak_next_scripted_turn(self) -> None:
        self._speak(self._task.turns[self._user_messages].user, self._user_messages + 1 == len(self._task.turns))

    def _speak(self, text: str, is_last: bool) -> None:
        """Adds a message of the user, and starts the episode in which the model deals with it."""
        messages = (*self._messages, User(text)) if self._user_messages else self._instance.opening(text).messages
        self._user_messages += 1
        self._is_last_message = is_last
        self._records_before_turn = len(self._records)
        prompt = Conversation(messages, self._instance.tools[self._turn_index])
        reference_repeats = any(len(set(turn.calls)) < len(turn.calls) for turn in self._task.turns)
        may_repeat = reference_repeats or self._settings.environment.judges_only_calls
        guards = scoring_guards(
            self._settings.max_turns,
            self._settings.max_result_chars,
            max_repeats=None if may_repeat else _DEFAULT_GUARDS.max_repeats,
            tool_timeout=None,  # the instance applies it, on its own thread
        )
        self._episode = Episode(self._model, self._request(prompt, "assistant"), self._run_call, guards)

    def _run_call(self, call: ToolCall) -> str:
        is_retry = bool(self._records) and self._records[-1].injected
        if not is_retry and self._failure_rng.random() < self._settings.failure_rate:
            # After a timeout, a write may have happened, so it would be wrong to teach that it can simply be repeated.
            reads = {due.call for turn in self._checked.reference for due in turn if not due.changed_state}
            may_time_out = call in reads and self._instance.state is not None
            result = self._failure_rng.choice([TIMED_OUT, _BUSY]) if may_time_out else _BUSY
            self._records.append(CallRecord(call, result, self._instance.state, changed_state=False, injected=True))
        else:
            self._records.append(self._instance.run(call))
        return self._records[-1].result

    def _finish_turn(self, episode: Episode) -> None:
        """Judges the user turn that has just ended, and then ends the attempt or lets the user speak again."""
        self._messages, self._episode = episode.conversation.messages, None
        verdict = _verdict_on_stop(episode)
        if verdict.failure in (Failure.MALFORMED, Failure.EMPTY):
            text = episode.replies[-1].text
            if self._settings.environment.judges_only_calls:  # the model may be shown this text in its next turn
                text, verdict = inert(TURN_TOKENS, text), Verdict()
            self._messages += (Assistant(text),)
        start = len(episode.first_request.prompt.messages)
        if verdict.passed and not self._settings.user and self._checked.passing_reward is None:
            verdict = self._settings.environment.judge_turn(self._played_turn(start))

        if not verdict.passed:
            self._end(verdict, start)
        elif self._is_last_message:
            self._finish_task()
        elif not self._settings.user:
            self._speak_next_scripted_turn()

    def _finish_task(self) -> None:
        """Ends an attempt whose user has nothing more to say, with the verdict on the task as a whole."""
        checked, verdict = self._checked, Verdict()
        reward = self._instance.reward()
        if reward is not None and checked.passing_reward is not None:
            if reward < checked.passing_reward:
                verdict = Verdict(Failure.LOW_REWARD, f"the reward is {reward:g}, not {checked.passing_reward:g}")
        elif self._settings.user:
            verdict = judge_state(checked.state_after(len(self._task.turns)), self._instance.state)
            if verdict.passed and not checked.changes_state:  # an idle model would leave the same state
                said = "\n".join(message.content for message in self._messages if isinstance(message, Assistant))
                with_says = [turn.assertions for turn in self._task.turns if turn.calls and turn.assertions.says]
                verdict = replace(with_says[-1], never_says=()).judge(said) if with_says else verdict
        self._end(verdict, None, reward)

    def _end(self, verdict: Verdict, turn_start: int | None, reward: float | None = None) -> None:
        """Records the outcome. `turn_start` is where the failed turn's messages begin, if one turn is at fault."""
        self.outcome = AttemptOutcome(self._messages, verdict, self._turn_index, reward=reward)
        if not verdict.passed and self._checked.has_reference:
            if turn_start is None or self._settings.user or self._checked.passing_reward is not None:
                turn, turn_start = self._whole_task(), 0
            else:
                turn = self._played_turn(turn_start)
            found = first_mistake(turn, verdict.failure)
            # Without turns to align, the reference's next call may lack something from the user, such as a yes.
            correction = found.correction if turn_start or self._is_one_scripted_turn else None
            differences = tuple(state_differences(turn.expected_state, turn.state))[:MAX_STATE_DIFFERENCES]
            mistake = Mistake(turn_start + found.index, correction)
            self.outcome = replace(self.outcome, mistake=mistake, state_differences=differences)
        self.close()

    @property
    def _is_one_scripted_turn(self) -> bool:
        return len(self._task.turns) == 1 and not self._settings.user

    def _played_turn(self, start: int) -> PlayedTurn:
        """Returns the current user turn for judging. Its messages begin at the index `start`."""
        index = self._turn_index
        return PlayedTurn(
            expected=self._task.turns[index],
            reference=self._checked.reference[index],
            expected_state=self._checked.state_after(index + 1),
            tools=self._instance.tools[index],
            messages=self._messages[start:],
            calls=self._records[self._records_before_turn :],
            earlier_calls=self._records[: self._records_before_turn],
            state=self._instance.state,
        )

    def _whole_task(self) -> PlayedTurn:
        """Returns the attempt so far as if it were one user turn, for when its turns were not judged one by one."""
        turns = self._turn_index + 1
        return replace(
            self._played_turn(0),
            expected=TaskTurn("", reply=self._task.turns[turns - 1].reply),
            reference=[record for turn in self._checked.reference[:turns] for record in turn],
            calls=self._records,
            earlier_calls=(),
        )


def run_attempts(attempts: Sequence[Attempt]) -> None:
    """Runs the attempts together, and releases their instances however they end."""
    try:
        for attempt in attempts:
            try:
                attempt.start()
            except RequestError as error:
                attempt.fail(error)
        run_rollouts(attempts)
    finally:
        for attempt in attempts:
            attempt.close()


def _verdict_on_stop(episode: Episode) -> Verdict:
    """Fails an episode that did not end with an answer in words, and says why it ended."""
    if isinstance(last := episode.replies[-1].turn, Malformed):
        return Verdict(Failure.MALFORMED, last.reason)
    match episode.stop_reason:
        case StopReason.EMPTY:
            return Verdict(Failure.EMPTY, "the assistant turn has neither text nor a call")
        case StopReason.MAX_TURNS:
            return Verdict(Failure.NO_ANSWER, f"it gave no answer in {len(episode.replies)} turns (see --max-turns)")
        case StopReason.REPEATED_TOOL:
            return Verdict(Failure.NO_ANSWER, f"it kept making the same call to {episode.offending_tool}")
    return Verdict()
