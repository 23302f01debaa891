"""Times a 100 KB model call from a sandbox with no network, to a provider that answers at once.

    python benchmarks/sandbox_gateway.py [local] [docker]

All of the time is the way to the gateway and back, with its withholding and metering.
"""

import asyncio
import json
import os
import sys
import time

from evalyard import AgentContext
from evalyard.adapters.coding.model_access import gateway_urls
from evalyard.gateway.attempt import AttemptGateway, Prices
from evalyard.gateway.messages import Endpoint, Response
from evalyard.sandboxes import docker_sandbox, local_sandbox
from evalyard.sandboxes.lifecycle.supply import Supply

BACKENDS = {
    "local": local_sandbox(),
    "docker": docker_sandbox("evalyard-test:latest", network=False),
}
REPLY = json.dumps({"choices": [{"message": {"content": "Hello."}}]}).encode()
CLIENT = """
import http.client, json, statistics, sys, time, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "word " * 1000}] * 20})
connection, times = http.client.HTTPConnection(url.netloc), []
for _ in range(300):
    start = time.perf_counter()
    connection.request("POST", url.path + "/chat/completions", body)
    assert b"Hello." in connection.getresponse().read()
    times.append(1000 * (time.perf_counter() - start))
print(f"{statistics.median(times):.2f} ms a call, {min(times):.2f} at best")
"""


async def provider(call) -> Response:
    return Response.of(200, {"content-type": "application/json"}, REPLY)


async def measure(name: str) -> None:
    async with Supply(BACKENDS[name], run_id="bench", store=os.devnull, lifetime=300) as supply:
        for _ in range(2):  # The first also pays for imports.
            gateway = AttemptGateway(provider, Prices({}, lambda text: None))
            ctx = AgentContext(eval_id="bench", sandbox=await supply.take(), gateway=gateway)
            start = time.perf_counter()
            [url] = await gateway_urls(ctx, [Endpoint("http://127.0.0.1:1")])
            opening = 1000 * (time.perf_counter() - start)
        done = await ctx.sandbox.run_command("python3", ["-c", CLIENT, url])
    print(f"{name}: {done.stdout.strip()}{done.stderr}; {opening:.0f} ms to open the port")


if __name__ == "__main__":
    for name in sys.argv[1:] or BACKENDS:
        asyncio.run(measure(name))
