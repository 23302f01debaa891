"""What makes a built-in agent of a program."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from evalyard.adapters.agent import Agent, SpanMapper
from evalyard.adapters.coding.program import prompt_with_files
from evalyard.adapters.coding.settings import ProgramSettings
from evalyard.adapters.context import AgentContext
from evalyard.adapters.tracing.options import Tracing
from evalyard.model.checking import build
from evalyard.model.settings import Installation
from evalyard.model.turn import Turn, TurnInput


@dataclass(frozen=True, kw_only=True)
class Program:
    """`files` gives its configuration and `skills_folder` is a path, both below HOME."""

    name: str
    installation: Callable[[str | None], Installation]
    files: Callable[[ProgramSettings, AgentContext], Mapping[str, str]]
    skills_folder: str
    run: Callable[[ProgramSettings, str, AgentContext], Awaitable[Turn]]
    tracing: Tracing
    span_mapper: SpanMapper

    def agent(self, factory: str, **given: Any) -> Agent:
        fields = {name: value for name, value in given.items() if value is not None}
        settings = build(ProgramSettings, factory, fields)

        async def setup(ctx: AgentContext) -> None:
            home = ctx.sandbox.home
            await ctx.sandbox.write_files(self.files(settings, ctx), target_dir=home)
            for skill in settings.skills:
                await ctx.sandbox.upload_directory(
                    skill, f"{home}/{self.skills_folder}/{skill.name}"
                )

        async def send(input: TurnInput, ctx: AgentContext) -> Turn:
            return await self.run(settings, await prompt_with_files(input, ctx), ctx)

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
            tracing=self.tracing,
            span_mapper=self.span_mapper,
        )
