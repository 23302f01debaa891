"""Tokens and money. An unknown number is `None`, never 0."""

from collections.abc import Iterable
from typing import Annotated, TypeVar

from pydantic import Field, NonNegativeInt

from evalyard.model.base import InputModel

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Number = TypeVar("Number", int, float)


class Usage(InputModel):
    """The tokens and the cost of a turn. Leave out what is unknown. No token counts twice.

    Args:
        input_tokens: Tokens read, without cached ones.
        output_tokens: Tokens written, with reasoning.
        cache_read_tokens: Tokens read from the provider's cache.
        cache_write_tokens: Tokens written to that cache.
        cache_write_1h_tokens: The part of the cache writes that is kept for an hour.
        web_searches: Searches that the provider ran.
        requests: The number of model calls.
        cost_usd: What was billed, never an estimate.
        model: The model that answered.
        endpoint: The base URL that was asked, which bears on the price.
        per_request: Each call's own usage, because long-context prices depend on one call's size.
    """

    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    cache_read_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None
    cache_write_1h_tokens: NonNegativeInt | None = None
    web_searches: NonNegativeInt | None = None
    requests: NonNegativeInt | None = None
    cost_usd: Dollars | None = None
    model: str | None = None
    endpoint: str | None = None
    per_request: tuple["Usage", ...] = ()


class Price(InputModel):
    """US dollars per million tokens. A missing cache price falls back to the input price."""

    input_per_mtok: Dollars
    output_per_mtok: Dollars
    cache_read_per_mtok: Dollars | None = None
    cache_write_per_mtok: Dollars | None = None


def sum_known(values: Iterable[Number | None]) -> Number | None:
    """The sum of the values that are known, or `None` when none is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def total_usage(usages: Iterable[Usage | None]) -> Usage:
    """Sums each bucket. The billed cost is known only when every part has one."""
    parts = [usage for usage in usages if usage is not None]
    if len(parts) == 1:
        return parts[0]
    billed = [part.cost_usd for part in parts]
    return Usage(
        input_tokens=sum_known(part.input_tokens for part in parts),
        output_tokens=sum_known(part.output_tokens for part in parts),
        cache_read_tokens=sum_known(part.cache_read_tokens for part in parts),
        cache_write_tokens=sum_known(part.cache_write_tokens for part in parts),
        cache_write_1h_tokens=sum_known(part.cache_write_1h_tokens for part in parts),
        web_searches=sum_known(part.web_searches for part in parts),
        requests=sum_known(part.requests for part in parts),
        cost_usd=None if None in billed else sum_known(billed),
        per_request=tuple(one for part in parts for one in part.per_request or (part,)),
    )
