"""Runs one turn of a program in the sandbox."""

import base64
import inspect
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from evalyard.adapters.coding.transcript import ProgramOutput, Reading
from evalyard.adapters.context import AgentContext
from evalyard.model.errors import AgentError, SandboxError
from evalyard.model.turn import Turn, TurnInput
from evalyard.runtime.secrets import clip, mask

Parser = Callable[[ProgramOutput], Reading | Awaitable[Reading]]

MAX_OUTPUT = 256 * 2**20


async def run_program(
    ctx: AgentContext,
    argv: Sequence[str],
    *,
    prompt: str,
    parse: Parser,
    env: Mapping[str, str] | None = None,
    name: str | None = None,
) -> Turn:
    """Runs a program in the workdir for one turn, and parses its output.

    Whatever happens, the turn so far is kept. On a timeout the program first gets SIGINT, so that
    it can report its usage. A program that ends without marking its end raises `AgentError`.

    Args:
        ctx: The context that `send` was given.
        argv: The program and its arguments.
        prompt: The text for its standard input.
        parse: Turns its `ProgramOutput` into a `Reading`.
        env: More variables for it.
        name: What errors call it.
    """
    name = name or argv[0]
    stdout = bytearray()

    def hold(chunk: bytes) -> None:
        if len(stdout) <= MAX_OUTPUT:
            stdout.extend(chunk)

    async def read(stderr: str = "", exit_code: int | None = None) -> Reading:
        parsed = parse(ProgramOutput(stdout.decode(errors="replace"), stderr, exit_code))
        reading = await parsed if inspect.isawaitable(parsed) else parsed
        ctx.keep(reading.turn)
        ctx.session.capture(reading.session_id)
        return reading

    try:
        result = await ctx.sandbox.run_command(
            argv[0],
            argv[1:],
            env={**trace_env(ctx), **(env or {})},
            stdin=prompt.encode(errors="replace"),
            on_output=hold,
            stream=True,
            interrupt=True,
        )
    except BaseException:
        with suppress(SandboxError):
            await read()
        raise
    reading = await read(result.stderr, result.exit_code)
    if len(stdout) > MAX_OUTPUT:
        raise AgentError(f"{name} printed more than {MAX_OUTPUT // 2**20} MiB in one turn.")
    if reading.error:
        raise reading.error
    if not reading.finished:
        raise AgentError(
            f"{name} exited with code {result.exit_code} before it finished its turn. "
            f"{ending(result.stderr or result.stdout)}"
        )
    return reading.turn


def trace_env(ctx: AgentContext) -> dict[str, str]:
    """The exporter's variables and this turn's `TRACEPARENT`, if the attempt is traced."""
    if ctx.telemetry is None:
        return {}
    return ctx.telemetry.env | {name.upper(): it for name, it in ctx.telemetry.headers.items()}


async def prompt_with_files(input: TurnInput, ctx: AgentContext) -> str:
    """Uploads a message's attachments outside the workdir, and returns its text with their paths.

    Args:
        input: The message that `send` was given.
        ctx: The context that `send` was given.
    """
    lines = [input.text]
    for file in input.files or ():
        path = private_path(ctx, uuid.uuid4().hex, PurePosixPath(file.filename or "file").name)
        await ctx.sandbox.upload_file(path, base64.b64decode(file.data_base64))
        lines.append(f"Attached file ({file.mime_type}): {path}")
    return "\n\n".join(filter(None, lines))


def private_path(ctx: AgentContext, *parts: str) -> str:
    """A place for an adapter's own files, which the diff never sees."""
    return "/".join((ctx.sandbox.home, ".evalyard", *parts))


def ending(output: str) -> str:
    """The last lines of a program's output, where it says what went wrong."""
    lines = mask(output).strip().split("\n")[-10:]
    return "\n".join(clip(line, 400) for line in lines) or "It printed nothing."
