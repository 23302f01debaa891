"""Stand-ins for the providers' keys while a run is replayed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_KEY_VARIABLES = (
    *("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"),
    *("OPENROUTER_API_KEY", "DEEPSEEK_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "XAI_API_KEY"),
)


@contextmanager
def placeholder_keys() -> Iterator[None]:
    """An SDK's client cannot be made without a key, and a subprocess must not find a real one."""
    before = {name: os.environ[name] for name in _KEY_VARIABLES if name in os.environ}
    os.environ.update(dict.fromkeys(_KEY_VARIABLES, "no-key-in-a-replay"))
    try:
        yield
    finally:
        for name in _KEY_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)
