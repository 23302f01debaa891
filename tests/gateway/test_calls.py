"""What the gateway does with one call, against providers on loopback."""

import asyncio
import json
import ssl
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard import AgentError
from evalyard.gateway.attempt import AttemptBudgetSpent, AttemptGateway, BudgetSpent
from evalyard.gateway.formats import FORMATS, read_reply
from evalyard.gateway.messages import Endpoint, Request
from evalyard.gateway.shared import Allowance, Shared
from evalyard.testing import ModelReply, ScriptedModel, ToolUse
from tests.gateway.kit import CHAT, chat_request, chat_stream, delta, provider, sse

HELLO = chat_stream(delta(role="assistant"), delta(content="Hel"), delta(content="lo"))
LIMITED = (429, {"error": {"code": "rate_limit_exceeded"}}, {"retry-after": "0.05"})
REQUESTS = {
    "/chat/completions": {"messages": [{"role": "user", "content": "Hi"}]},
    "/responses": {"input": "Hi"},
    "/v1/messages?beta=true": {"messages": [{"role": "user", "content": "Hi"}]},
    "/v1beta/models/m:{}": {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
}


async def complete(gateway, served, role="agent", **fields):
    call = await gateway.complete(Endpoint(served.url), "/chat/completions", CHAT | fields, role)
    call.good_reply()
    return call


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", REQUESTS)
async def test_every_format_is_metered(gateway, path, stream):
    body = REQUESTS[path] | ({} if "{}" in path else {"model": "m", "stream": stream})
    path = path.format("streamGenerateContent?alt=sse" if stream else "generateContent")
    with ScriptedModel([ModelReply("Hello", [ToolUse("f", {"a": 1})], thinking="Hm")]) as model:
        response = await gateway.send(Endpoint(model.url), Request.post(path, body))
        assert b"lo" in await response.read()
    [call] = gateway.calls
    assert (call.role, call.model, call.status, call.error) == ("agent", "m", 200, None)
    assert (call.input_tokens, call.output_tokens) == (100, 20)
    assert call.cost_usd == gateway.cost_of("agent") == pytest.approx(0.12)
    assert (call.first_token_s is not None) is stream and call.duration_s > 0


async def test_a_stream_is_handed_on_before_it_ends_and_without_unasked_usage(gateway):
    heard = asyncio.Event()
    async with provider([*HELLO[:2], heard, *HELLO[2:]]) as served:
        response = await gateway.send(Endpoint(served.url), chat_request())
        first = await anext(response.chunks)
        assert b"Hel" in first and not gateway.calls
        heard.set()
        rest = await response.read()
    assert rest.endswith(b"[DONE]\n\n") and b"usage" not in rest
    assert served.bodies[0]["stream_options"] == {"include_usage": True}
    assert gateway.calls[0].output_tokens == 20


async def test_a_server_that_knows_no_stream_options_is_asked_without(gateway):
    async with provider((422, {"detail": "stream_options: extra input"}), HELLO) as served:
        response = await gateway.send(Endpoint(served.url), chat_request())
        assert b"Hel" in await response.read()
    assert served.bodies[1] == CHAT


def anthropic_stream(*middle):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 1}}}
    return sse(start, {"type": "ping"}, *middle)


def responses_stream(kind, **response):
    created = {"type": "response.created", "response": {"output": []}}
    return sse(created, {"type": f"response.{kind}", "response": {"output": [], **response}})


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
IN_STREAM_LIMIT = {"code": "rate_limit_exceeded", "message": "Please try again in 5ms."}
CHOICE_ERROR = {"message": {"content": "H"}, "finish_reason": "error", "error": {"code": 502}}


@pytest.mark.parametrize(
    ("path", "trouble", "answer"),
    [
        ("/chat/completions", LIMITED, HELLO),
        ("/chat/completions", (503, {}), HELLO),
        ("/chat/completions", (200, {"choices": [CHOICE_ERROR]}), HELLO),
        ("/chat/completions", sse(delta("error"), "[DONE]"), HELLO),
        ("/chat/completions", [HELLO[0], None], HELLO),
        ("/messages", anthropic_stream(OVERLOADED), anthropic_stream({"type": "message_stop"})),
        (
            "/responses",
            responses_stream("failed", error=IN_STREAM_LIMIT),
            responses_stream("completed"),
        ),
    ],
)
async def test_transient_trouble_is_retried_unnoticed(gateway, path, trouble, answer):
    body = CHAT | {"stream_options": {"include_usage": True}}
    async with provider(trouble, answer) as served:
        response = await gateway.send(Endpoint(served.url), Request.post(path, body))
        assert (await response.read()).decode() == "".join(answer)
    [call] = gateway.calls
    assert (call.retries, call.error) == (1, None)


async def test_a_reply_that_breaks_off_is_retried_only_if_nobody_has_seen_it(gateway):
    async with provider([*HELLO[:2], None], HELLO, [*HELLO[:2], None]) as served:
        call = await complete(gateway, served)
        assert (call.reply["choices"][0]["message"]["content"], call.retries) == ("Hello", 1)
        with pytest.raises(AgentError, match="gave no answer") as raised:
            await (await gateway.send(Endpoint(served.url), chat_request())).read()
    assert raised.value.retryable and "gave no answer" in gateway.calls[1].error


@pytest.mark.parametrize(
    "refusal",
    [
        (429, {"error": {"code": "insufficient_quota"}}),
        (429, {"error": {"message": "Request too large for m on tokens per min (TPM)"}}),
        sse({"error": {"code": "insufficient_quota", "message": "Pay up"}}),
        (400, {"error": "No"}),
        (302, {}, {"location": "/elsewhere"}),
    ],
)
async def test_a_final_refusal_is_not_retried(gateway, refusal):
    async with provider(refusal) as served:
        with pytest.raises(AgentError) as raised:
            await complete(gateway, served)
    assert (raised.value.retryable, len(served.requests)) == (False, 1)


async def test_waiting_is_off_the_clocks(gateway):
    async with provider((429, {}, {"retry-after": "0.4"}), HELLO) as served:
        with gateway.scope(3) as turn:
            await complete(gateway, served)
    [call] = gateway.calls
    assert call.turn == 3 and call.wait_s >= 0.1
    assert turn.clock.waited >= 0.1 and gateway.clock.waited >= 0.1


async def test_a_timeout_does_not_run_while_calls_only_wait(gateway):
    clock = gateway.clock
    clock.count(opened=2, waiting=2)
    with pytest.raises(TimeoutError):
        async with clock.timeout(0.01):
            await asyncio.sleep(0.05)
            outlasted = True
            clock.count(waiting=-1)
            await asyncio.Event().wait()
    assert outlasted


async def test_the_key_is_added_on_the_way_and_other_paths_are_not_metered(gateway, monkeypatch):
    monkeypatch.setenv("THE_KEY", "dummy-key-of-the-host")
    request = Request("POST", "/messages/count_tokens?a=1", {"authorization": "Bearer x"}, b"{}")
    async with provider((200, {})) as served:
        endpoint = Endpoint(f"{served.url}/v1/?v=2", "THE_KEY", "x-api-key")
        await (await gateway.send(endpoint, request)).read()
    [seen] = served.requests
    assert seen.path_qs == "/v1/messages/count_tokens?v=2&a=1" and not gateway.calls
    assert seen.headers["x-api-key"] == "dummy-key-of-the-host"
    assert "authorization" not in seen.headers


async def test_budgets_stop_the_agent_but_not_its_judge(live, prices):
    gateway = AttemptGateway(live, prices, attempt_budget=0.2)
    unpriced = AttemptGateway(live, prices, attempt_budget=9)
    other = AttemptGateway(live, prices, allowance=Shared(Allowance(0)))
    async with provider(HELLO) as served:
        for role in ("agent", "user", "judge"):
            await complete(gateway, served, role)
        await complete(unpriced, served, model="unheard-of")
        await complete(other, served, "judge")
        for one in (gateway, other, unpriced):
            with pytest.raises(AgentError):
                await complete(one, served)
    assert len(served.requests) == 5
    assert (type(gateway.failure), type(other.failure)) == (AttemptBudgetSpent, BudgetSpent)
    assert "$0.24" in str(gateway.failure) and "unheard-of is unknown" in str(unpriced.failure)


async def test_a_call_that_waited_is_not_sent_once_the_budget_is_spent(live, prices):
    shared = Shared(allowance := Allowance(1))
    gateway = AttemptGateway(live, prices, allowance=shared)
    live._notice = lambda text: setattr(allowance, "left", 0)  # Said as the call starts to wait.
    async with provider(LIMITED, HELLO) as served:
        with pytest.raises(AgentError, match="budget is spent"):
            await complete(gateway, served)
    assert len(served.requests) == 1


async def test_an_attempt_that_has_ended_makes_no_more_calls(gateway):
    async with provider((429, {}, {"retry-after": "600"})) as served:
        waiting = asyncio.create_task(complete(gateway, served))
        while not gateway.clock.waited:
            await asyncio.sleep(0.01)
        gateway.close()
        with suppress(asyncio.CancelledError):
            await waiting
        with pytest.raises(AgentError, match="has ended"):
            await complete(gateway, served)
    assert len(served.requests) == 1 and "cancelled" in gateway.calls[0].error


async def test_the_usual_variables_give_the_proxy(gateway, monkeypatch):
    async with provider(HELLO) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        # Another loopback address, since 127.0.0.1 never goes through a proxy.
        await gateway.complete(Endpoint("http://127.0.0.2:9"), "/chat/completions", CHAT, "agent")
    assert proxy.requests[0].headers["host"] == "127.0.0.2:9"


async def test_a_socks_proxy_is_used_too(gateway, monkeypatch):
    async def socks(reader, writer):
        await reader.read(100)
        writer.write(b"\x05\x00")
        asked.append(await reader.read(100))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await reader.readuntil(b"true}")
        writer.write(b"HTTP/1.1 418 Teapot\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    asked = []
    async with await asyncio.start_server(socks, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("http_proxy", f"socks5h://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        endpoint = Endpoint("http://127.0.0.2:9")
        call = await gateway.complete(endpoint, "/chat/completions", CHAT, "agent")
    assert call.status == 418 and asked[0].endswith(bytes([127, 0, 0, 2, 0, 9]))


async def test_a_private_authority_is_trusted_only_when_named(gateway, monkeypatch, tmp_path):
    pem, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", key]
    try:
        subprocess.run([*make.split(), *names], check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("openssl is not installed")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    async with provider(HELLO, tls=tls) as stranger, provider(HELLO, tls=tls) as known:
        with pytest.raises(AgentError, match="CERTIFICATE_VERIFY_FAILED") as raised:
            await complete(gateway, stranger)
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert (await complete(gateway, known)).status == 200 and not raised.value.retryable


KEYS = st.sampled_from(
    [
        "choices",
        "delta",
        "content",
        "tool_calls",
        "index",
        "type",
        "message",
        "response",
        "output",
        "error",
        "item",
        "usage",
        "candidates",
        "parts",
        "text",
        "content_block",
        "function",
        "code",
        "promptFeedback",
    ]
)
WORDS = st.sampled_from(["message_start", "content_block_delta", "message_delta", "error", "x"])
ANY_JSON = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(KEYS, ANY_JSON, max_size=3), max_size=3))
def test_a_stream_without_its_end_is_a_fault_and_never_an_exception(events):
    body = "".join(sse(*events)).encode()
    for wire in map(FORMATS.get, ("chat", "responses", "anthropic", "gemini")):
        assert read_reply(wire, body, stream=True)[1] is not None


@given(st.text(), st.dictionaries(st.text(), st.text(), max_size=2), st.integers(1, 5))
def test_text_and_arguments_are_joined_however_they_are_cut(text, given, size):
    def pieces(whole):
        return [whole[start : start + size] for start in range(0, len(whole), size)]

    opening = delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "f"}}])
    calls = [{"index": 0, "function": {"arguments": part}} for part in pieces(json.dumps(given))]
    deltas = [delta(content=part) for part in pieces(text)]
    stream = chat_stream(*deltas, opening, *(delta(tool_calls=[call]) for call in calls))
    reply, fault = read_reply(FORMATS["chat"], "".join(stream).encode(), stream=True)
    message = reply["choices"][0]["message"]
    assert (fault, message["content"]) == (None, text)
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == given
