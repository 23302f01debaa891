"""Whose fault an adapter's exception is."""

import socket
from email.message import Message
from urllib.error import HTTPError, URLError

import aiohttp
import anthropic
import httpx
import openai
import pytest
import requests

from evalyard import AgentError
from evalyard.tasks.failures import describe, diagnose

TRANSIENT, FINAL, AGENTS = ("infra", 5), ("infra", 0), ("agent", 0)


def verdict(error):
    failure = diagnose(error, "test", in_adapter=True)
    return failure.kind, failure.retries


def refusal(status, body=""):
    response = httpx.Response(status, text=body, request=httpx.Request("POST", "http://localhost"))
    with pytest.raises(httpx.HTTPStatusError) as caught:
        response.raise_for_status()
    return caught.value


def caused(error, cause):
    error.__cause__ = cause
    return error


def test_only_what_is_known_to_be_transient_is_retried():
    expected = {
        KeyError("order"): AGENTS,
        TimeoutError(): AGENTS,
        httpx.UnsupportedProtocol("no scheme"): AGENTS,
        refusal(400): AGENTS,
        refusal(402): FINAL,
        refusal(429, '{"code": "insufficient_quota"}'): FINAL,
        refusal(400, "Your credit balance is too low"): FINAL,
        refusal(501): AGENTS,
        refusal(408): TRANSIENT,
        refusal(503): TRANSIENT,
        refusal(504, "context deadline exceeded"): TRANSIENT,
        httpx.ReadError("reset"): TRANSIENT,
        aiohttp.ServerDisconnectedError(): TRANSIENT,
        requests.ReadTimeout(): TRANSIENT,
        URLError(socket.gaierror()): TRANSIENT,
        openai.APITimeoutError(refusal(500).request): TRANSIENT,
        anthropic.APIConnectionError(request=refusal(500).request): TRANSIENT,
        caused(RuntimeError("wrapped"), AgentError("busy", retryable=True)): TRANSIENT,
        AgentError("bad key"): FINAL,
    }
    assert {error: verdict(error) for error in expected} == expected


@pytest.mark.parametrize(
    "said",
    [
        '{"error": {"code": "context_length_exceeded"}}',
        "This model's maximum context length is 8192 tokens.",
        "Your input exceeds the context window of this model.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit",
        "The input token count (1200000) exceeds the maximum number of tokens allowed",
        "Input is too long for requested model.",
        "the request exceeds the available context size",
        "litellm.ContextWindowExceededError",
    ],
)
def test_a_full_context_is_the_agents_error_however_it_arrives(said):
    errors = [AgentError(said), AgentError(said, retryable=True), refusal(500, said)]
    assert [verdict(error) for error in errors] == [AGENTS] * 3
    # A simulated user's context is not the agent's.
    assert diagnose(AgentError(said), "test", in_adapter=False).kind == "infra"


def test_urllibs_errors_are_retried_as_those_of_httpx_are():
    headers = Message()
    headers["Retry-After"] = "7"
    errors = {
        HTTPError("http://localhost", 429, "Slow down", headers, None): ("infra", 5, 7),
        HTTPError("http://localhost", 401, "Who?", None, None): ("infra", 0, None),
        HTTPError("http://localhost", 404, "Gone", None, None): ("agent", 0, None),
        URLError(ConnectionRefusedError()): ("infra", 5, None),
    }
    for error, expected in errors.items():
        failure = diagnose(error, "test", in_adapter=True)
        assert (failure.kind, failure.retries, failure.retry_after) == expected


def test_a_refusal_gives_the_services_reason():
    error = refusal(422, "`message`\nis required")
    assert describe(error).splitlines()[1:] == ["It answered: `message` is required"]
