"""What the gateway adds to a call: CPU time beside that of the bare HTTP client."""

import asyncio
import time

from benchmarks.rig import serving
from evalyard.gateway.attempt import AttemptGateway
from evalyard.gateway.client import Client
from evalyard.gateway.cost import Prices
from evalyard.gateway.live import LiveProvider
from evalyard.gateway.messages import Endpoint, Request

CALLS = 1_000


async def each_call(send, endpoint: Endpoint, body: bytes) -> float:
    began = time.process_time()
    for _ in range(CALLS):
        response = await send(endpoint, Request("POST", "/chat/completions", {}, body))
        await response.read()
    return (time.process_time() - began) / CALLS * 1000


async def compare(url: str) -> None:
    client, live = Client(), LiveProvider()
    gateway = AttemptGateway(live, Prices({}, lambda notice: None))
    for kilobytes in (1, 100):
        messages = [{"role": "user", "content": "x" * 1000}] * kilobytes
        stream = {"stream": True, "stream_options": {"include_usage": True}}
        body = Request.post("", {"model": "gpt-5-mini", "messages": messages, **stream}).body
        rounds = [
            [await each_call(send, Endpoint(url), body) for send in (client.send, gateway.send)]
            for _ in range(3)
        ]
        bare, through = map(min, zip(*rounds, strict=True))
        print(
            f"A streamed call of {kilobytes} kB: {bare:.2f} ms bare, {through - bare:.2f} ms more"
        )
    await client.close()
    await live.close()


def added_time() -> None:
    with serving("provider.py") as url:
        asyncio.run(compare(url))
