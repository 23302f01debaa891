"""Sandboxes on E2B."""

import asyncio
import math
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from evalyard.model.checking import build
from evalyard.runtime.digest import digest
from evalyard.sandboxes.backends.hosted import SAVING_SECONDS, Found, Hosted, HostedOptions
from evalyard.sandboxes.backends.hosted_machine import Remote, chunks, feed_and_wait
from evalyard.sandboxes.protocol import Backend, Command, Notice, Order, Sink

if TYPE_CHECKING:
    from e2b import AsyncCommandHandle, AsyncSandbox


def e2b_sandbox(template: str | None = None, **options: Unpack[HostedOptions]) -> Backend:
    """Sandboxes on E2B.

    Args:
        template: One of your templates. Default: E2B's base one.
        **options: `network`, `cpus`, `memory_mb`, `env`, `prepare`, `allow_hosts` and
            `starts_per_second`, as `HostedOptions` describes them.
    """
    return build(E2B, "e2b_sandbox", {"env": {}, **options, "image": template})


class E2B(Hosted):
    name: ClassVar[str] = "e2b"
    module = "e2b"
    secrets = ("E2B_API_KEY",)
    how_to_sign_in = "a valid key in E2B_API_KEY"

    async def _create(self, order: Order, *, name: str, seconds: int, network: bool) -> Remote:
        from e2b import AsyncSandbox

        # An imported image is built at its size, which it then keeps.
        size = {} if self.declared else self._size
        sandbox = await AsyncSandbox.create(
            order.image or self._template,
            timeout=seconds,
            metadata=dict(order.labels),
            allow_internet_access=network,
            idempotency_key=name,
            **size,
        )
        return _E2BRemote(sandbox, seconds)

    @property
    def _size(self) -> dict[str, Any]:
        return {"cpu_count": self.cpus and math.ceil(self.cpus), "memory_mb": self.memory_mb}

    @property
    def _template(self) -> str | None:
        if self.declared:
            return f"evalyard-image-{digest(repr((self.image, self._size)))}"
        return self.image

    async def _import_image(self, notice: Notice) -> bool:
        from e2b import AsyncTemplate

        assert self.image
        notice(f"Making an E2B template from {self.image}. This happens once.")
        await AsyncTemplate.build(
            AsyncTemplate().from_image(self.image), self._template, **self._size
        )
        return True

    async def _find(self, labels: Mapping[str, str]) -> Found:
        from e2b import AsyncSandbox, SandboxQuery

        pages = AsyncSandbox.list(SandboxQuery(metadata=dict(labels)))
        found: dict[str, Mapping[str, str]] = {}
        while pages.has_next:
            found |= {info.sandbox_id: info.metadata for info in await pages.next_items()}
        return found

    async def _destroy(self, id: str) -> None:
        from e2b import AsyncSandbox

        await AsyncSandbox.kill(id)

    async def _find_image(self, key: str) -> str | None:
        from e2b import AsyncSandbox

        saved = await AsyncSandbox.list_snapshots(name=_snapshot_name(key)).next_items()
        return saved[0].snapshot_id if saved else None


def _snapshot_name(key: str) -> str:
    return f"evalyard-{key}"


class _E2BRemote:
    def __init__(self, sandbox: "AsyncSandbox", seconds: int) -> None:
        self.id = sandbox.sandbox_id
        self.how_to_enter = f"e2b sandbox connect {self.id}"
        self._sandbox = sandbox
        self._seconds = seconds

    async def run(self, command: Command, stdout: Sink, stderr: Sink, cwd: str | None) -> int:
        # The SDK runs `shell` with one more argument: this is an argument vector and no shell.
        process = await self._sandbox.commands.run(
            command.argv[-1],
            shell=["/usr/bin/env", *command.argv[:-1]],
            background=True,
            envs=dict(command.env),
            user="root" if command.root else None,
            cwd=cwd,
            stdin=bool(command.stdin),
            timeout=self._seconds,
            on_stdout=lambda text: _hand_on(text, stdout),
            on_stderr=lambda text: _hand_on(text, stderr),
            retain_output=False,
        )
        try:
            exiting = asyncio.create_task(_exit_code(process))
            return await feed_and_wait(_feed(process, command.stdin), exiting)
        finally:
            await process.disconnect()

    async def save(self, key: str) -> str:
        from e2b import SandboxException

        save = partial(
            self._sandbox.create_snapshot, _snapshot_name(key), request_timeout=SAVING_SECONDS
        )
        try:
            # Sandboxes that are restored from its memory too share processes and random state.
            saved = await save(mode="filesystem")
        except SandboxException as error:
            if error.status_code != HTTPStatus.BAD_REQUEST:
                raise
            saved = await save()  # Not every team has been given the other kind.
        return saved.snapshot_id

    async def close(self, destroy: bool) -> None:
        if destroy:
            await self._sandbox.kill()


def _hand_on(text: str, sink: Sink) -> None:
    sink(text.encode())


async def _feed(process: "AsyncCommandHandle[Any]", data: bytes) -> None:
    if data:
        for chunk in chunks(data):
            await process.send_stdin(chunk)
        await process.close_stdin()


async def _exit_code(process: "AsyncCommandHandle[Any]") -> int:
    from e2b import CommandExitException

    try:
        return (await process.wait()).exit_code
    except CommandExitException as exit:
        return exit.exit_code
