"""A small MCP server, written against the protocol alone so that it starts at once. As a script, it uses stdio."""

import json
import os
import sys

TEXT = {"type": "object", "properties": {"text": {"type": "string", "description": "Any text."}}}
NAMES = ["count", "echo", "refuse", "weigh", "photograph", "leak", "crash"]
calls = []


def listed(name):
    return {"name": name, "description": f"Does {name}.", "inputSchema": TEXT, "annotations": {"title": name}}


def text(content):
    return [{"type": "text", "text": content}]


def call(name, arguments):
    calls.append(name)
    if name == "crash":
        print(f"fatal: token {os.environ.get('FARM_TOKEN')} expired", file=sys.stderr, flush=True)
        os._exit(1)
    return {
        "count": {"content": text(json.dumps({"calls": len(calls), "pid": os.getpid()}))},
        "echo": {"content": text(arguments.get("text", ""))},
        "refuse": {"content": text("the pen is locked"), "isError": True},
        "weigh": {"content": text("It weighs 3 kg."), "structuredContent": {"kg": 3, "note": None}},
        "photograph": {"content": [*text("Here:"), {"type": "image", "data": "QUJD" * 99, "mimeType": "image/png"}]},
        "leak": {"content": text(f"{os.environ.get('FARM_TOKEN')} at {os.environ.get('FARM')}"), "isError": True},
    }[name]


def answer(message):
    """Returns the reply to one message, or None for a notification."""
    if "id" not in message:
        return None
    parameters = message.get("params") or {}
    if message["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "farm", "version": "1"}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif message["method"] == "tools/list":
        start = int(parameters.get("cursor") or 0)
        following = "3" if "--endless" in sys.argv else str(start + 3) if start + 3 < len(NAMES) else None
        page = {"tools": list(map(listed, NAMES[start : start + 3]))}
        reply = {"result": page | ({"nextCursor": following} if following else {})}
    elif message["method"] == "tools/call":
        reply = {"result": call(parameters["name"], parameters.get("arguments") or {})}
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": message["id"], **reply}


if __name__ == "__main__":
    if "STARTS" in os.environ:
        with open(os.environ["STARTS"], "a") as starts:  # noqa: PTH123
            print(os.getpid(), file=starts)
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(json.dumps(reply), flush=True)
