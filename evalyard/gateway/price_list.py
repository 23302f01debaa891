"""What genai-prices knows: its prices, and where each wire format reports its tokens.

The library takes half a second to load, so its answers are kept on disk.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, TypeVar

from evalyard.model.base import StoredModel
from evalyard.model.usage import Usage
from evalyard.runtime.root import evalyard_home

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceCalculation

Answer = TypeVar("Answer", bound=StoredModel)

_PROMPT = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
_UNITS = (*_PROMPT, "output_tokens", "cache_write_1h_tokens", "web_searches")
# Nobody else can serve these vendors' closed models, so an unlisted endpoint is a proxy for them.
_CLOSED_VENDORS = ("anthropic", "openai", "google", "x-ai", "aws")
_OPEN_WEIGHTS = re.compile("gpt-oss|gemma", re.IGNORECASE)
_SELF_HOSTED = re.compile(
    r"^(ollama|ollama_chat|hosted_vllm|vllm|lm_studio|lmstudio)[/:]"
    r"|:(latest|[\d.xe]+[bm]\b.*)$|\.gguf$",
    re.IGNORECASE,
)


class _Extractor(StoredModel):
    fields: list[tuple[list[str], str]]


class _Listing(StoredModel):
    """A name as genai-prices spells it. `model` is `None` for one that it lacks."""

    provider: str | None = None
    model: str | None = None
    rates: dict[str, float] | None = None
    """Dollars for one of each unit in a short request, unless there is a fee or a timetable."""
    rates_up_to: int | None = None
    """The prompt size at which the first long-context tier starts."""


class PriceList:
    """Looks each model up once for each endpoint."""

    def __init__(self) -> None:
        self._listings: dict[tuple[str, str | None], _Listing] = {}

    def cost(self, usage: Usage, name: str) -> float | None:
        """The list price of this usage, or `None` for a model that is not listed."""
        if name.endswith(":free"):
            return 0.0
        listing = self._listing(name, usage.endpoint)
        if listing.model is None:
            return None
        counts = {unit: getattr(usage, unit) or 0 for unit in _UNITS}
        prompt = sum(counts[unit] for unit in _PROMPT)
        # Long-context tiers go by the size of one request. A total is priced as equal requests,
        # and as short ones where their number is unknown.
        longest = listing.rates_up_to or prompt or 1
        requests = usage.requests or prompt // longest + 1
        if listing.rates and prompt / requests <= longest:
            return sum(counts[unit] * rate for unit, rate in listing.rates.items())
        share = {unit: count / requests for unit, count in counts.items()}
        return float(_calculate(listing.provider, listing.model, share).total_price * requests)

    def _listing(self, name: str, endpoint: str | None) -> _Listing:
        if (name, endpoint) not in self._listings:
            # No listed provider has a port, and a local server's may be new in each run.
            url = endpoint and re.sub(r":\d+(?=/|$)", "", endpoint, count=1)
            self._listings[name, endpoint] = _remembered(
                _Listing, ("rates", name, url), lambda: _look_up(name, url)
            )
        return self._listings[name, endpoint]


@cache
def usage_fields(provider: str, flavor: str) -> list[tuple[list[str], str]]:
    """The library's extractor for a wire format: each path in `usage`, and the unit it adds to."""

    def look_up() -> _Extractor:
        from genai_prices.data_snapshot import get_snapshot

        extractors = get_snapshot().find_provider(None, provider, None).extractors or ()
        [extractor] = [one for one in extractors if one.api_flavor == flavor]
        fields = []
        for mapping in extractor.mappings:
            if mapping.dest in _UNITS:
                path = [mapping.path] if isinstance(mapping.path, str) else mapping.path
                fields.append((list(map(str, path)), mapping.dest))
        return _Extractor(fields=fields)

    return _remembered(_Extractor, ("extractor", provider, flavor), look_up).fields


def _remembered(kind: type[Answer], question: object, look_up: Callable[[], Answer]) -> Answer:
    """A release's data never changes, so its answers hold between runs."""
    digest = hashlib.sha256(ascii(question).encode()).hexdigest()
    file = evalyard_home() / "prices" / version("genai-prices") / digest
    with suppress(OSError, ValueError):
        return kind.model_validate_json(file.read_bytes())
    answer = look_up()
    with suppress(OSError, ValueError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(answer.model_dump_json().encode())
    return answer


def _look_up(name: str, endpoint: str | None) -> _Listing:
    found = next(_candidates(name, endpoint), None)
    if found is None:
        return _Listing()
    model, empty = found
    provider = empty.provider.id
    tiers = (getattr(rate, "tiers", ()) for rate in vars(empty.model_price).values())
    up_to = min((tier.start for steps in tiers for tier in steps), default=None)
    if empty.total_price or not _is_settled(empty.model):
        return _Listing(provider=provider, model=model, rates_up_to=up_to)

    def price(*units: str) -> float:
        return float(_calculate(provider, model, dict.fromkeys(units, 1)).total_price)

    rates = {unit: price(unit) for unit in _UNITS if unit != "cache_write_1h_tokens"}
    # These tokens are among the cache writes already, so their rate is the surcharge.
    kept_longer = price("cache_write_tokens", "cache_write_1h_tokens")
    rates["cache_write_1h_tokens"] = kept_longer - rates["cache_write_tokens"]
    return _Listing(provider=provider, model=model, rates=rates, rates_up_to=up_to)


def _candidates(name: str, endpoint: str | None) -> Iterator[tuple[str, "PriceCalculation"]]:
    """The listed models that this name may mean at this endpoint, the likeliest first."""
    readings = _readings(name)
    if host := _provider_at(endpoint):
        for model in (name, *(model for _, model in readings)):
            with suppress(LookupError):
                yield model, _calculate(host, model, {})
    if _SELF_HOSTED.search(name):
        return
    for provider, model in (*readings, ("aws", readings[-1][1]), ("aws", name)):
        with suppress(LookupError):
            empty = _calculate(provider, model, {})
            seller = empty.provider.id
            if seller in _CLOSED_VENDORS:
                is_resold = not _OPEN_WEIGHTS.search(model)
            else:
                is_resold = provider == seller
            if endpoint is None or is_resold:
                yield model, empty


def _provider_at(endpoint: str | None) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    if endpoint:
        with suppress(LookupError):
            return get_snapshot().find_provider(None, None, endpoint).id
    return None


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
    # The `:0` that ends one of Bedrock's ids is its version.
    provider, *rest = re.split(r"/|:(?!\d+$)", name, maxsplit=1)
    if not rest:
        return [(None, name)]
    return [(provider, rest[0]), (None, name), *_readings(rest[0])]


def _calculate(provider: str | None, model: str, counts: Mapping[str, float]) -> "PriceCalculation":
    import genai_prices

    units = {"output_tokens": 0, **{unit: count for unit, count in counts.items() if count}}
    units["input_tokens"] = sum(counts.get(unit, 0) for unit in _PROMPT)
    return genai_prices.calc_price(genai_prices.Usage(**units), model, provider_id=provider)
