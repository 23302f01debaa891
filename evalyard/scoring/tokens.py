"""Each protocol's token counts as disjoint buckets."""

from collections.abc import Iterable, Sequence
from typing import Any

from evalyard.model.usage import Usage, total_usage
from evalyard.scoring.fields import first, get

BUCKETS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def inclusive_usage(
    prompt: int | None,
    output: int | None,
    cache_read: int | None,
    cache_write: int | None,
    model: str | None,
    cost_usd: float | None = None,
) -> Usage | None:
    """One request of a protocol whose prompt count includes the cached tokens."""
    if not prompt and not output:  # Frameworks fill in zeros when the endpoint reports nothing.
        return None
    cached = (cache_read or 0) + (cache_write or 0)
    return Usage(
        input_tokens=None if prompt is None else max(prompt - cached, 0),
        output_tokens=output,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        requests=1,
        cost_usd=cost_usd,
        model=model,
    )


def chat_usage(usage: Any, model: str | None) -> Usage | None:
    """OpenAI's `usage`, in chat completions or Responses. `cost` is what OpenRouter billed."""
    details = first(usage, "prompt_tokens_details", "input_tokens_details")
    cost = get(usage, "cost")
    return inclusive_usage(
        first(usage, "prompt_tokens", "input_tokens"),
        first(usage, "completion_tokens", "output_tokens"),
        get(details, "cached_tokens"),
        get(details, "cache_write_tokens"),
        model,
        cost if isinstance(cost, int | float) else None,
    )


def anthropic_usage(usage: Any, model: str | None) -> Usage | None:
    """Anthropic's buckets are disjoint already. Claude Code spells its totals in camel case."""
    if not usage:
        return None
    return Usage(
        input_tokens=first(usage, "input_tokens", "inputTokens"),
        output_tokens=first(usage, "output_tokens", "outputTokens"),
        cache_read_tokens=first(usage, "cache_read_input_tokens", "cacheReadInputTokens"),
        cache_write_tokens=first(usage, "cache_creation_input_tokens", "cacheCreationInputTokens"),
        requests=1,
        model=model,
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
        for bucket in BUCKETS
        if (count := getattr(total, bucket)) is not None
    }
    return [Usage.model_validate({**rest, "model": total.model})] if any(rest.values()) else []
