"""What the gateway serves to a sandbox, and what it withholds from one with no network."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import httpx
import pytest

from evalyard.gateway.attempt import AttemptGateway, Prices
from evalyard.gateway.listener import Listener
from evalyard.gateway.live import LiveProvider
from evalyard.gateway.messages import Endpoint, Request
from evalyard.gateway.withholding import Withheld, without_hosted_tools
from evalyard.runtime.connections import over_streams
from evalyard.testing import HttpError, ScriptedModel

KEY = "sk-listener-0123456789abcdef"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@asynccontextmanager
async def listening(provider, url, monkeypatch):
    """A client, the endpoint's path, and the attempt's gateway."""
    monkeypatch.setenv("LISTENER_KEY", KEY)
    gateway = AttemptGateway(provider, Prices({}, print))
    listener = Listener(gateway, has_network=False, log=print)

    async def serve(reader, writer):
        with closing(writer):
            await listener.serve(over_streams(reader, writer))

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=60) as client:
            yield client, listener.add(Endpoint(url, "LISTENER_KEY")), gateway


async def test_it_serves_only_its_attempt_s_model_calls_and_adds_the_key(monkeypatch):
    live = LiveProvider()
    with ScriptedModel(["One.", "Two.", HttpError(400, f"Bad key {KEY}.")]) as model:
        async with listening(live, model.url, monkeypatch) as (client, base, gateway):
            search = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
            headers = {"x-api-key": "placeholder"}
            first = await client.post(f"{base}/v1/messages", json=HELLO | search, headers=headers)
            second = await client.post(f"{base}/chat/completions", json=HELLO | {"stream": True})
            refused = await client.post(f"{base}/v1/messages", json=HELLO)
            others = ["/v1/messages", "/gateway-0/v1/messages"]
            others += [f"{base}/v1/{path}" for path in ("files", "threads/1/messages", "batches")]
            assert {(await client.post(it, json=HELLO)).status_code for it in others} == {404}
            gateway.close()
            late = await client.post(f"{base}/v1/messages", json=HELLO)
        await live.close()

    assert ("One." in first.text, "[DONE]" in second.text) == (True, True)
    assert (refused.status_code, KEY in refused.text) == (400, False)
    assert "has ended" in late.text
    assert len(model.requests) == len(gateway.calls) == 3
    assert model.requests[0].headers["x-api-key"] == KEY
    assert model.requests[1].headers["authorization"] == f"Bearer {KEY}"
    assert "tools" not in model.requests[0].body


async def test_a_client_that_hangs_up_cancels_its_call(monkeypatch):
    began, cancelled = asyncio.Event(), asyncio.Event()

    async def never(call):
        began.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with listening(never, "http://127.0.0.1:1", monkeypatch) as (client, base, gateway):
        asking = asyncio.create_task(client.post(f"{base}/v1/messages", json=HELLO))
        await began.wait()
        asking.cancel()
        await asyncio.wait_for(cancelled.wait(), 60)
    assert gateway.failure is None


def passed_on(body, model=None):
    return json.loads(without_hosted_tools(Request.post("/call", body), model).body)


OWN = {"type": "function", "name": "f"}
CLAUDES_OWN = [{"name": "f", "input_schema": {}}, {"type": "bash_20250124", "name": "bash"}]
HOSTED = [
    {"type": kind, "name": "hosted"}
    for kind in (
        *("web_search", "web_search_20250305", "web_fetch_20250910", "code_execution_20250825"),
        *("mcp", "mcp_toolset", "code_interpreter", "file_search", "shell", "from_the_future"),
    )
]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ({"tools": [*HOSTED, OWN, *CLAUDES_OWN]}, {"tools": [OWN, *CLAUDES_OWN]}),
        ({"tools": HOSTED, "tool_choice": {"type": "tool", "name": "hosted"}}, {}),
        ({"tools": [*HOSTED, OWN], "tool_choice": {"type": "web_search"}}, {"tools": [OWN]}),
        ({"tools": [*HOSTED, OWN], "tool_choice": OWN}, {"tools": [OWN], "tool_choice": OWN}),
        ({"mcp_servers": [{}], "web_search_options": {}, "plugins": [{"id": "web"}]}, {}),
        (
            {"input": [{"tools": [*HOSTED, {"type": "namespace", "tools": [*HOSTED, OWN]}]}]},
            {"input": [{"tools": [{"type": "namespace", "tools": [OWN]}]}]},
        ),
        (
            {"tools": [{"googleSearch": {}}, {"urlContext": {}, "functionDeclarations": [OWN]}]},
            {"tools": [{"functionDeclarations": [OWN]}]},
        ),
    ],
)
def test_only_the_agent_s_own_tools_are_passed_on(body, left):
    assert passed_on(body) == left


def with_part(part):
    return {"messages": [{"role": "user", "content": [part]}]}


URL = "https://example.com/a.png"
IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}


@pytest.mark.parametrize(
    "body",
    [
        with_part(IMAGE),
        with_part({"type": "tool_result", "content": [IMAGE]}),
        with_part({"type": "image_url", "image_url": {"url": URL}}),
        {"input": [{"type": "function_call_output", "output": [{"file_url": URL}]}]},
        {"contents": [{"parts": [{"fileData": {"fileUri": URL}}]}]},
        {"prompt": {"id": "stored"}},
        {"model": "gpt-5:online"},
    ],
)
def test_a_request_that_would_have_the_provider_fetch_is_refused(body):
    with pytest.raises(Withheld, match="no network"):
        passed_on(body)


def test_inline_files_and_urls_in_text_or_tool_calls_are_no_fetch():
    parts = [
        {"type": "text", "text": URL},
        {"type": "tool_use", "input": {"url": URL}},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    body = {"model": "sonar", "messages": [{"role": "user", "content": parts}]}
    assert passed_on(body, "sonar") == body
