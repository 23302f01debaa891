from contextlib import ExitStack

import pytest

from evalyard import AgentContext
from evalyard.testing import ScriptedModel
from tests.adapters.shop import BILL


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted model, and points every SDK's default client at it."""
    with ExitStack() as stack:

        def start(script, usage=BILL):
            model = stack.enter_context(ScriptedModel(script, usage=usage))
            for vendor in ("OPENAI", "ANTHROPIC"):
                monkeypatch.setenv(f"{vendor}_BASE_URL", model.url)
                monkeypatch.setenv(f"{vendor}_API_KEY", "dummy-key-for-the-scripted-model")
            return model

        yield start


@pytest.fixture
def ctx():
    return AgentContext(eval_id="test", model="gpt-5.4-mini")
