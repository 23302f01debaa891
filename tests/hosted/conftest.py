"""The providers' stand-ins, and settings that point their SDKs at those and at nothing else."""

import asyncio
import os
import socket
import threading
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import pytest
from aiohttp import web
from grpclib.server import Server

from evalyard.sandboxes import e2b_sandbox, modal_sandbox, vercel_sandbox
from tests.hosted.cloud import TOKEN, Cloud
from tests.hosted.e2b_stand_in import E2BStandIn
from tests.hosted.modal_stand_in import ModalStandIn
from tests.hosted.vercel_stand_in import VercelStandIn


@dataclass
class Provider:
    name: str
    cloud: Cloud
    url: str
    secret: str
    """The variable that holds its credential."""

    @property
    def make(self):
        vercel = partial(vercel_sandbox, base_url=self.url)
        make = {"e2b": e2b_sandbox, "modal": modal_sandbox, "vercel": vercel}[self.name]
        return partial(make, starts_per_second=1000)

    def experiment(self, agent):
        """An experiment's file, for a project whose `agents.py` has this agent."""
        options = "starts_per_second=1000"
        if self.name == "vercel":
            options += f", base_url={self.url!r}"
        return f"""
            from agents import {agent}
            from evalyard import define_experiment
            from evalyard.sandboxes import {self.name}_sandbox

            experiment = define_experiment(agent={agent}, sandbox={self.name}_sandbox({options}))
        """


async def serve(stack, name, stand_in, secret):
    cloud = Cloud()
    await cloud.backend.check(print)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    service = stand_in(cloud)
    if name == "modal":
        service.url = url
        server = Server([service])
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await server.start(sock=listener)
        stack.callback(server.close)
    else:
        runner = web.AppRunner(service.app, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        stack.push_async_callback(runner.cleanup)
    stack.push_async_callback(cloud.close)
    return Provider(name, cloud, url, secret)


@pytest.fixture(scope="session")
def stand_ins(docker_image):
    """They last for the session, because Modal's SDK keeps its first connection."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    yield {
        "e2b": run(serve(stack, "e2b", E2BStandIn, "E2B_API_KEY")),
        "modal": run(serve(stack, "modal", ModalStandIn, "MODAL_TOKEN_SECRET")),
        "vercel": run(serve(stack, "vercel", VercelStandIn, "VERCEL_TOKEN")),
    }
    run(stack.aclose())
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def providers(stand_ins, monkeypatch, tmp_path):
    """Each provider by its name, with the environment set for all of them."""
    for name in list(os.environ):
        if name.startswith(("E2B_", "MODAL_", "VERCEL_")):
            monkeypatch.delenv(name)
    settings = {
        "E2B_API_URL": stand_ins["e2b"].url,
        "E2B_SANDBOX_URL": stand_ins["e2b"].url,
        "MODAL_SERVER_URL": stand_ins["modal"].url,
        "MODAL_STREAMS_URL": stand_ins["modal"].url,
        "MODAL_CONFIG_PATH": str(tmp_path / "modal.toml"),
        "MODAL_TOKEN_ID": "ak-stand-in",
        "VERCEL_TELEMETRY_DISABLED": "1",
        "VERCEL_TEAM_ID": "team",
        "VERCEL_PROJECT_ID": "project",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in (settings | {one.secret: TOKEN for one in stand_ins.values()}).items():
        monkeypatch.setenv(name, value)
    for provider in stand_ins.values():
        provider.cloud.history.clear()
        provider.cloud.answers_to_lose = 0
        provider.cloud.longest_life = 86_400
    return stand_ins


@pytest.fixture(params=["e2b", "modal", "vercel"])
def provider(request, providers):
    return providers[request.param]
