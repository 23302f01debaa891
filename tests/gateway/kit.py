"""Providers that answer byte for byte as told, and a gateway to put before them."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

from evalyard.gateway.messages import Request

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
USAGE = {"prompt_tokens": 100, "completion_tokens": 20}


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return [f"data: {line}\n\n" for line in lines]


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def chat_stream(*deltas, finish="stop"):
    return sse(*deltas, delta(finish), {"choices": [], "usage": USAGE}, "[DONE]")


def chat_request(**fields):
    return Request.post("/chat/completions", CHAT | fields)


@asynccontextmanager
async def provider(*answers, tls=None):
    """Gives each request the next answer, and the last one over and over.

    An answer is a stream's chunks, or a status with a JSON body and maybe headers. In a stream,
    an `asyncio.Event` is waited for and `None` breaks the connection.
    """
    served = SimpleNamespace(requests=[], bodies=[])

    async def handle(request):
        served.requests.append(request)
        served.bodies.append(json.loads(await request.read() or "null"))
        answer = answers[min(len(served.requests), len(answers)) - 1]
        if isinstance(answer, tuple):
            status, body, *headers = answer
            return web.json_response(body, status=status, headers=headers[0] if headers else None)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for chunk in answer:
            if chunk is None:
                request.transport.close()
                break
            await (
                chunk.wait() if isinstance(chunk, asyncio.Event) else response.write(chunk.encode())
            )
        return response

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    served.port = runner.addresses[0][1]
    served.url = f"{'https' if tls else 'http'}://127.0.0.1:{served.port}"
    try:
        yield served
    finally:
        await runner.cleanup()
