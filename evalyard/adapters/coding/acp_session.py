"""One conversation with a program that speaks the Agent Client Protocol."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from acp import PROTOCOL_VERSION

from evalyard.adapters.coding.acp_connection import Peer
from evalyard.adapters.coding.acp_parser import AcpTranscript, prompt_usage
from evalyard.adapters.coding.mcp_checks import require_started
from evalyard.adapters.coding.program import prompt_with_files, trace_env
from evalyard.adapters.coding.settings import McpServer, with_tasks_servers
from evalyard.adapters.coding.transcript import Json
from evalyard.adapters.context import AgentContext
from evalyard.adapters.converters.turns import whole_turn
from evalyard.model.errors import AgentError
from evalyard.model.turn import InputResponse, Turn, TurnInput
from evalyard.runtime.fields import get
from evalyard.sandboxes.protocol import Process

if TYPE_CHECKING:
    from evalyard.adapters.coding.acp import AcpSettings

_CANCEL_GRACE_S = 3


@asynccontextmanager
async def open_session(
    settings: "AcpSettings", ctx: AgentContext, variables: dict[str, str]
) -> AsyncIterator["AcpSession"]:
    async with ctx.sandbox.spawn(settings.argv, env=trace_env(ctx) | variables) as process:
        session = AcpSession(settings, process)
        try:
            await session.start(ctx)
            yield session
        finally:
            await session.close()


class AcpSession:
    """A prompt stays open across turns while its requests for permission are answered."""

    def __init__(self, settings: "AcpSettings", process: Process) -> None:
        self._settings = settings
        self._peer = Peer(settings.title, process, self._ask)
        self._transcript = AcpTranscript()
        self._id = ""
        self._program: str | None = None
        self._prompt: asyncio.Task[Json] | None = None
        self._asking: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self._woken = asyncio.Event()

    async def start(self, ctx: AgentContext) -> None:
        servers = []
        for name, server in with_tasks_servers(self._settings.mcp_servers, ctx.sandbox).items():
            await require_started(ctx.sandbox, name, server)  # The protocol would not tell.
            servers.append(_server(name, server))
        request = self._peer.request
        hello = await request("initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities={})
        self._program = get(hello, "agentInfo", "name")
        session = await request("session/new", cwd=ctx.sandbox.workdir, mcpServers=servers)
        self._id = session["sessionId"]
        ctx.session.capture(self._id)
        if ctx.model and not await self._choose(session, "model", ctx.model):
            await request("session/set_model", sessionId=self._id, modelId=ctx.model)
        effort = ctx.reasoning_effort
        if effort and not await self._choose(session, "thought_level", effort):
            raise AgentError(f"{self._peer.name} has no setting for reasoning_effort. Remove it.")
        self._peer.take_lines()  # A banner is no part of a turn.

    async def close(self) -> None:
        if self._prompt:
            self._prompt.cancel()
            await asyncio.gather(self._prompt, return_exceptions=True)
        await self._peer.close()

    async def send(self, input: TurnInput, ctx: AgentContext) -> Turn:
        try:
            self._woken.clear()
            if not self._answer(input.responses or ()):
                await self._start_prompt(await prompt_with_files(input, ctx))
            assert self._prompt
            while not self._asking and not self._prompt.done():
                await self._woken.wait()
                self._woken.clear()
            response = self._prompt.result() if self._prompt.done() else None
        except BaseException:
            try:
                await self._cancel_prompt()
            finally:
                ctx.keep(self._turn(None, ctx).model_copy(update={"events_complete": False}))
            raise
        return self._turn(response, ctx)

    def _turn(self, response: Json | None, ctx: AgentContext) -> Turn:
        asked = [] if response else [request for request, _ in self._asking.values()]
        events, understood = self._transcript.take(self._peer.take_lines(), asked)
        reason = get(response, "stopReason") or "end_turn"
        turn = whole_turn(
            events,
            prompt_usage(get(response, "usage"), ctx.model, self._program),
            failure=None if reason == "end_turn" else f"The agent stopped: {reason}.",
        )
        return turn.model_copy(update={"events_complete": understood})

    async def _choose(self, session: Json, category: str, value: str) -> bool:
        for option in session.get("configOptions") or ():
            if option.get("category") == category:
                choice = {"sessionId": self._id, "configId": option["id"], "value": value}
                await self._peer.request("session/set_config_option", **choice)
                return True
        return False

    async def _start_prompt(self, text: str) -> None:
        await self._cancel_prompt()
        prompt = [{"type": "text", "text": text}]
        request = self._peer.request("session/prompt", sessionId=self._id, prompt=prompt)
        self._prompt = asyncio.create_task(request)
        self._prompt.add_done_callback(lambda _: self._woken.set())

    async def _cancel_prompt(self) -> None:
        if self._prompt and not self._prompt.done():
            with suppress(ConnectionError):
                cancel = {"sessionId": self._id}
                await self._peer.connection.send_notification("session/cancel", cancel)
            while self._asking:
                self._asking.popitem()[1][1].set_result({"outcome": "cancelled"})
            await asyncio.wait([self._prompt], timeout=_CANCEL_GRACE_S)

    async def _ask(self, request: Json) -> Json:
        if self._settings.permissions == "allow":
            allowing = [it for it in request["options"] if it["kind"].startswith("allow")]
            once_first = max(allowing, key=lambda option: option["kind"] == "allow_once")
            return {"outcome": "selected", "optionId": once_first["optionId"]}
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._asking[request["toolCall"]["toolCallId"]] = request, answer
        self._woken.set()
        return await answer

    def _answer(self, responses: Sequence[InputResponse]) -> bool:
        """Whether the open prompt can go on. Free text is no answer, so it starts a new one."""
        if not responses or any(response.option_id is None for response in responses):
            return False
        for response in responses:
            request, answer = self._asking.pop(response.request_id)
            kinds = {option["optionId"]: option["kind"] for option in request["options"]}
            if kinds[response.option_id].startswith("reject"):
                self._transcript.reject(response.request_id)
            answer.set_result({"outcome": "selected", "optionId": response.option_id})
        return True


def _server(name: str, server: McpServer) -> Json:
    pairs = [{"name": key, "value": value} for key, value in (server.env | server.headers).items()]
    if server.url:
        return {"type": server.transport, "name": name, "url": server.url, "headers": pairs}
    return {"name": name, "command": server.command, "args": server.args, "env": pairs}
