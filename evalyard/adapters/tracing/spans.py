"""Gives spans their kinds and their links to tool calls, and keeps a trace readable."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import get_args

from evalyard.model.evidence import Span, SpanKind

_GEN_AI: dict[str, SpanKind] = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "embeddings": "model",
    "execute_tool": "tool",
    "retrieval": "tool",
    "invoke_agent": "agent",
    "create_agent": "agent",
    "invoke_workflow": "agent",
}
_OPEN_INFERENCE: dict[str, SpanKind] = {
    "LLM": "model",
    "EMBEDDING": "model",
    "TOOL": "tool",
    "RETRIEVER": "tool",
    "AGENT": "agent",
}
_CALL_ID_KEYS = ("call_id", "gen_ai.tool.call.id", "tool_use_id", "tool_call.id", "tool.id")


def with_conventional_kind(span: Span) -> Span:
    """Follows OpenTelemetry's GenAI conventions, then OpenInference's."""
    operation = str(span.attributes.get("gen_ai.operation.name"))
    declared = str(span.attributes.get("openinference.span.kind")).upper()
    kind = _GEN_AI.get(operation) or _OPEN_INFERENCE.get(declared)
    return span.model_copy(update={"kind": kind}) if kind else span


def kinds_by_name(kinds: Mapping[str, SpanKind]) -> Callable[[list[Span]], list[Span]]:
    """Makes a `span_mapper` that sets the kind of spans by their names.

    Args:
        kinds: A kind for each name, such as `{"greet": "turn"}`.
    """
    return lambda spans: [
        span.model_copy(update={"kind": kinds[span.name]}) if span.name in kinds else span
        for span in spans
    ]


def merged(spans: Sequence[Span], mapped: Iterable[Span]) -> list[Span]:
    """Takes what a mapper may change. A span or attribute that it left out stays."""
    changes = {(span.trace_id, span.span_id): span for span in mapped}
    return [_merged(span, changes.get((span.trace_id, span.span_id), span)) for span in spans]


def _merged(span: Span, mapped: Span) -> Span:
    if mapped.kind not in get_args(SpanKind):
        raise ValueError(f"the kind {mapped.kind!r} is none of {', '.join(get_args(SpanKind))}")
    attributes = span.attributes | mapped.attributes
    return span.model_copy(
        update={"kind": mapped.kind, "attributes": attributes, "call_id": mapped.call_id}
    )


def linked(span: Span, call_ids: Collection[str]) -> Span:
    """The span with `call_id` set only if it names one of these calls."""
    named = (span.call_id, *map(span.attributes.get, _CALL_ID_KEYS))
    call_id = next((id for id in named if isinstance(id, str) and id in call_ids), None)
    return span if call_id == span.call_id else span.model_copy(update={"call_id": call_id})


def trimmed(spans: Sequence[Span], limit: int) -> list[Span]:
    """At most `limit` spans, by starting time. `other` spans go first, the shortest of them first.

    A span whose parent goes is hung on its nearest remaining ancestor.
    """
    ranked = sorted(spans, key=lambda span: (span.kind == "other", span.start - span.end))
    gone = {span.span_id: span.parent_span_id for span in ranked[limit:]}
    return sorted((_rehung(span, gone) for span in ranked[:limit]), key=lambda span: span.start)


def _rehung(span: Span, gone: Mapping[str, str | None]) -> Span:
    parent, passed = span.parent_span_id, set()
    while parent and parent in gone and parent not in passed:
        passed.add(parent)
        parent = gone[parent]
    return span.model_copy(update={"parent_span_id": parent}) if passed else span
