"""What stands behind the stand-ins: machines that are Docker containers with no network."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from uuid import uuid4

from evalyard.sandboxes import docker_sandbox
from evalyard.sandboxes.backends import docker_engine
from evalyard.sandboxes.protocol import Command, Machine, Order

TOKEN = "stand-in-token-0123456789"
IMAGE = "evalyard-test:latest"
AS_DEFAULT_USER = ("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups")


class Refused(Exception):
    pass


@dataclass
class Rented:
    id: str
    labels: dict
    image: str | None
    seconds: float
    network: bool
    resources: tuple
    machine: Machine = None
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    command_limits: set = field(default_factory=set)


class Process:
    """It starts once its stdin is complete. Each reader gets all the output, from the start."""

    def __init__(self, machine, argv, env, wants_stdin):
        self.stdin = bytearray()
        self.stdin_closed = asyncio.Event()
        self._chunks = []
        self._more = asyncio.Event()
        if not wants_stdin:
            self.stdin_closed.set()
        self.exit_code = asyncio.create_task(self._run(machine, argv, env))
        self.exit_code.add_done_callback(lambda _: self._more.set())

    async def _run(self, machine, argv, env):
        await self.stdin_closed.wait()
        command = Command(argv=argv, env=env, stdin=bytes(self.stdin), root=True)
        return await machine.exec(command, self._sink("stdout"), self._sink("stderr"))

    def _sink(self, stream):
        def add(data):
            self._chunks.append((stream, bytes(data)))
            self._more.set()

        return add

    async def output(self):
        seen = 0
        while seen < len(self._chunks) or not self.exit_code.done():
            if seen < len(self._chunks):
                yield self._chunks[seen]
                seen += 1
            else:
                self._more.clear()
                await self._more.wait()


class Cloud:
    """One provider's account."""

    def __init__(self):
        self.backend = docker_sandbox(image=IMAGE, image_defaults=True, network=False)
        self.running = {}
        self.history = []
        self.snapshots = {}
        self.processes = {}
        self.answers_to_lose = 0
        self.longest_life = 86_400

    async def create(self, id, labels, image, seconds, network, resources):
        if image not in (None, "custom", *self.snapshots):
            raise Refused(f"there is no image {image}")
        if seconds > self.longest_life:
            raise Refused("the plan allows no such timeout")
        rented = Rented(id, dict(labels), image, seconds, network, resources)
        order = Order(
            labels={"evalyard.id": uuid4().hex}, lifetime=300, image=self.snapshots.get(image)
        )
        rented.machine = await rented.stack.enter_async_context(self.backend.open(order))
        self.running[id] = rented
        self.history.append(rented)
        return rented

    def loses_answer(self):
        self.answers_to_lose -= (lost := self.answers_to_lose > 0)
        return lost

    def find(self, labels):
        return [one for one in self.running.values() if labels.items() <= one.labels.items()]

    def start(self, id, argv, env, *, root, wants_stdin, limit, name=None):
        rented = self.running[id]
        rented.command_limits.add(limit)
        if not root:
            argv, env = [*AS_DEFAULT_USER, *argv], {"HOME": "/home/agent", **env}
        name = name or str(len(self.processes) + 1)
        self.processes[name] = Process(rented.machine, list(argv), dict(env), wants_stdin)
        return name

    async def snapshot(self, id):
        name = f"snapshot-{uuid4().hex}"
        self.snapshots[name] = await self.backend.save_image(self.running[id].machine, uuid4().hex)
        return name

    async def destroy(self, id):
        rented = self.running.pop(id, None)
        if rented:
            await rented.stack.aclose()
        return rented

    async def close(self):
        for process in self.processes.values():
            process.exit_code.cancel()
        for id in list(self.running):
            await self.destroy(id)
        for image in self.snapshots.values():
            await docker_engine.call(lambda api, image=image: api.remove_image(image))
