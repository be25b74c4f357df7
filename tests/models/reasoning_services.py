"""Stand-ins for hosted reasoning models. Each refuses what the real service is reported to refuse, in its words.

Each is an `answer` for `tests.servers.serving`, made from `play(body)`, which gives the model's text or its call.
"""

import itertools
import json

from tests.servers import completion

THOUGHT = "先想一想。"
SIGNATURE = "c2lnbmVk"
SKIP_SIGNATURE = "skip_thought_signature_validator"


def calculates(body):
    """Calls `calculate` once for each request, and then reports the result."""
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else ("calculate", {"expression": "2 + 3"})


def _reply(play, body, fields=None, call_fields=None):
    action = play(body)
    status, reply = (
        completion(action) if isinstance(action, str) else completion(None, (action[0], json.dumps(action[1])))
    )
    message = reply["choices"][0]["message"]
    message |= fields or {}
    for call in message["tool_calls"]:
        call |= call_fields or {}
    return status, reply


def _refusal(message, param=None, code=None):
    return 400, {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}}


def _turns(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def openai(play, name="gpt-5"):
    def unsupported(field, advice=""):
        message = f"Unsupported parameter: '{field}' is not supported with this model.{advice}"
        return _refusal(message, field, "unsupported_parameter")

    def answer(body):
        if "max_tokens" in body:
            return unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
        if body.get("temperature", 1) != 1:
            message = "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) is."
            return _refusal(message, "temperature", "unsupported_value")
        if name == "o3" and "parallel_tool_calls" in body:
            return unsupported("parallel_tool_calls")
        if name == "gpt-5.6" and "tools" in body and body.get("reasoning_effort") != "none":
            message = "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions."
            return _refusal(message, "reasoning_effort")
        return _reply(play, body)

    return answer


def deepseek(play):
    def answer(body):
        if not all(turn.get("reasoning_content") for turn in _turns(body)):
            return _refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
        return _reply(play, body, {"reasoning_content": THOUGHT})

    return answer


def kimi(play):
    numbers = itertools.count()

    def answer(body):
        if body.get("temperature", 1) != 1:
            return _refusal("invalid temperature: only 1 is allowed for this model")
        if not all(turn.get("reasoning_content") for turn in _turns(body) if "tool_calls" in turn):
            return _refusal("thinking is enabled but reasoning_content is missing in assistant tool call message")
        return _reply(play, body, {"reasoning_content": THOUGHT}, {"id": f"calculate:{next(numbers)}"})

    return answer


def gemini(play):
    def refusal(message):
        return 400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]

    def answer(body):
        if "seed" in body:
            return refusal('Invalid JSON payload received. Unknown name "seed": Cannot find field.')
        for first_call, *_ in (turn["tool_calls"] for turn in _turns(body) if "tool_calls" in turn):
            signature = first_call.get("extra_content", {}).get("google", {}).get("thought_signature")
            if signature not in (SIGNATURE, SKIP_SIGNATURE):
                return refusal("Function call is missing a thought_signature in functionCall parts.")
        return _reply(play, body, call_fields={"extra_content": {"google": {"thought_signature": SIGNATURE}}})

    return answer


def takes_no_reasoning_back(play):
    def answer(body):
        if any("reasoning" in turn for turn in _turns(body)):
            return _refusal("'messages.2' : for 'role:assistant' the property 'reasoning' is unsupported")
        return _reply(play, body, {"reasoning": THOUGHT})

    return answer


SERVICES = {
    "gpt-5": openai,
    "o3": lambda play: openai(play, "o3"),
    "gpt-5.6": lambda play: openai(play, "gpt-5.6"),
    "deepseek": deepseek,
    "kimi": kimi,
    "gemini": gemini,
    "other": takes_no_reasoning_back,
}
