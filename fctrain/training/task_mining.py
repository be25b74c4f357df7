"""Mines preference pairs from the policy's failed attempts at tasks.

The first wrong action is rejected, and the reference's next action from the same history is chosen. Where the reference
has none, two of the policy's own actions from one history are paired by the rewards of their attempts.
"""

from collections.abc import Sequence
from dataclasses import replace

from fctrain.chat.conversation import Assistant, Conversation, Preference, untrained, without_reasoning
from fctrain.config.settings import MiningConfig
from fctrain.console import log
from fctrain.evaluation.answers import Answer
from fctrain.evaluation.cases import Case
from fctrain.models.local.base import BaseLM
from fctrain.rollout.outcome import AttemptOutcome
from fctrain.rollout.reference import CheckedTask
from fctrain.training.mining import MinedPairs, is_trainable, with_reasoning_apart
from fctrain.training.pairs import DpoPair
from fctrain.verify.verdict import differs_only_in_wording


def mine_attempts(cases: Sequence[Case], answers: Sequence[Answer], base: BaseLM, settings: MiningConfig) -> MinedPairs:
    """Returns the pairs of a round. `answers` are the policy's attempts at `sampling_queries`, in that order."""
    mined = MinedPairs()
    for index, case in enumerate(cases):
        attempts = answers[index * settings.samples : (index + 1) * settings.samples]
        outcomes = [answer.outcome for answer in attempts if answer.outcome]
        paired: list[Preference] = []
        for answer in attempts:
            assert case.task
            if not (attempt := answer.outcome):
                log.warning("An attempt at %s broke off, and gives no pair: %s", case.id, answer.error)
                mined.samples["error"] += 1
                continue
            preference = _preference(case.task, attempt, outcomes)
            preference = with_reasoning_apart(preference, base) if preference else None
            if attempt.verdict.passed:
                result = "passed"
            elif preference is None:
                result = "no_better_action"
            elif answer.replies[-1].cut_off and len(preference.prompt.messages) == len(attempt.messages) - 1:
                result = "cut_off"
            elif differs_only_in_wording(preference):
                result = "reworded"
            elif preference in paired or len(paired) >= settings.pairs_per_prompt:
                result = "surplus"
            elif not is_trainable(preference, base):
                result = "unusable"
            else:
                result = "paired"
                paired.append(preference)
                mined.pairs.append(DpoPair(case.id, "sampled", preference, attempt.verdict))
            mined.samples[result] += 1
    return mined


def _preference(checked: CheckedTask, attempt: AttemptOutcome, others: Sequence[AttemptOutcome]) -> Preference | None:
    """Returns the pair that corrects an attempt by the reference, or else by the best of the other attempts."""
    tools = checked.tools[attempt.last_turn]
    if by_reference := attempt.preference(tools):
        return by_reference
    if checked.passing_reward is None:
        return None
    best = max(others, key=_reward)
    if _reward(best) <= _reward(attempt):
        return None
    for index, (better, worse) in enumerate(zip(best.messages, attempt.messages, strict=False)):
        if better == worse:
            continue
        if without_reasoning([better]) == without_reasoning([worse]):
            continue  # the same action, after other reasoning
        if not isinstance(better, Assistant) or not isinstance(worse, Assistant) or not better.trained:
            return None  # chance in the environment parted them, or the better attempt made an invalid call here
        if not better.calls and not worse.calls:
            return None  # two wordings of a reply say little about what earned the reward
        prompt = Conversation(untrained(attempt.messages[:index]), tools)
        # The chosen side is the model's own text, which `rated` keeps out of the SFT term.
        return Preference(prompt, (better,), (replace(worse, trained=True),), rated=True)
    return None


def _reward(attempt: AttemptOutcome) -> float:
    """An attempt that broke off before its last turn has no reward, and ranks below all that have one."""
    return float("-inf") if attempt.reward is None else attempt.reward
