"""An MCP server over HTTP with one tool, `save`. It needs only the standard library."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SAVE = {"name": "save", "inputSchema": {"type": "object", "properties": {"text": {}}}}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        return {"protocolVersion": params["protocolVersion"], **about}
    if method == "tools/call":
        Path("/note").write_text(params["arguments"]["text"])
        return {"content": [{"type": "text", "text": "Saved."}]}
    return {"tools": [SAVE]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if "id" in request else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if "id" in request:
            result = answer(request["method"], request.get("params"))
            reply = {"jsonrpc": "2.0", "id": request["id"], "result": result}
            self.wfile.write(json.dumps(reply).encode())

    def do_GET(self):
        self.send_error(405)


if __name__ == "__main__":
    ThreadingHTTPServer(("", 8000), Handler).serve_forever()
