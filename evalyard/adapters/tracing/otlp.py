"""Reads the body of an OTLP/HTTP trace export."""

import json
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from evalyard.model.evidence import Span

_STATUSES = {trace_pb2.Status.STATUS_CODE_OK: "ok", trace_pb2.Status.STATUS_CODE_ERROR: "error"}


def parse_export(body: bytes, *, as_json: bool) -> list[Span]:
    """The spans of one export. Raises `ValueError` for a body that is not one."""
    # It has the same wire form as the collector's request, whose module needs gRPC's protos.
    export = trace_pb2.TracesData()
    try:
        if not as_json:
            export.ParseFromString(body)
        elif isinstance(fields := json.loads(body), dict):
            ParseDict(fields, export, ignore_unknown_fields=True)
        else:
            raise ValueError("it is not a JSON object")
    except (DecodeError, ParseError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return [
        _span(span)
        for resource in export.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def _span(span: trace_pb2.Span) -> Span:
    return Span(
        trace_id=_id(span.trace_id, 16),
        span_id=_id(span.span_id, 8),
        parent_span_id=_id(span.parent_span_id, 8) if span.parent_span_id else None,
        name=span.name,
        start=span.start_time_unix_nano / 1e9,
        end=max(span.start_time_unix_nano, span.end_time_unix_nano) / 1e9,
        status=_STATUSES.get(span.status.code, "unset"),  # type: ignore[arg-type]
        attributes=_attributes(span.attributes),
    )


def _id(raw: bytes, size: int) -> str:
    if len(raw) == size:
        return raw.hex()
    # OTLP's JSON spells ids in hex, which protobuf has taken for base64: undo that.
    text = b64encode(raw).decode()
    if len(text) != 2 * size:
        raise ValueError(f"an id is not {size} bytes long")
    return bytes.fromhex(text).hex()


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case field:
            return getattr(value, field)
