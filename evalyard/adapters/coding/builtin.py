"""What makes a built-in agent of a program."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from evalyard.adapters.agent import Agent, SpanMapper
from evalyard.adapters.coding.model_access import first_set, gateway_urls, sandbox_url
from evalyard.adapters.coding.program import prompt_with_files
from evalyard.adapters.coding.settings import ProgramSettings, with_tasks_servers
from evalyard.adapters.context import AgentContext
from evalyard.adapters.tracing.options import Tracing
from evalyard.model.checking import build
from evalyard.model.errors import AgentError, UsageError
from evalyard.model.settings import Installation
from evalyard.model.turn import Turn, TurnInput

if TYPE_CHECKING:
    from evalyard.sandboxes.sandbox import Sandbox

_COPY_SKILLS = 'mkdir -p "$2" && cp -R "$1"/. "$2"'


@dataclass(frozen=True, kw_only=True)
class Program:
    """`files` gives its configuration and `skills_folder` is a path, both below HOME.

    `files` and `run` get the settings as they hold in one sandbox, with the gateway's `base_url`.
    """

    name: str
    installation: Callable[[str | None], Installation]
    key_variable: str
    url_variable: str
    default_url: Callable[[ProgramSettings, str | None], str]
    """Where the program would send its calls for a model, given no base URL."""
    files: Callable[[ProgramSettings, AgentContext], Mapping[str, str]]
    skills_folder: str
    run: Callable[[ProgramSettings, str, AgentContext], Awaitable[Turn]]
    tracing: Tracing
    span_mapper: SpanMapper

    def agent(self, factory: str, given: Mapping[str, Any]) -> Agent:
        settings = self._settings(factory, given)
        in_sandbox: dict[Sandbox, ProgramSettings] = {}

        async def setup(ctx: AgentContext) -> None:
            in_sandbox[ctx.sandbox] = await self._set_up(settings, ctx)
            ctx.sandbox.resources.callback(in_sandbox.pop, ctx.sandbox, None)

        async def send(input: TurnInput, ctx: AgentContext) -> Turn:
            return await self.run(in_sandbox[ctx.sandbox], await prompt_with_files(input, ctx), ctx)

        return Agent(
            kind="sandbox",
            name=self.name,
            send=send,
            setup=setup,
            revision=settings.version,
            revision_needs_model=True,
            options=settings.options,
            installation=self.installation(settings.version),
            preflight=partial(settings.check, factory),
            bypasses_gateway=not settings.gateway,
            tracing=self.tracing,
            span_mapper=self.span_mapper,
        )

    def _settings(self, factory: str, given: Mapping[str, Any]) -> ProgramSettings:
        fields = {name: value for name, value in given.items() if value is not None}
        settings = build(ProgramSettings, factory, fields)
        for variable, keyword in (
            (self.key_variable, "api_key_env"),
            (self.url_variable, "base_url"),
        ):
            if variable in settings.env:
                raise UsageError(f"{factory}: env= cannot set {variable}. Use {keyword}=.")
        # A key that belongs to the service in the program's own variable must go only there.
        base_url = settings.base_url or first_set([self.url_variable])
        return build(ProgramSettings, factory, fields | {"base_url": base_url})

    async def _set_up(self, settings: ProgramSettings, ctx: AgentContext) -> ProgramSettings:
        from evalyard.gateway.messages import Endpoint

        sandbox = ctx.sandbox
        base_url = settings.base_url or await sandbox_url(ctx, [self.url_variable])
        if settings.gateway:
            base_url = base_url or self.default_url(settings, ctx.model)
            [base_url] = await gateway_urls(ctx, [Endpoint(base_url, settings.api_key_env)])
        servers = with_tasks_servers(settings.mcp_servers, sandbox)
        settings = settings.model_copy(update={"base_url": base_url, "mcp_servers": servers})
        await sandbox.write_files(self.files(settings, ctx), target_dir=sandbox.home)
        skills = f"{sandbox.home}/{self.skills_folder}"
        for folder in sandbox.skills_dirs:
            copied = await sandbox.run_command("sh", ["-c", _COPY_SKILLS, "sh", folder, skills])
            if copied.exit_code:
                raise AgentError(f"The task's skills cannot be read: {copied.stderr.strip()}")
        for skill in settings.skills:
            await sandbox.upload_directory(skill, f"{skills}/{skill.name}")
        return settings
