"""The one reader of what a model call used: each wire format's counts as disjoint buckets."""

from collections.abc import Iterable, Sequence
from typing import Any

from evalyard.gateway.price_list import usage_fields
from evalyard.model.usage import Usage, total_usage
from evalyard.runtime.fields import first, get

_COUNTS = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("cache_write_1h_tokens", "web_searches"),
)
# The field that tells each wire format, and genai-prices' extractor for it. The first one wins.
_FORMATS = {
    "promptTokenCount": ("google", "default"),
    "prompt_tokens": ("openai", "chat"),
    "completion_tokens": ("openai", "chat"),
    "input_tokens_details": ("openai", "responses"),
    "input_tokens": ("anthropic", "default"),
    "output_tokens": ("anthropic", "default"),
}
# What DeepSeek, Moonshot and LiteLLM add to a chat completion, and the extractor lacks.
_CHAT_EXTRAS = (
    ("prompt_cache_hit_tokens", "cache_read_tokens"),
    ("cached_tokens", "cache_read_tokens"),
    ("cache_read_input_tokens", "cache_read_tokens"),
    ("cache_creation_input_tokens", "cache_write_tokens"),
    ("cache_creation_tokens", "cache_write_tokens"),
    ("prompt_tokens_details.cache_creation_tokens", "cache_write_tokens"),
    (
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        "cache_write_1h_tokens",
    ),
    ("server_tool_use.web_search_requests", "web_searches"),
)


def read_usage(
    usage: Any, model: str | None = None, *, endpoint: str | None = None, output: Any = None
) -> Usage | None:
    """What one request used, or `None` when the reply does not say.

    Args:
        usage: The reply's `usage` or `usageMetadata`, as a dict or an SDK's object, from chat
            completions, Responses, Anthropic Messages or Gemini.
        model: The model that answered.
        endpoint: The base URL that was asked, without its password or query.
        output: A Responses reply's items, which alone show its web searches.
    """
    whole = _request(usage, model, endpoint)
    if whole is None:
        return None
    if isinstance(output, list) and (searches := sum(map(_is_search, output))):
        whole = whole.model_copy(update={"web_searches": searches})
    # Anthropic's top level leaves out the iterations that compact the context or ask an advisor.
    # Claude Code's is the total of a turn, beside the iterations of only its last request.
    steps = get(usage, "iterations")
    steps = steps if isinstance(steps, list) else []
    iterated = combined(_request(step, get(step, "model") or model, endpoint) for step in steps)
    if iterated and _size(iterated) > _size(whole):
        iterated = total_usage([iterated, *remainder(whole, [iterated])])
        whole = iterated.model_copy(update={"requests": 1, "model": model, "endpoint": endpoint})
    billed = _billed(usage)
    return whole if billed is None else whole.model_copy(update={"cost_usd": billed})


def _request(usage: Any, model: str | None, endpoint: str | None) -> Usage | None:
    mark = next((field for field in _FORMATS if get(usage, field) is not None), None)
    if mark is None:
        return None
    counts: dict[str, int] = {}
    for path, unit in usage_fields(*_FORMATS[mark]):
        if (count := _count(get(usage, *path))) is not None:
            counts[unit] = counts.get(unit, 0) + count
    if mark == "prompt_tokens":
        for spelling, unit in _CHAT_EXTRAS:
            if not counts.get(unit) and (count := _count(get(usage, *spelling.split(".")))):
                counts[unit] = count
    prompt, output = counts.get("input_tokens"), counts.get("output_tokens")
    read, written = counts.get("cache_read_tokens"), counts.get("cache_write_tokens")
    total = _count(first(usage, "total_tokens", "totalTokenCount"))
    if total and prompt is not None:
        beyond = total - prompt - (output or 0)
        if beyond > 0 and beyond == (read or 0) + (written or 0):
            prompt += beyond  # A proxy's prompt count that leaves out the cache.
        elif beyond >= 0:
            output = total - prompt  # xAI and Gemini count reasoning only in the total.
    return inclusive_usage(
        prompt,
        output,
        read,
        written,
        model,
        cache_write_1h=counts.get("cache_write_1h_tokens"),
        web_searches=counts.get("web_searches"),
        endpoint=endpoint,
    )


def _is_search(item: Any) -> bool:
    """OpenAI bills a search, but not the opening of a page."""
    action = get(item, "action", "type")
    return get(item, "type") == "web_search_call" and action in (None, "search")


def _count(value: Any) -> int | None:
    return int(value) if _is_amount(value) else None


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < float("inf")


def _size(usage: Usage) -> int:
    return sum(getattr(usage, bucket) or 0 for bucket in _COUNTS[:4])


def _billed(usage: Any) -> float | None:
    """OpenRouter's `cost`. With the user's own provider key, that is only OpenRouter's fee."""
    cost, upstream = get(usage, "cost"), get(usage, "cost_details", "upstream_inference_cost")
    if not _is_amount(cost):
        return None
    own_key = get(usage, "is_byok")
    if not _is_amount(upstream):
        return None if own_key else float(cost)
    if own_key or (own_key is None and upstream > cost):
        return float(cost + upstream)
    return float(cost)


def inclusive_usage(
    prompt: int | None,
    output: int | None,
    cache_read: int | None,
    cache_write: int | None,
    model: str | None,
    *,
    cache_write_1h: int | None = None,
    web_searches: int | None = None,
    endpoint: str | None = None,
) -> Usage | None:
    """One request, from counts in which the prompt includes the cached tokens."""
    if not prompt and not output:  # Frameworks fill in zeros when the endpoint reports nothing.
        return None
    if cache_write_1h:
        cache_write = max(cache_write or 0, cache_write_1h)
    cached = (cache_read or 0) + (cache_write or 0)
    return Usage(
        input_tokens=None if prompt is None else max(prompt - cached, 0),
        output_tokens=output,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        cache_write_1h_tokens=cache_write_1h or None,
        web_searches=web_searches or None,
        requests=1,
        model=model,
        endpoint=endpoint,
    )


def combined(requests: Iterable[Usage | None]) -> Usage | None:
    """A turn's usage: unknown when any request's is, since a part would pass for the whole."""
    parts = list(requests)
    if not parts or any(part is None for part in parts):
        return None
    models = {part.model for part in parts if part}
    model = models.pop() if len(models) == 1 else None
    counts = ("input_tokens", "output_tokens")
    unknown = {name: None for name in counts if any(get(part, name) is None for part in parts)}
    return total_usage(parts).model_copy(update={"model": model, **unknown})


def remainder(total: Usage | None, requests: Sequence[Usage | None]) -> list[Usage]:
    """What a total holds beyond the requests that are known one by one, if anything."""
    if total is None:
        return []
    known = total_usage(requests)
    rest = {
        bucket: max(count - (getattr(known, bucket) or 0), 0)
        for bucket in _COUNTS
        if (count := getattr(total, bucket)) is not None
    }
    return [Usage.model_validate({**rest, "model": total.model})] if any(rest.values()) else []
