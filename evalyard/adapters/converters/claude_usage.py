"""The tokens of one turn of Claude Code.

Its messages give each request's exact input but only the opening of its output, and its results
give exact totals. Its dollar figures are estimates from list prices, so they are not `cost_usd`.
"""

import re
from collections.abc import Iterable
from typing import Any

from evalyard.gateway.tokens import combined, read_usage, remainder
from evalyard.model.usage import Usage, total_usage
from evalyard.runtime.fields import first, get

_THIS_TURN = "model_usage_since_last_result"


def turn_usage(messages: list[Any], results: list[Any]) -> Usage | None:
    requests = _requests(messages)
    totals = _totals(messages, results, requests)
    if not totals:
        return None
    parts: list[Usage] = []
    for total in totals:
        own = [one for one in requests if one.model == total.model or len(totals) == 1]
        parts += own + remainder(total, own)
    return combined(parts)


def _requests(messages: list[Any]) -> list[Usage]:
    """Each content block comes as a message of its own, which repeats the request's usage."""
    requests = {}
    for message in messages:
        body = get(message, "message") or message
        model = get(body, "model")
        if model not in (None, "<synthetic>") and (request := first(body, "id", "message_id")):
            requests[request] = read_usage(get(body, "usage"), model)
    return [usage for usage in requests.values() if usage]


def _totals(messages: list[Any], results: list[Any], requests: list[Usage]) -> list[Usage]:
    """One total for each model, or none where they cannot be known."""
    if any(get(result, _THIS_TURN) for result in results):
        return _by_model([get(result, _THIS_TURN) for result in results])
    if results and any(get(message, "parent_tool_use_id") for message in messages):
        return _session_totals(messages, results[-1], requests)
    main = combined(read_usage(get(result, "usage")) for result in results)
    model = requests[0].model if requests else None
    return [main.model_copy(update={"model": model})] if main else []


def _session_totals(messages: list[Any], result: Any, requests: list[Usage]) -> list[Usage]:
    """The SDK's objects count subagents only in a total for the whole session.

    That is this turn's total when it has no input beyond this turn's requests, of which a
    subagent's last may show only in its report.
    """
    session = _by_model([first(result, "model_usage", "modelUsage")])
    reports = [read_usage(get(one, "tool_use_result", "usage"), None) for one in messages]
    this_turn = _prompt_size(requests), _prompt_size([*requests, *reports])
    return session if _prompt_size(session) in this_turn else []


def _by_model(reports: list[Any]) -> list[Usage]:
    parts: dict[str, list[Usage | None]] = {}
    for report in reports:
        for model, usage in (report or {}).items():
            parts.setdefault(model, []).append(read_usage(_as_anthropic(usage), model))
    return [total for usages in parts.values() if (total := combined(usages))]


def _as_anthropic(totals: Any) -> dict[str, Any]:
    """Claude Code spells its totals in camel case."""
    usage = {re.sub("(?=[A-Z])", "_", name).lower(): count for name, count in totals.items()}
    return usage | {"server_tool_use": {"web_search_requests": usage.get("web_search_requests")}}


def _prompt_size(usages: Iterable[Usage | None]) -> int:
    total = total_usage(usages)
    return sum(
        filter(None, [total.input_tokens, total.cache_read_tokens, total.cache_write_tokens])
    )
