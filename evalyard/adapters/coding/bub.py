"""bub, a small agent that works with any model provider."""

import json
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from evalyard.adapters.agent import Agent
from evalyard.adapters.coding.bub_parser import parse_bub
from evalyard.adapters.coding.builtin import Program
from evalyard.adapters.coding.installing import install_program, script
from evalyard.adapters.coding.model_access import ANTHROPIC, GEMINI, OPENAI
from evalyard.adapters.coding.program import run_program
from evalyard.adapters.coding.settings import ProgramSettings
from evalyard.adapters.context import AgentContext
from evalyard.adapters.tracing.options import Tracing
from evalyard.adapters.tracing.spans import kinds_by_name
from evalyard.model.errors import AgentError
from evalyard.model.turn import Turn

VERSION = "0.5.1"
_DRIVER = ".evalyard/bub_driver.py"
_PROVIDERS = {
    "openai": OPENAI.url,
    "anthropic": ANTHROPIC.url,
    "gemini": GEMINI.url,
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com",
}
# The interpreter of the `bub` on PATH. Where its path is long, the first line names a shell.
_FIND_PYTHON = """
bub=$(readlink -f "$(command -v bub)") || { echo "bub is not on PATH." >&2; exit 127; }
python=$(sed -n '1s/^#!\\(.*python.*\\)/\\1/p' "$bub")
python=${python:-${bub%/*}/python}
"""
_INSTALL = f"""
installed_version() {{ {_FIND_PYTHON} $python -c 'import bub; print(bub.__version__)'; }}
install() {{ install_python_tool "bub[trace]==$VERSION" 12; }}
"""


def bub_agent(
    *,
    version: str | None = None,
    api_key_env: str = "BUB_API_KEY",
    base_url: str | None = None,
    max_turns: int | None = None,
    skills: Sequence[str | Path] = (),
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    gateway: bool = True,
) -> Agent:
    """bub. Its model is written `provider:model`; with `base_url` the provider may be left out.

    Args:
        version: An exact version, which makes the agent's passes reusable.
        api_key_env: The name of this host's variable that holds the key.
        base_url: The model's endpoint, as seen from this host.
        max_turns: The most model calls for each send.
        skills: Folders that hold a `SKILL.md`, from the project root.
        args: More arguments for `bub run`.
        env: More variables for it.
        gateway: `False` puts the key in the sandbox, from where `base_url` is then reached.
    """
    return BUB.agent("bub_agent", locals())


async def _run(settings: ProgramSettings, prompt: str, ctx: AgentContext) -> Turn:
    ctx.session.capture(uuid.uuid4().hex)
    given = {
        "BUB_MODEL": _model(settings, ctx.model),
        "BUB_API_KEY": settings.key,
        "BUB_API_BASE": settings.base_url,
        "BUB_MAX_STEPS": settings.max_turns,
        "BUB_COMPLETION_ARGS": ctx.reasoning_effort
        and json.dumps({"reasoning_effort": ctx.reasoning_effort}),
        # A prompt that starts with the prefix, a comma by default, is run in a shell.
        "BUB_COMMAND_PREFIX": uuid.uuid4().hex,
    }
    driver = [f"{ctx.sandbox.home}/{_DRIVER}", str(ctx.session.id), *settings.args]
    return await run_program(
        ctx,
        ["sh", "-c", f'{_FIND_PYTHON} exec $python "$@"', "bub", *driver],
        name="bub",
        prompt=prompt,
        env=settings.env | {name: str(value) for name, value in given.items() if value},
        parse=lambda output: parse_bub(output.stdout),
    )


def _model(settings: ProgramSettings, model: str | None) -> str | None:
    if settings.base_url:
        return f"openai:{model}" if model and ":" not in model else model
    _require_own_key(settings, model)
    return model


def _default_url(settings: ProgramSettings, model: str | None) -> str:
    _require_own_key(settings, model)
    provider = model.partition(":")[0] if model else "openrouter"
    if provider not in _PROVIDERS:
        raise AgentError(
            f"The gateway has no address for {model}. Write it as provider:model, with one of "
            f"{', '.join(_PROVIDERS)}. For another provider, give bub_agent the base_url of its "
            "OpenAI-compatible API, or gateway=False."
        )
    return _PROVIDERS[provider]


def _require_own_key(settings: ProgramSettings, model: str | None) -> None:
    if model is None and settings.api_key_env not in ("BUB_API_KEY", "OPENROUTER_API_KEY"):
        raise AgentError(
            f"bub's default model is OpenRouter's, which would be sent {settings.api_key_env}. "
            'Give the experiment a model, such as model="openai:gpt-5".'
        )


BUB = Program(
    name="bub",
    installation=partial(install_program, "bub", default=VERSION, steps=_INSTALL),
    key_variable="BUB_API_KEY",
    url_variable="BUB_API_BASE",
    default_url=_default_url,
    files=lambda settings, ctx: {_DRIVER: script("bub_driver.py")},
    skills_folder=".agents/skills",
    run=_run,
    tracing=Tracing(),
    span_mapper=kinds_by_name({"invoke_agent bub": "turn"}),
)
