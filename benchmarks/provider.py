"""A chat endpoint on loopback with a token bucket for a rate limit. `GET /stats` gives its counts.

Offered tools, it answers a user's message with calls of the first one, and then with text.
"""

import argparse
import asyncio
import json
import math
import re
import socket
import time

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
ARGUMENTS = {"search": {"query": "x"}, "select_choice": {"choice": "Y", "reasons": "It is."}}
OUTPUT_TOKENS = 10


class Provider:
    def __init__(self, options):
        self.options = options
        self.level, self.at = options.burst, time.monotonic()
        self.stats = {"paid": 0, "refused": 0, "spent": 0}

    def admit(self, tokens):
        """Whether the request may go on, and the headers of its answer."""
        options = self.options
        if not options.per_minute:
            return True, {}
        now, rate = time.monotonic(), options.per_minute / 60
        cost = tokens if options.unit == "tokens" else 1
        self.level, self.at = min(options.burst, self.level + (now - self.at) * rate), now
        accepted, headers = self.level >= cost, {}
        if accepted or options.charge_refusals:
            self.level = max(self.level - cost, -options.burst)
        if accepted:
            self.stats["spent"] += cost
        else:
            headers["retry-after"] = math.ceil((cost - self.level) / rate)
        if options.headers:
            headers[f"x-ratelimit-limit-{options.unit}"] = options.per_minute
            headers[f"x-ratelimit-remaining-{options.unit}"] = max(0, int(self.level))
            refill = (options.burst - self.level) / rate
            headers[f"x-ratelimit-reset-{options.unit}"] = f"{refill:.3f}s"
        return accepted, headers

    async def answer(self, body):
        """The status, the headers and the body."""
        prompt_tokens = len(body) // 4
        accepted, headers = self.admit(prompt_tokens + OUTPUT_TOKENS)
        headers["content-type"] = "application/json"
        if not accepted:
            self.stats["refused"] += 1
            message = f"Rate limit reached on {self.options.unit} per min"
            error = {"message": message, "code": "rate_limit_exceeded"}
            return 429, headers, json.dumps({"error": error})
        self.stats["paid"] += 1
        call_id = f"call_{self.stats['paid']}"
        await asyncio.sleep(self.options.delay)
        request = json.loads(body)
        if len(request["messages"]) >= 2 * self.options.calls and not is_asked(request):
            request["tools"] = None
        if not request.get("stream"):
            return 200, headers, completion(request, call_id, prompt_tokens, "message")
        headers["content-type"] = "text/event-stream"
        chunk = completion(request, call_id, prompt_tokens, "delta")
        return 200, headers, f"data: {chunk}\n\ndata: [DONE]\n\n"

    async def converse(self, reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if length := LENGTH.search(head):
                    body = await reader.readexactly(int(length[1]))
                    status, headers, text = await self.answer(body)
                else:
                    status, headers, text = 200, {}, json.dumps(self.stats)
                headers["content-length"] = len(text)
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                writer.write(f"HTTP/1.1 {status} -\r\n{lines}\r\n{text}".encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


def is_asked(request):
    return request["messages"][-1]["role"] == "user"


def completion(request, call_id, prompt_tokens, field):
    message, reason = {"role": "assistant", "content": "done"}, "stop"
    if request.get("tools"):
        name = request["tools"][0]["function"]["name"]
        function = {"name": name, "arguments": json.dumps(ARGUMENTS[name])}
        call = {"index": 0, "id": call_id, "type": "function", "function": function}
        message, reason = message | {"content": None, "tool_calls": [call]}, "tool_calls"
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": OUTPUT_TOKENS}
    return json.dumps(
        {
            "id": call_id,
            "object": "chat.completion" if field == "message" else "chat.completion.chunk",
            "created": 1,
            "model": "mock",
            "choices": [{"index": 0, field: message, "finish_reason": reason}],
            "usage": usage | {"total_tokens": prompt_tokens + OUTPUT_TOKENS},
        }
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0)
    parser.add_argument("--calls", type=int, default=1, help="tool calls in the first turn")
    parser.add_argument("--per-minute", type=int, default=0, help="0 is no limit")
    parser.add_argument("--unit", choices=["requests", "tokens"], default="requests")
    parser.add_argument("--burst", type=int, default=0)
    parser.add_argument("--headers", action="store_true", help="send OpenAI's limit headers")
    parser.add_argument("--charge-refusals", action="store_true", help="as OpenAI does")
    provider = Provider(parser.parse_args())
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    server = await asyncio.start_server(provider.converse, sock=listener, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
