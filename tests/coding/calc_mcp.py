"""An MCP server on standard input and output, with one tool: `add`."""

import json
import sys

ADD = {
    "name": "add",
    "description": "Adds two numbers.",
    "inputSchema": {
        "type": "object",
        "properties": {"a": {"type": "number"}, "b": {"type": "number"}},
    },
}


def answer(method, params):
    match method:
        case "initialize":
            server = {"serverInfo": {"name": "calc", "version": "1"}, "capabilities": {"tools": {}}}
            return {"result": {"protocolVersion": params["protocolVersion"], **server}}
        case "tools/list":
            return {"result": {"tools": [ADD]}}
        case "tools/call":
            total = sum(params["arguments"].values())
            return {"result": {"content": [{"type": "text", "text": f"It is {total}."}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


def reply_to(request):
    """One line, or nothing for a notification."""
    if "id" not in request:
        return ""
    reply = answer(request["method"], request.get("params"))
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}) + "\n"


if __name__ == "__main__":
    for line in sys.stdin:
        print(reply_to(json.loads(line)), end="", flush=True)
