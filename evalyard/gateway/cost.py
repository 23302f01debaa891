"""What tokens cost: the user's prices first, then genai-prices, offline."""

import re
from collections.abc import Callable, Mapping, Sequence

from evalyard.gateway.price_list import PriceList
from evalyard.model.usage import Price, Usage


class Prices:
    """One per run, so that an unknown model is warned about once."""

    def __init__(self, pricing: Mapping[str, Price], notice: Callable[[str], None]) -> None:
        self.notice = notice
        self._pricing = pricing
        self._listed = PriceList()
        self._warned: set[str] = set()

    def cost(self, usage: Usage | None, model: str | None) -> float | None:
        """What was billed, else an estimate, else `None`. `model` is the one that was asked for."""
        if usage is None or usage.cost_usd is not None:
            return None if usage is None else usage.cost_usd
        requests = usage.per_request or (usage,)
        several_models = len({request.model for request in requests} - {None}) > 1
        total = 0.0
        for request in requests:
            answered = request.model or usage.model
            if usage.endpoint and not request.endpoint:
                request = request.model_copy(update={"endpoint": usage.endpoint})
            # The name asked for is an alias of the model that answered, but not of a helper model.
            helper = several_models and answered and model and _bare(model) not in answered
            names = [name for name in (answered, None if helper else model) if name]
            if (cost := self._request_cost(request, names)) is None:
                return None
            total += cost
        return total

    def _request_cost(self, usage: Usage, names: Sequence[str]) -> float | None:
        if usage.cost_usd is not None:
            return usage.cost_usd
        if usage.input_tokens is None or usage.output_tokens is None or not names:
            return None
        for key in (*names, *map(_wildcard, names)):
            if key in self._pricing:
                return _at_price(usage, self._pricing[key])
        for name in names:
            if (cost := self._listed.cost(usage, name)) is not None:
                return cost
        self._warn(names[0])
        return None

    def _warn(self, name: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            self.notice(
                f"No price is known for the model {name!r}, so its cost is unknown. Set one with "
                f"define_config(pricing={{{name!r}: "
                "{'input_per_mtok': ..., 'output_per_mtok': ...}})."
            )


def _at_price(usage: Usage, price: Price) -> float:
    fallback = price.input_per_mtok
    buckets = (
        (usage.input_tokens, price.input_per_mtok),
        (usage.output_tokens, price.output_per_mtok),
        (usage.cache_read_tokens, price.cache_read_per_mtok),
        (usage.cache_write_tokens, price.cache_write_per_mtok),
    )
    return sum((n or 0) * (fallback if rate is None else rate) for n, rate in buckets) / 1e6


def _bare(name: str) -> str:
    return re.split("[/:]", name)[-1]


def _wildcard(name: str) -> str:
    return re.split("[/:]", name)[0] + "/*"
