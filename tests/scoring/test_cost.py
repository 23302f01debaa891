import random
import subprocess
import sys

import pytest

from evalyard import Usage
from evalyard.gateway.cost import Prices
from evalyard.gateway.price_list import PriceList
from evalyard.model.usage import Price, total_usage

M = 10**6
EACH = Usage(input_tokens=M, output_tokens=M, cache_read_tokens=M, cache_write_tokens=M)
PRICING = {
    "acme/big": Price(input_per_mtok=1, output_per_mtok=10, cache_read_per_mtok=0),
    "acme/*": Price(input_per_mtok=2, output_per_mtok=20),
    "gpt-4o": Price(input_per_mtok=0, output_per_mtok=0),
}


def prompt(tokens, **fields):
    return Usage(input_tokens=tokens, output_tokens=0, **fields)


@pytest.mark.parametrize(
    ("usage", "model", "cost"),
    [
        (EACH, "acme/big", 12),
        (EACH, "acme/small", 26),
        (EACH, "gpt-4o", 0),
        (prompt(M, model="gpt-4o-2024-08-06"), "gpt-4o", 0),
        (prompt(M, cost_usd=0.5), "acme/big", 0.5),
        (prompt(M, cost_usd=0), "acme/big", 0),
        (prompt(100_000), "claude-sonnet-4-5", 0.3),
        (prompt(100_000), "anthropic/claude-sonnet-4-5", 0.3),
        (prompt(M, requests=1), "anthropic:claude-sonnet-4-5", 6),
        (prompt(M), "anthropic:claude-sonnet-4-5", 3),
        (total_usage([prompt(100_000)] * 10), "claude-sonnet-4-5", 3),
        (total_usage([prompt(M, model="acme/big"), prompt(M, model="acme/x")]), "acme/big", 3),
        (total_usage([prompt(M, model="acme/big"), prompt(M, model="unheard")]), "acme/big", None),
        (Usage(input_tokens=M), "acme/big", None),
        (None, "acme/big", None),
        (EACH, None, None),
    ],
)
def test_cost(home, usage, model, cost):
    assert Prices(PRICING, print).cost(usage, model) == pytest.approx(cost)


def test_an_unknown_model_is_warned_about_once(home):
    notices = []
    prices = Prices({}, notices.append)
    assert [prices.cost(EACH, "unheard") for _ in range(2)] == [None, None]
    assert len(notices) == 1 and "pricing={'unheard'" in notices[0]


def test_remembered_prices_are_the_librarys(home):
    import genai_prices
    from genai_prices.data import providers

    seeded, compared = random.Random(0), 0
    names = [(one.id, model.id) for one in providers for model in one.models]
    for provider, model in seeded.sample(names, 150) + [("anthropic", "claude-sonnet-4-5")] * 20:
        fresh, output, read, written = (seeded.choice([0, 7, 100_000, 100_001]) for _ in range(4))
        cached = {"cache_read_tokens": read, "cache_write_tokens": written}
        theirs = genai_prices.Usage(
            input_tokens=fresh + read + written, output_tokens=output, **cached
        )
        try:
            wanted = genai_prices.calc_price(theirs, model, provider_id=provider).total_price
        except LookupError:
            continue
        ours = Usage(input_tokens=fresh, output_tokens=output, requests=1, **cached)
        for _ in ("looked up", "remembered"):
            assert PriceList().cost(ours, f"{provider}/{model}") == pytest.approx(float(wanted))
        compared += 1
    assert compared > 150


def test_a_later_run_does_not_load_the_library(home):
    names = ["gpt-4o", "claude-sonnet-4-5", "unheard"]
    costs = [PriceList().cost(prompt(1000), name) for name in names]
    script = f"""
import sys
from evalyard import Usage
from evalyard.gateway.price_list import PriceList
usage = Usage(input_tokens=1000, output_tokens=0)
print([PriceList().cost(usage, name) for name in {names}], "genai_prices" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{costs} False\n"


def test_a_damaged_memory_is_looked_up_again(home):
    before = PriceList().cost(EACH, "gpt-4o")
    [file] = home.glob("prices/*/*")
    file.write_text(file.read_text()[:20])
    assert PriceList().cost(EACH, "gpt-4o") == before > 0
