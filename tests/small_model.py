"""A real, tiny model behind a real model server. It talks nonsense, so test plumbing with it."""

import os

import pytest


@pytest.fixture(scope="session")
def small_model():
    """The base URL of llama.cpp's server with SmolLM2-135M-Instruct, which takes any model name.

    It calls a tool that takes `order` when asked "Where is order 42?", and answers a judge's
    `select_choice`. A reply has at most 120 tokens, and a prompt about 2,000.
    """
    url = os.environ.get("EVALYARD_TEST_MODEL_URL")
    if not url:
        pytest.skip("EVALYARD_TEST_MODEL_URL does not name a model server")
    return url
