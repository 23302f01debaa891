"""Whose fault an adapter's exception is."""

from email.message import Message
from urllib.error import HTTPError, URLError

import httpx
import pytest

from evalyard.tasks.failures import describe, diagnose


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
        failure = diagnose(error, "test", in_adapter=True, elapsed=10)
        assert (failure.kind, failure.retries, failure.retry_after) == expected


def test_a_refusal_gives_the_services_reason():
    request = httpx.Request("POST", "http://localhost/chat")
    with pytest.raises(httpx.HTTPStatusError) as caught:
        httpx.Response(422, text="`message`\nis required", request=request).raise_for_status()
    assert describe(caught.value).splitlines()[1:] == ["It answered: `message` is required"]
