"""A trace as rows: each span below its parent, placed on one time axis."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from evalyard.model.evidence import Span


class Row(NamedTuple):
    """`left` and `width` are shares of the whole trace."""

    span: Span
    depth: int
    left: float
    width: float


class Waterfall(NamedTuple):
    duration_s: float
    rows: list[Row]


def waterfall(spans: Sequence[Span]) -> Waterfall:
    """Holds every span once, also one whose parent is missing or is its own descendant."""
    start = min((span.start for span in spans), default=0)
    duration = max((span.end for span in spans), default=0) - start
    scale = duration if duration > 0 else 1
    rows = [
        Row(span, depth, (span.start - start) / scale, max(span.end - span.start, 0) / scale)
        for span, depth in _depth_first(sorted(spans, key=lambda span: span.start))
    ]
    return Waterfall(duration, rows)


def _depth_first(spans: list[Span]) -> list[tuple[Span, int]]:
    known = {(span.trace_id, span.span_id) for span in spans}
    children = defaultdict(list)
    for index, span in enumerate(spans):
        parent = span.trace_id, span.parent_span_id
        children[parent if parent in known else None].append(index)
    placed: dict[int, tuple[Span, int]] = {}
    stack = [(index, 0) for index in reversed([*children[None], *range(len(spans))])]
    while stack:
        index, depth = stack.pop()
        if index not in placed:
            span = spans[index]
            placed[index] = span, depth
            below = children.pop((span.trace_id, span.span_id), [])
            stack.extend((child, depth + 1) for child in reversed(below))
    return list(placed.values())
