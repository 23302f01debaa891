"""The prices bundled with genai-prices. It is slow to load, so its answers are kept on disk."""

import hashlib
import re
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING

from evalyard.model.base import StoredModel
from evalyard.model.usage import Price, Usage
from evalyard.runtime.root import evalyard_home

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceCalculation


class _Listing(StoredModel):
    """A name as genai-prices spells it. `model` is `None` for one that it lacks."""

    provider: str | None = None
    model: str | None = None
    flat: Price | None = None
    """The whole tariff of a short request, unless that depends on the time or has a fee."""
    flat_up_to: int | None = None
    """The prompt size at which the first long-context tier starts."""


class PriceList:
    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}

    def cost(self, usage: Usage, name: str) -> float | None:
        """The list price of this usage, or `None` for a model that is not listed."""
        if name not in self._listings:
            self._listings[name] = _remembered(name)
        listing = self._listings[name]
        if listing.model is None:
            return None
        # Long-context tiers go by the size of one request, so a total is priced as equal requests.
        requests = usage.requests or 1
        fresh, output, read, written = ((n or 0) / requests for n in _buckets(usage))
        is_short = listing.flat_up_to is None or fresh + read + written <= listing.flat_up_to
        if listing.flat and is_short:
            return at_price(usage, listing.flat)
        one = _calculate(listing.provider, listing.model, fresh, output, read, written)
        return float(one.total_price * requests)


def at_price(usage: Usage, price: Price) -> float:
    fallback = price.input_per_mtok
    rates = (fallback, price.output_per_mtok, price.cache_read_per_mtok, price.cache_write_per_mtok)
    buckets = zip(_buckets(usage), rates, strict=True)
    return sum((n or 0) * (fallback if rate is None else rate) for n, rate in buckets) / 1e6


def _buckets(usage: Usage) -> tuple[int | None, ...]:
    """In the order of `Price`'s fields."""
    cached = (usage.cache_read_tokens, usage.cache_write_tokens)
    return (usage.input_tokens, usage.output_tokens, *cached)


def _remembered(name: str) -> _Listing:
    """A release's list never changes, so what it says of a name holds between runs."""
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()
    file = evalyard_home() / "prices" / version("genai-prices") / digest
    with suppress(OSError, ValueError):
        return _Listing.model_validate_json(file.read_bytes())
    listing = _look_up(name)
    with suppress(OSError, ValueError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(listing.model_dump_json().encode())
    return listing


def _look_up(name: str) -> _Listing:
    for provider, model in _readings(name):
        try:
            empty = _calculate(provider, model, 0, 0, 0, 0)
        except LookupError:
            continue
        if empty.total_price or not _is_settled(empty.model):
            return _Listing(provider=provider, model=model)
        fields = Price.model_fields
        rates = {
            field: _calculate(provider, model, *(int(one == field) for one in fields)).total_price
            for field in fields
        }
        flat = Price(**{field: float(rate * 10**6) for field, rate in rates.items()})
        tiers = (getattr(rate, "tiers", ()) for rate in vars(empty.model_price).values())
        up_to = min((tier.start for steps in tiers for tier in steps), default=None)
        return _Listing(provider=provider, model=model, flat=flat, flat_up_to=up_to)
    return _Listing()


def _is_settled(model: "ModelInfo") -> bool:
    """Its price has no off-peak hours, and no change that is yet to come."""
    from genai_prices.types import StartDateConstraint

    dated = model.prices if isinstance(model.prices, list) else []
    return all(
        isinstance(one.constraint, StartDateConstraint) and one.constraint.active(datetime.now(UTC))
        for one in dated
        if one.constraint
    )


def _readings(name: str) -> list[tuple[str | None, str]]:
    """The ways to read a name such as `openai:gpt-5` or `gateway/anthropic/claude-haiku-4-5`."""
    provider, *rest = re.split("[/:]", name, maxsplit=1)
    if not rest:
        return [(None, name)]
    return [(provider, rest[0]), (None, name), *_readings(rest[0])]


def _calculate(provider: str | None, model: str, *buckets: float) -> "PriceCalculation":
    import genai_prices

    fresh, output, read, written = buckets
    usage = genai_prices.Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
    )
    return genai_prices.calc_price(usage, model, provider_id=provider)
