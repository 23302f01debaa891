"""The prices bundled with genai-prices, which is slow to load and so is loaded only when needed."""

import hashlib
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from evalyard.model.usage import Usage
from evalyard.runtime.root import evalyard_home

Listing = tuple[str | None, str]
"""The provider, if the name has one, and the model as genai-prices spells them."""


class PriceList:
    def __init__(self) -> None:
        self._listings: dict[str, Listing | None] = {}

    def cost(self, usage: Usage, name: str) -> float | None:
        """The list price of this usage, or `None` for a model that is not listed."""
        if name not in self._listings:
            self._listings[name] = _look_up(name)
        listing = self._listings[name]
        return None if listing is None else _price(usage, listing)


def _look_up(name: str) -> Listing | None:
    # A release's list never changes, so a name that it lacks is remembered between runs.
    mark = _unlisted_mark(name)
    with suppress(OSError):
        if mark.exists():
            return None
    for listing in _readings(name):
        with suppress(LookupError):
            _price(Usage(), listing)
            return listing
    with suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return None


def _unlisted_mark(name: str) -> Path:
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()
    return evalyard_home() / "unpriced" / version("genai-prices") / digest


def _readings(name: str) -> list[Listing]:
    """The ways to read a name such as `openai:gpt-5` or `gateway/anthropic/claude-haiku-4-5`."""
    provider, *rest = re.split("[/:]", name, maxsplit=1)
    if not rest:
        return [(None, name)]
    return [(provider, rest[0]), (None, name), *_readings(rest[0])]


def _price(usage: Usage, listing: Listing) -> float:
    import genai_prices

    # Long-context tiers go by the size of one request, so a total is priced as equal requests.
    requests = usage.requests or 1
    fresh, read, written, output = (
        (tokens or 0) / requests
        for tokens in (
            usage.input_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.output_tokens,
        )
    )
    one = genai_prices.Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
    )
    provider, model = listing
    return float(genai_prices.calc_price(one, model, provider_id=provider).total_price * requests)
