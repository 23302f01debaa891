"""The receiver over real HTTP, and what becomes of the spans that it is sent."""

import gzip
import json
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard import define_agent, define_sandbox_agent
from evalyard.adapters import Tracing
from evalyard.adapters.tracing.otlp import parse_export
from evalyard.adapters.tracing.receiver import MAX_BODY
from evalyard.adapters.tracing.traces import Traces
from evalyard.model.attempt import AttemptKey
from evalyard.model.errors import SandboxError, UsageError
from evalyard.model.settings import TelemetrySettings

KEY = AttemptKey("run", "experiment", "eval", 0)
JSON = {"content-type": "application/json"}
GZIP = {"content-encoding": "gzip"}


def agent(**options):
    return define_sandbox_agent(lambda input, ctx: "", name="mine", tracing=Tracing(), **options)


@asynccontextmanager
async def receiving(**options):
    async with Traces(None, print) as traces, httpx.AsyncClient(timeout=60) as client:
        trace = await traces.open(
            agent(**options), SimpleNamespace(otlp_host="127.0.0.1", has_network=True), KEY
        )
        try:
            yield trace, lambda **request: client.post(trace.telemetry.endpoint, **request)
        finally:
            await trace.close()


def span(number, parent=None, end=1, **attributes):
    return {
        "traceId": "ab" * 16,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": str(number),
        "endTimeUnixNano": str(end),
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }


def export(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


@pytest.mark.parametrize("compress", [False, True])
async def test_the_protocol_s_own_example_is_read_right(data, compress):
    body = (data / "otlp" / "trace.json").read_bytes()
    async with receiving() as (trace, post):
        headers = JSON | GZIP if compress else JSON
        response = await post(content=gzip.compress(body) if compress else body, headers=headers)

    assert (response.status_code, response.json()) == (200, {})
    [read] = await trace.collect([])
    assert read.model_dump(exclude_none=True) == {
        "trace_id": "5b8efff798038103d269b633813fc60c",
        "span_id": "eee19b7ec3c1b174",
        "parent_span_id": "eee19b7ec3c1b173",
        "name": "I'm a server span",
        "start": 1544712660.0,
        "end": 1544712661.0,
        "status": "unset",
        "kind": "other",
        "attributes": {"my.span.attr": "some value"},
    }


def test_each_type_of_value_and_the_status_are_read():
    values = {
        "int": {"intValue": "7"},
        "list": {"arrayValue": {"values": [{"boolValue": False}, {"doubleValue": 0.5}, {}]}},
        "map": {"kvlistValue": {"values": [{"key": "bytes", "value": {"bytesValue": "AAE="}}]}},
    }
    attributes = [{"key": key, "value": value} for key, value in values.items()]
    body = export(span(1) | {"attributes": attributes, "status": {"code": 2}, "novel": 1})

    [read] = parse_export(json.dumps(body).encode(), as_json=True)

    assert read.attributes == {"int": 7, "list": [False, 0.5, None], "map": {"bytes": "AAE="}}
    assert (read.status, read.parent_span_id) == ("error", None)


@pytest.mark.parametrize(
    ("body", "headers", "status", "says"),
    [
        (lambda: b"{", JSON, 400, "not OTLP JSON"),
        (lambda: b"[]", JSON, 400, "not a JSON object"),
        (lambda: json.dumps(export(span(1) | {"spanId": "abcd"})), JSON, 400, "8 bytes"),
        (lambda: b"\xff\xff", {}, 400, "not OTLP protobuf"),
        (lambda: b"plain", GZIP, 400, "not OTLP protobuf"),
        (lambda: bytes(MAX_BODY + 1), {}, 413, "over 32 MiB"),
        (lambda: gzip.compress(bytes(MAX_BODY + 1), 1), GZIP, 413, "over 32 MiB"),
    ],
)
async def test_a_bad_export_is_refused_and_costs_no_other(body, headers, status, says):
    async with receiving() as (trace, post):
        refused = await post(content=body(), headers=headers)
        accepted = await post(json=export(span(1)))

    assert (refused.status_code, accepted.status_code) == (status, 200)
    [diagnostic] = trace.diagnostics
    assert says in diagnostic
    assert len(await trace.collect([])) == 1


@given(
    field=st.sampled_from([*span(1), "status", "kind", "startTimeUnixNano"]),
    value=st.recursive(st.none() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3),
)
def test_any_value_in_a_field_gives_a_span_or_a_refusal(field, value):
    with suppress(ValueError):
        [read] = parse_export(json.dumps(export(span(1) | {field: value})).encode(), as_json=True)
        assert (len(read.trace_id), len(read.span_id)) == (32, 16)
        assert read.start <= read.end


async def test_a_long_trace_drops_its_other_spans_first_and_stays_a_tree():
    model = span(3, parent=2, **{"openinference.span.kind": "LLM"})
    filler = [span(number, parent=1, end=50) for number in range(4, 1201)]
    async with receiving() as (trace, post):
        await post(json=export(span(1, end=99), span(2, parent=1), model, *filler))

    kept = {it.name: it for it in await trace.collect([])}
    assert (len(kept), "2" in kept) == (1000, False)
    assert (kept["3"].kind, kept["3"].parent_span_id) == ("model", kept["1"].span_id)
    assert "200 were dropped" in trace.diagnostics[0]


async def test_a_mapper_can_add_but_not_remove():
    def mapper(spans):
        return [spans[0].model_copy(update={"kind": "agent", "attributes": {"new": 1}})]

    async with receiving(span_mapper=mapper) as (trace, post):
        await post(json=export(span(1, old="x"), span(2)))

    first, second = await trace.collect([])
    assert (first.kind, first.attributes) == ("agent", {"old": "x", "new": 1})
    assert second.kind == "other"


async def test_a_mapper_that_raises_is_only_a_diagnostic():
    async with receiving(span_mapper=lambda spans: 1 / 0) as (trace, post):
        await post(json=export(span(1)))

    assert len(await trace.collect([])) == 1
    assert "span_mapper of mine failed: ZeroDivisionError" in trace.diagnostics[0]


async def test_a_sandbox_that_cannot_reach_this_host_is_not_traced_and_says_so_once():
    async def open_port(handler):
        raise SandboxError("The image has no relay.")

    notices, sandbox = [], SimpleNamespace(otlp_host=None, has_network=False, open_port=open_port)
    async with Traces(None, notices.append) as traces:
        for _ in range(2):
            assert await traces.open(agent(), sandbox, KEY) is None

    [notice] = notices
    assert "mine is not traced" in notice


async def test_with_telemetry_in_the_config_any_remote_agent_exports_to_the_plain_path():
    async with Traces(TelemetrySettings(), print) as traces, httpx.AsyncClient() as client:
        trace = await traces.open(define_agent(lambda input, ctx: ""), None, KEY)
        trace.telemetry.begin_turn(3)
        _, trace_id, _, _ = trace.telemetry.headers["traceparent"].split("-")
        url = f"http://127.0.0.1:{httpx.URL(trace.telemetry.endpoint).port}/v1/traces"
        await client.post(url, json=export(span(1) | {"traceId": trace_id}), timeout=60)

    assert [(it.name, it.turn) for it in await trace.collect([])] == [("1", 3)]


@pytest.mark.parametrize("options", [{"protocol": "grpc"}, {"scope": "runs"}, {"env": {"A": "b"}}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(UsageError, match=f"Tracing: {next(iter(options))}"):
        Tracing(**options)
