"""Writes a conversation in each layout that is read, as that layout's own documentation describes it."""

import json
from itertools import count

from fctrain.chat.conversation import Assistant, System, ToolResult, User

dumps = json.dumps


class Writer:
    """Walks a conversation. Each call gets an id, and the results of a turn are written in reverse if `shuffled`."""

    def __init__(self, conversation, shuffled=False):
        self.tools = [tool.definition for tool in conversation.tools]
        self.functions = [tool["function"] for tool in self.tools]
        self.system = "".join(message.content for message in conversation.preamble)
        self.steps, ids = [], count(1)  # a user's text, or a turn with its calls and their results
        messages = conversation.messages
        for index, message in enumerate(messages):
            if isinstance(message, User):
                self.steps.append(message.content)
            elif isinstance(message, Assistant):
                calls = [(f"c{next(ids)}", call.name, call.arguments) for call in message.calls]
                after = [m.content for m in messages[index + 1 : index + 1 + len(calls)] if isinstance(m, ToolResult)]
                results = [(id, name, text) for (id, name, _), text in zip(calls, after, strict=False)]
                self.steps.append((message, calls, results[::-1] if shuffled else results))

    def write(self, user, turn, results):
        """Returns the messages that these three functions give. The last two return lists."""
        messages = []
        for step in self.steps:
            if isinstance(step, str):
                messages.append(user(step))
            else:
                messages += turn(step[0].reasoning, step[0].content, step[1]) + (results(step[2]) if step[2] else [])
        return messages

    def with_system(self, messages, write=lambda text: {"role": "system", "content": text}):
        return [write(self.system), *messages] if self.system else messages


def given(value, part):
    return [part] if value else []


def plain_user(text):
    return {"role": "user", "content": text}


def openai_turn(thought, text, calls):
    listed = [{"id": i, "type": "function", "function": {"name": n, "arguments": dumps(a)}} for i, n, a in calls]
    return [{"role": "assistant", "content": text or None, "reasoning_content": thought, "tool_calls": listed or None}]


def openai(w, turn=openai_turn):
    messages = w.write(
        plain_user, turn, lambda rs: [{"role": "tool", "tool_call_id": i, "content": t} for i, _, t in rs]
    )
    return {"messages": w.with_system(messages), "tools": w.tools}


def split_turns(w):
    def turn(thought, text, calls):
        pieces = [*given(text, ("", text, [])), *(("", "", [call]) for call in calls)]
        return [m for piece in [(thought, *pieces[0][1:]), *pieces[1:]] for m in openai_turn(*piece)]

    return openai(w, turn)


def responses(w):
    def turn(thought, text, calls):
        return [
            *given(thought, {"type": "reasoning", "summary": [{"type": "summary_text", "text": thought}]}),
            *given(text, {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
            *({"type": "function_call", "call_id": i, "name": n, "arguments": dumps(a)} for i, n, a in calls),
        ]

    items = w.write(
        plain_user, turn, lambda rs: [{"type": "function_call_output", "call_id": i, "output": t} for i, _, t in rs]
    )
    tools = [{"type": "function", **function} for function in w.functions]
    return {"instructions": w.system, "input": items[:1], "output": items[1:], "tools": tools}


def anthropic(w):
    def turn(thought, text, calls):
        parts = given(thought, {"type": "thinking", "thinking": thought, "signature": "s"})
        parts += given(text, {"type": "text", "text": text, "citations": None})
        parts += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        return [{"role": "assistant", "content": parts}]

    def results(rs):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": [{"type": "text", "text": t}]} for i, _, t in rs]
        return [plain_user([block | {"is_error": False} for block in blocks])]

    system = given(w.system, {"type": "text", "text": w.system, "cache_control": {"type": "ephemeral"}})
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in w.functions]
    return {"system": system, "messages": w.write(plain_user, turn, results), "tools": tools, "max_tokens": 64}


def gemini(w):
    def turn(thought, text, calls):
        parts = given(thought, {"text": thought, "thought": True}) + given(text, {"text": text})
        parts += [{"functionCall": {"id": i, "name": n, "args": a}, "thoughtSignature": "s"} for i, n, a in calls]
        return [{"role": "model", "parts": parts}]

    def results(rs):
        parts = [{"functionResponse": {"id": i, "name": n, "response": json.loads(t)}} for i, n, t in rs]
        return [{"role": "user", "parts": parts}]

    text = dumps(w.functions)
    for name in ("object", "string", "number", "boolean"):
        text = text.replace(f'"type": "{name}"', f'"type": "{name.upper()}"')
    return {
        "systemInstruction": {"parts": [{"text": w.system}]} if w.system else None,
        "contents": w.write(lambda text: {"role": "user", "parts": [{"text": text}]}, turn, results),
        "tools": [{"functionDeclarations": json.loads(text)}],
    }


def bedrock(w):
    def turn(thought, text, calls):
        parts = given(thought, {"reasoningContent": {"reasoningText": {"text": thought, "signature": "s"}}})
        parts += given(text, {"text": text})
        parts += [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a in calls]
        return [{"role": "assistant", "content": parts}]

    def results(rs):
        return [plain_user([{"toolResult": {"toolUseId": i, "content": [{"json": json.loads(t)}]}} for i, _, t in rs])]

    specs = [
        {"name": f["name"], "description": f["description"], "inputSchema": {"json": f["parameters"]}}
        for f in w.functions
    ]
    return {
        "system": given(w.system, {"text": w.system}),
        "messages": w.write(lambda text: plain_user([{"text": text}]), turn, results),
        "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs], "toolChoice": {"auto": {}}},
    }


def langchain(w, wrap=lambda kind, fields: {"type": kind, "data": fields | {"type": kind}}):
    def turn(thought, text, calls):
        raw = {key: value for key, value in openai_turn(thought, text, calls)[0].items() if "_" in key}
        listed = [{"name": n, "args": a, "id": i, "type": "tool_call"} for i, n, a in calls]
        return [wrap("ai", {"content": text, "additional_kwargs": raw, "tool_calls": listed, "invalid_tool_calls": []})]

    def results(rs):
        return [wrap("tool", {"content": t, "tool_call_id": i, "status": "success"}) for i, _, t in rs]

    messages = w.write(lambda text: wrap("human", {"content": text}), turn, results)
    return {"messages": w.with_system(messages, lambda text: wrap("system", {"content": text})), "tools": w.tools}


def langchain_constructors(w):
    def wrap(kind, fields):
        name = "AI" if kind == "ai" else kind.title()
        return {"lc": 1, "type": "constructor", "id": ["langchain", "messages", f"{name}Message"], "kwargs": fields}

    return langchain(w, wrap)


def ai_sdk_model_messages(w):
    def turn(thought, text, calls):
        parts = given(thought, {"type": "reasoning", "text": thought}) + given(text, {"type": "text", "text": text})
        parts += [{"type": "tool-call", "toolCallId": i, "toolName": n, "input": a} for i, n, a in calls]
        return [{"role": "assistant", "content": parts}]

    def results(rs):
        outputs = [(i, n, {"type": "json", "value": json.loads(t)}) for i, n, t in rs]
        parts = [{"type": "tool-result", "toolCallId": i, "toolName": n, "output": o} for i, n, o in outputs]
        return [{"role": "tool", "content": parts}]

    return {"messages": w.with_system(w.write(plain_user, turn, results)), "tools": w.tools}


def ai_sdk_ui_messages(w):
    messages = []
    for step in w.steps:
        if isinstance(step, str):
            messages += [
                {"role": "user", "parts": [{"type": "text", "text": step}]},
                {"role": "assistant", "parts": []},
            ]
            continue
        turn, calls, results = step
        outputs = {i: {"state": "output-available", "output": json.loads(t)} for i, _, t in results}
        messages[-1]["parts"] += [
            {"type": "step-start"},
            *given(turn.reasoning, {"type": "reasoning", "text": turn.reasoning, "state": "done"}),
            *given(turn.content, {"type": "text", "text": turn.content}),
            *({"type": f"tool-{n}", "toolCallId": i, "input": a} | outputs[i] for i, n, a in calls),
        ]
    return {"messages": w.with_system(messages), "tools": w.tools}


def in_order(results):
    return sorted(results, key=lambda result: int(result[0][1:]))


def llama_factory(w):
    def message(role, text):
        return {"role": role, "content": [{"type": "text", "value": text}], "loss_weight": 0.0}

    def turn(thought, text, calls):
        parts = given(thought, {"type": "reasoning", "value": thought}) + given(text, {"type": "text", "value": text})
        parts += [{"type": "tool_call", "value": dumps({"name": n, "arguments": a})} for _, n, a in calls]
        return [{"role": "assistant", "content": parts, "loss_weight": 1.0}]

    def results(rs):
        listed = [{"tool_call_id": i, "name": n, "content": t} for i, n, t in in_order(rs)]
        return [message("tool", dumps(listed) if len(rs) > 1 else rs[0][2])]

    messages = w.write(lambda text: message("user", text), turn, results)
    return {"messages": w.with_system(messages, lambda text: message("system", text)), "tools": dumps(w.tools)}


def thinking(thought):
    return f"<think>\n{thought}\n</think>\n\n" if thought else ""


def sharegpt(w):
    def turn(thought, text, calls):
        listed = dumps([{"name": n, "arguments": a} for _, n, a in calls])
        said = given(text, {"from": "gpt", "value": thinking(thought) + text})
        return said + given(calls, {"from": "function_call", "value": thinking("" if text else thought) + listed})

    def results(rs):
        return [{"from": "observation", "value": dumps([t for _, _, t in in_order(rs)]) if len(rs) > 1 else rs[0][2]}]

    messages = w.write(lambda text: {"from": "human", "value": text}, turn, results)
    return {"conversations": messages, "system": w.system, "tools": dumps(w.functions)}


def ms_swift(w):
    def turn(thought, text, calls):
        said = given(thought or text, {"role": "assistant", "content": thinking(thought) + text})
        return said + [{"role": "tool_call", "content": repr({"name": n, "arguments": dumps(a)})} for _, n, a in calls]

    messages = w.write(
        plain_user, turn, lambda rs: [{"role": "tool_response", "content": t} for _, _, t in in_order(rs)]
    )
    return {"messages": dumps(w.with_system(messages)), "tools": dumps(w.tools)}


def hermes(w):
    def turn(thought, text, calls):
        blocks = [f"<tool_call>\n{dumps({'id': i, 'name': n, 'arguments': a})}\n</tool_call>" for i, n, a in calls]
        return [{"from": "gpt", "value": thinking(thought) + "\n".join([*given(text, text), *blocks])}]

    def results(rs):
        values = [dumps({"tool_call_id": i, "name": n, "content": json.loads(t)}) for i, n, t in rs]
        return [{"from": "tool", "value": "\n".join(f"<tool_response>\n{value}\n</tool_response>" for value in values)}]

    system = {"from": "system", "value": f"{w.system}\nYour tools:\n<tools>\n{dumps(w.tools)}\n</tools>"}
    return {"conversations": [system, *w.write(lambda text: {"from": "human", "value": text}, turn, results)]}


def gen_ai_messages(w):
    def turn(thought, text, calls):
        parts = given(thought, {"type": "reasoning", "content": thought}) + given(
            text, {"type": "text", "content": text}
        )
        parts += [{"type": "tool_call", "id": i, "name": n, "arguments": a} for i, n, a in calls]
        return [{"role": "assistant", "parts": parts}]

    def results(rs):
        return [{"role": "tool", "parts": [{"type": "tool_call_response", "id": i, "response": t}]} for i, _, t in rs]

    return w.write(lambda text: {"role": "user", "parts": [{"type": "text", "content": text}]}, turn, results)


def without_last(body, key="messages"):
    """Splits a row into a request, and the message that answers it."""
    return body | {key: body[key][:-1]}, body[key][-1]


def chat_completion(message):
    return {"id": "r1", "object": "chat.completion", "choices": [{"index": 0, "message": message}], "usage": {}}


def gateway(w):
    request, reply = without_last(openai(w))
    return {"request": {"url": "/v1/chat", "body": dumps(request)}, "response": {"body": chat_completion(reply)}}


def litellm(w):
    request, reply = without_last(openai(w))
    logged = {"messages": request["messages"], "model_parameters": {"tools": w.tools, "stream": False}}
    return logged | {"call_type": "acompletion", "status": "success", "response": chat_completion(reply)}


def anthropic_log(w):
    request, reply = without_last(anthropic(w))
    return {"request": request, "response": reply | {"type": "message", "stop_reason": "end_turn"}}


def gemini_log(w):
    request, reply = without_last(gemini(w), "contents")
    return {"request": request, "response": {"candidates": [{"content": reply, "finishReason": "STOP"}]}}


def bedrock_log(w):
    request, reply = without_last(bedrock(w))
    return {
        "schemaType": "ModelInvocationLog",
        "input": {"inputContentType": "application/json", "inputBodyJson": request},
        "output": {"outputContentType": "application/json", "outputBodyJson": {"output": {"message": reply}}},
    }


def langfuse_observation(w):
    request, reply = without_last(openai(w))
    return {"type": "GENERATION", "trace_id": "t1", "input": dumps(request), "output": dumps(reply), "level": "DEFAULT"}


def langfuse_trace(w):
    request, reply = without_last(openai(w))
    listed = request["messages"] + [{"role": "tool", "content": tool} for tool in w.tools]
    generation = {"type": "GENERATION", "traceId": "t1", "input": listed, "output": reply}
    return {"trace": {"id": "t1"}, "observations": [generation]}


def langsmith(w):
    request, reply = without_last(langchain_constructors(w))
    return {
        "run_type": "llm",
        "inputs": {"messages": [request["messages"]]},
        "outputs": {"generations": [[{"text": "", "message": reply}]]},
        "extra": {"invocation_params": {"tools": w.tools}},
    }


def gen_ai_attributes(w):
    messages = gen_ai_messages(w)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.system_instructions": dumps(given(w.system, {"type": "text", "content": w.system})),
        "gen_ai.input.messages": dumps(messages[:-1]),
        "gen_ai.output.messages": dumps(messages[-1:]),
        "gen_ai.tool.definitions": dumps([{"type": "function", **function} for function in w.functions]),
    }


def span(attributes):
    return {"name": "chat", "context": {"span_id": "0x1"}, "status": {"status_code": "OK"}, "attributes": attributes}


def otlp_batch(*attributes):
    listed = [[{"key": key, "value": {"stringValue": value}} for key, value in one.items()] for one in attributes]
    spans = [{"spanId": str(number), "attributes": one} for number, one in enumerate(listed)]
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {"name": "app"}, "spans": spans}]}]}


def flattened(value, name):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    if items is None:
        return {name: value} if value else {}
    return {key: leaf for step, inner in items for key, leaf in flattened(inner, f"{name}.{step}").items()}


def openllmetry(w):
    request, reply = without_last(openai(w))
    functions = [function | {"parameters": dumps(function["parameters"])} for function in w.functions]
    attributes = flattened(request["messages"], "gen_ai.prompt") | flattened([reply], "gen_ai.completion")
    attributes |= flattened(functions, "llm.request.functions")
    return span({name.replace(".function.", "."): value for name, value in attributes.items()})


def openinference(w):
    def wrapped(message):
        return {"message": message | {"tool_calls": [{"tool_call": call} for call in message.get("tool_calls") or []]}}

    request, reply = without_last(openai(w))
    attributes = flattened(list(map(wrapped, request["messages"])), "llm.input_messages")
    attributes |= flattened([wrapped(reply)], "llm.output_messages")
    return span(attributes | flattened([{"tool": {"json_schema": dumps(tool)}} for tool in w.tools], "llm.tools"))


LOGS = {
    "gateway": gateway,
    "litellm": litellm,
    "anthropic log": anthropic_log,
    "gemini log": gemini_log,
    "bedrock log": bedrock_log,
    "langfuse observation": langfuse_observation,
    "langfuse trace": langfuse_trace,
    "langsmith": langsmith,
    "console span": lambda w: span(gen_ai_attributes(w)),
    "otlp": lambda w: otlp_batch(gen_ai_attributes(w)),
    "openllmetry": openllmetry,
    "openinference": openinference,
}
ROWS = [openai, split_turns, responses, anthropic, gemini, bedrock, langchain, langchain_constructors]
ROWS += [ai_sdk_model_messages, ai_sdk_ui_messages, llama_factory, sharegpt, ms_swift, hermes]
LAYOUTS = {write.__name__: write for write in ROWS} | LOGS


def written(layout, conversation, shuffled=False):
    assert not any(isinstance(message, System) for message in conversation.messages[1:])
    return json.loads(dumps(LAYOUTS[layout](Writer(conversation, shuffled))))
