"""Any program as an agent."""

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, InstanceOf, StrictBool, field_validator

from evalyard.adapters.agent import Agent, Hook
from evalyard.adapters.coding.model_access import (
    PLACEHOLDER_KEY,
    VENDORS,
    Vendor,
    first_set,
    gateway_urls,
    sandbox_url,
)
from evalyard.adapters.coding.program import ending, prompt_with_files, run_program
from evalyard.adapters.coding.settings import require_keys
from evalyard.adapters.coding.transcript import ProgramOutput, Reading, status_of
from evalyard.adapters.context import AgentContext
from evalyard.adapters.converters.turns import said
from evalyard.adapters.tracing.options import Tracing
from evalyard.model.base import InputModel
from evalyard.model.checking import build
from evalyard.model.events import ErrorEvent
from evalyard.model.settings import Installation
from evalyard.model.turn import Turn, TurnInput
from evalyard.runtime.digest import digest
from evalyard.runtime.secrets import block_named, read_secret
from evalyard.sandboxes.backends.options import Variables

if TYPE_CHECKING:
    from evalyard.gateway.messages import Endpoint
    from evalyard.sandboxes.sandbox import Sandbox

RunTurn = Callable[[TurnInput, AgentContext, dict[str, str]], Awaitable[Turn]]
"""Runs one turn, given the program's variables."""

_NOT_STARTED = (126, 127)


def _below_home(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError("Give a path below the sandbox's HOME, such as '.config/agent.toml'")
    return path.removeprefix("~/")


def _variable(key: str) -> str:
    """In which the program gets it: the Secret block `openai-api-key` is `OPENAI_API_KEY`."""
    block = block_named(key)
    return block.upper().replace("-", "_") if block else key


class CommandSettings(InputModel):
    """What is said of a program that Evalyard does not know."""

    argv: Annotated[list[str], Field(min_length=1)]
    name: str | None = None
    revision: str | None = None
    env: Variables = Field(default_factory=dict)
    api_key_env: list[str] = Field(default_factory=list)
    install: str | None = None
    files: dict[Annotated[str, AfterValidator(_below_home)], str] = Field(default_factory=dict)
    gateway: StrictBool = True
    tracing: InstanceOf[Tracing] | None = Field(default=None, exclude=True)

    @field_validator("api_key_env", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @property
    def title(self) -> str:
        return self.name or self.argv[0].rpartition("/")[2]

    @property
    def vendors(self) -> list[Vendor]:
        """Those whose key or base URL it is given, and whose calls pass through the gateway."""
        named = {*map(_variable, self.api_key_env), *self.env} if self.gateway else set()
        return [
            it for it in VENDORS if named & {*map(_variable, self._keys_for(it)), *it.url_variables}
        ]

    def _keys_for(self, vendor: Vendor) -> list[str]:
        return [name for name in self.api_key_env if _variable(name) in vendor.key_variables]

    async def variables(self, ctx: AgentContext) -> dict[str, str]:
        """The program's variables in this sandbox, to which it opens the gateway."""
        variables = self.env | {_variable(key): read_secret(key) or "" for key in self.api_key_env}
        if self.vendors:
            endpoints = [await self._endpoint(vendor, ctx) for vendor in self.vendors]
            for vendor, url in zip(self.vendors, await gateway_urls(ctx, endpoints), strict=True):
                variables |= dict.fromkeys(map(_variable, self._keys_for(vendor)), PLACEHOLDER_KEY)
                variables |= dict.fromkeys(vendor.url_variables, url)
        return variables

    async def _endpoint(self, vendor: Vendor, ctx: AgentContext) -> "Endpoint":
        from evalyard.gateway.messages import Endpoint

        url = (
            first_set(vendor.url_variables, self.env)
            or await sandbox_url(ctx, vendor.url_variables)
            or first_set(vendor.url_variables)
            or vendor.url
        )
        keys = self._keys_for(vendor)
        return Endpoint(url, keys[0]) if keys else Endpoint(url, auth="caller")

    def agent(self, factory: str, run: RunTurn, teardown: Hook | None = None) -> Agent:
        in_sandbox: dict[Sandbox, dict[str, str]] = {}

        async def setup(ctx: AgentContext) -> None:
            in_sandbox[ctx.sandbox] = await self.variables(ctx)
            ctx.sandbox.resources.callback(in_sandbox.pop, ctx.sandbox, None)
            if self.files:
                await ctx.sandbox.write_files(self.files, target_dir=ctx.sandbox.home)

        async def send(input: TurnInput, ctx: AgentContext) -> Turn:
            return await run(input, ctx, in_sandbox[ctx.sandbox])

        return Agent(
            kind="sandbox",
            name=self.title,
            send=send,
            setup=setup,
            teardown=teardown,
            revision=self.revision,
            tracing=self.tracing,
            options={"settings": digest(self.model_dump_json())},
            installation=Installation(name=self.title, script=self.install)
            if self.install
            else None,
            preflight=lambda backend: require_keys(factory, self.api_key_env),
            bypasses_gateway=not self.gateway or bool(self.api_key_env and not self.vendors),
        )


def command_agent(
    argv: Sequence[str],
    *,
    name: str | None = None,
    revision: str | None = None,
    env: Mapping[str, str] | None = None,
    api_key_env: str | Sequence[str] = (),
    install: str | None = None,
    files: Mapping[str, str] | None = None,
    tracing: Tracing | None = None,
    gateway: bool = True,
) -> Agent:
    """An agent for any program. It runs once for each turn, and what it prints is the reply.

    Args:
        argv: The program and its arguments. The prompt is on its standard input.
        name: The agent's name in the results.
        revision: The program's version. Passes are reused only when it is stated.
        env: Variables for the program.
        api_key_env: The names of this host's variables that hold its keys.
        install: Bash that installs the program under `$PREFIX`, once for each image.
        files: The text for each path, written below the sandbox's `HOME`.
        tracing: Has its OpenTelemetry traces collected.
        gateway: Keeps the keys of OpenAI, Anthropic and Gemini on this host, and points the usual
            base-URL variables at the gateway. False passes everything on as it is.
    """
    fields = {name: value for name, value in locals().items() if value is not None}
    settings = build(CommandSettings, "command_agent", fields)

    async def run(input: TurnInput, ctx: AgentContext, variables: dict[str, str]) -> Turn:
        ctx.session.capture(str(uuid.uuid4()))
        told = {
            "EVALYARD_MODEL": ctx.model,
            "EVALYARD_REASONING_EFFORT": ctx.reasoning_effort,
            "EVALYARD_SESSION_ID": ctx.session.id,
        }
        return await run_program(
            ctx,
            settings.argv,
            prompt=await prompt_with_files(input, ctx),
            env=variables | {name: value for name, value in told.items() if value},
            parse=_parse,
        )

    return settings.agent("command_agent", run)


def _parse(output: ProgramOutput) -> Reading:
    events = said(output.stdout.strip())
    if output.exit_code:
        problem = f"The program exited with code {output.exit_code}. {ending(output.stderr)}"
        events.append(ErrorEvent(message=problem))
    status = status_of(failed=output.exit_code != 0)
    turn = Turn(status=status, events=tuple(events), events_complete=False)
    return Reading(turn, finished=output.exit_code not in _NOT_STARTED)
