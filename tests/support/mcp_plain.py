"""An MCP server of the older protocol, on stdio, with no library. It starts at once, and can misbehave.

Its argument is a JSON object of quirks.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
NAMES = ("echo", "picture", "weather", "fail", "refuse", "slow", "die", "grow", "variable")


def entry(**quirks):
    """What mcp.json says to start one."""
    return {"command": sys.executable, "args": ["-I", "-S", __file__, json.dumps(quirks)]}


def listed(name, description="", **properties):
    return {"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def call(request, tools):
    name, arguments = request["params"]["name"], request["params"].get("arguments", {})
    if name == "die":
        sys.exit("Error: out of reeds")
    if name == "slow":
        token = request["params"]["_meta"]["progressToken"]
        progress = {"progressToken": token, "progress": 1, "total": 4, "message": "tuning"}
        return send(method="notifications/progress", params=progress)
    if name == "ask":  # It passes on the request that it is given, and returns the client's reply.
        send(id="asked", **arguments)
        reply = next(each for each in map(json.loads, sys.stdin) if each.get("id") == "asked")
        print("was answered", reply.get("result"), file=sys.stderr, flush=True)
        return text(json.dumps(reply.get("result") or reply["error"]))
    if name == "refuse":
        return send(id=request["id"], error={"code": -32602, "message": "no such tune"})
    if name == "grow":
        tools.append(listed("grown"))
        send(method="notifications/tools/list_changed")
    return {
        "picture": {"content": [{"type": "image", "data": PNG, "mimeType": "image/jpeg"}]},
        "weather": {"content": [], "structuredContent": {"celsius": 21}},
        "fail": text("the stand is full", isError=True),
        "variable": text(os.environ.get(arguments.get("name", ""), "unset")),
        "huge": name == "huge" and text("x" * 33_000_000),
    }.get(name) or text(arguments.get("say") or f"{name} got {json.dumps(arguments)}")


def page(request, tools, quirks):
    start, size = int(request.get("params", {}).get("cursor") or 0), quirks.get("page", 10_000)
    cursor = "0" if quirks.get("stuck") else str(start + size) if start + size < len(tools) else None
    return {"tools": tools[start : start + size], **({"nextCursor": cursor} if cursor else {})}


def serve(quirks):
    tools = quirks.get("tools") or [listed(name) for name in NAMES]
    if "pid" in quirks:
        with open(quirks["pid"], "a") as file:
            print(os.getpid(), file=file)
    if quirks.get("noisy"):
        print("a banner that is not JSON", flush=True)
        print(("\x1b[2J[/noise] " + "x" * 90 + "\n") * 10_000 + "the last line", file=sys.stderr, flush=True)
    if quirks.get("deaf"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)
    while not Path(quirks.get("after", ".")).exists():
        time.sleep(0.01)
    abilities = {"tools": {}} | ({} if "tools" in quirks else {"prompts": {}, "resources": {}})
    for line in sys.stdin:
        request = json.loads(line)
        method, given = request.get("method"), request.get("params", {})
        if method == "notifications/cancelled":
            print("was cancelled", file=sys.stderr, flush=True)
        if "id" not in request:
            continue
        if method == "initialize":
            info = {"name": "plain", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": abilities, "serverInfo": info}
            result |= {"instructions": quirks["instructions"]} if "instructions" in quirks else {}
        elif method == "tools/list":
            result = page(request, tools, quirks)
        elif method == "tools/call":
            result = call(request, tools)
        elif method == "prompts/list":
            arguments = [{"name": "file", "required": True}, {"name": "focus"}]
            result = {"prompts": [{"name": "review", "description": "Review a file", "arguments": arguments}]}
        elif method == "prompts/get":
            content = {"type": "text", "text": f"Review with {json.dumps(given['arguments'])}"}
            result = {"messages": [{"role": "user", "content": content}]}
        elif method == "resources/list":
            result = {"resources": [{"uri": "tunes://march", "name": "March"}]}
        elif method == "resources/read":
            result = {"contents": [{"uri": given["uri"], "text": "left, right"}]}
        elif quirks.get("brittle"):
            sys.exit(f"Error: unknown method {method}")
        else:
            result = send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        if result:
            send(id=request["id"], result=result)


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
