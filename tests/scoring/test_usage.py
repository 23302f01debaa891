"""Each provider's way of reporting what a call used, and what that costs."""

import subprocess
import sys

import pytest
from anthropic.types.beta import BetaUsage
from openai.types import CompletionUsage

from evalyard import Usage
from evalyard.adapters import from_anthropic_message, from_chat_completion, from_responses
from evalyard.adapters.coding.acp_parser import prompt_usage
from evalyard.gateway.cost import Prices
from evalyard.gateway.tokens import read_usage

LOCAL = "http://127.0.0.1:11434/v1"


def chat(model="m", **usage):
    usage = CompletionUsage.construct(**{"prompt_tokens": 100, "completion_tokens": 10, **usage})
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    return from_chat_completion({"model": model, "choices": [choice], "usage": usage}).usage


def claude(**usage):
    usage = BetaUsage.construct(**{"input_tokens": 0, "output_tokens": 0, **usage})
    message = {"model": "claude-opus-4-6", "content": "Hi", "usage": usage}
    return from_anthropic_message(message).usage


def cost(usage, model=None):
    return Prices({}, print).cost(usage, model)


@pytest.mark.parametrize(
    ("fields", "billed"),
    [
        ({"cost": 0}, 0.225),
        ({"cost": 0.01, "is_byok": True}, 0.235),
        ({"cost": 0.225, "is_byok": False}, 0.225),
        ({"cost": 0.225}, 0.225),
    ],
)
def test_openrouter_with_ones_own_key(fields, billed):
    usage = chat(cost_details={"upstream_inference_cost": 0.225}, **fields)
    assert cost(usage) == pytest.approx(billed)


@pytest.mark.parametrize(
    ("fields", "buckets"),
    [
        ({"total_tokens": 5110}, (100, 5010, None, None)),
        ({"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 4}}, (100, 10)),
        ({"prompt_cache_hit_tokens": 60}, (40, 10, 60, None)),
        ({"prompt_cache_hit_tokens": 60, "prompt_tokens_details": {"cached_tokens": 60}}, (40, 10)),
        ({"prompt_tokens_details": {"cache_creation_tokens": 30}}, (70, 10, None, 30)),
        ({"total_tokens": 610, "cache_read_input_tokens": 500}, (100, 10, 500, None)),
        ({"completion_tokens": "many"}, (100, None)),
    ],
)
def test_chat_buckets(fields, buckets):
    usage = chat(**fields)
    cached = (usage.cache_read_tokens, usage.cache_write_tokens)
    assert (usage.input_tokens, usage.output_tokens, *cached)[: len(buckets)] == buckets


def test_gemini_counts_thoughts_as_output():
    counts = {"promptTokenCount": 100, "candidatesTokenCount": 10, "thoughtsTokenCount": 5000}
    usage = read_usage(counts | {"cachedContentTokenCount": 60, "totalTokenCount": 5110})
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (40, 5010, 60)


def test_compaction_is_paid_for():
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 0},
        {"type": "message", "input_tokens": 23_000, "output_tokens": 0},
    ]
    searches = {"web_search_requests": 1}
    usage = claude(input_tokens=23_000, iterations=iterations, server_tool_use=searches)
    assert (usage.input_tokens, usage.requests) == (203_000, 1)
    assert cost(usage) == pytest.approx(1.015 + 0.01)
    assert claude(input_tokens=50_000, iterations=iterations[1:]).input_tokens == 50_000


@pytest.mark.parametrize(("kept", "dollars"), [("1h", 1.0), ("5m", 0.625)])
def test_a_cache_write_is_priced_by_how_long_it_is_kept(kept, dollars):
    split = {f"ephemeral_{kept}_input_tokens": 100_000}
    usage = claude(cache_creation_input_tokens=100_000, cache_creation=split)
    assert cost(usage) == pytest.approx(dollars)


def test_web_searches_are_paid_for():
    searched = claude(input_tokens=1000, server_tool_use={"web_search_requests": 5})
    assert cost(searched) - cost(claude(input_tokens=1000)) == pytest.approx(0.05)
    call = {"type": "web_search_call", "id": "w", "status": "completed"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    assert from_responses({"output": [call, call], "usage": usage}).usage.web_searches == 2


def test_an_acp_turn_is_not_one_long_request():
    counts = {"inputTokens": 1_700_000, "outputTokens": 20_000}
    assert cost(prompt_usage(counts, "claude-sonnet-4-5", None)) == pytest.approx(5.1 + 0.3)


@pytest.mark.parametrize(
    ("model", "endpoint", "dollars"),
    [
        ("deepseek-r1:8b", LOCAL, None),
        ("deepseek-r1:8b", None, None),
        ("ollama/deepseek-r1", None, None),
        ("deepseek-r1", LOCAL, None),
        ("deepseek-ai/DeepSeek-R1", LOCAL, None),
        ("openai/gpt-oss-120b", LOCAL, None),
        ("deepseek/deepseek-r1:free", None, 0),
        ("deepseek/deepseek-r1:free", "https://openrouter.ai/api/v1", 0),
        ("claude-sonnet-4-5", LOCAL, 0.3),
        ("claude-sonnet-4-5", "https://api.anthropic.com", 0.3),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 0.33),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 0.33),
        ("global.anthropic.claude-opus-4-6-v1", LOCAL, 0.5),
    ],
)
def test_a_price_goes_by_endpoint_and_name(model, endpoint, dollars):
    usage = Usage(input_tokens=100_000, output_tokens=0, endpoint=endpoint)
    assert cost(usage, model) == pytest.approx(dollars)


def test_a_listed_host_has_its_own_price_for_open_weights():
    import genai_prices

    name, theirs = "openai/gpt-oss-120b", genai_prices.Usage(input_tokens=1000)
    usage = Usage(input_tokens=1000, output_tokens=0, endpoint="https://api.groq.com/openai/v1")
    listed = genai_prices.calc_price(theirs, name, provider_id="groq").total_price
    assert cost(usage, name) == pytest.approx(float(listed))


def test_a_later_run_reads_usage_without_loading_the_library(home):
    script = """
import sys
from evalyard.gateway.tokens import read_usage
print(read_usage({"prompt_tokens": 7}).input_tokens, "genai_prices" in sys.modules)
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[1] == "7 False\n"
