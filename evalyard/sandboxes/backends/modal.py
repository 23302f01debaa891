"""Sandboxes on Modal."""

import asyncio
from collections.abc import AsyncIterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, ClassVar, Unpack

from pydantic import Field, PositiveFloat

from evalyard.model.checking import build
from evalyard.sandboxes.backends.hosted import SAVING_SECONDS, Found, Hosted, HostedOptions
from evalyard.sandboxes.backends.hosted_machine import Remote, chunks, feed_and_wait
from evalyard.sandboxes.protocol import Backend, Command, Order, Sink

if TYPE_CHECKING:
    from modal import App, Image, Sandbox
    from modal.container_process import ContainerProcess

APP = "evalyard"


def modal_sandbox(image: str | None = None, **options: Unpack[HostedOptions]) -> Backend:
    """Sandboxes on Modal.

    Args:
        image: An image in a public registry. Default: Debian with Python.
        **options: `network`, `cpus`, `memory_mb`, `env`, `prepare`, `allow_hosts` and
            `starts_per_second`, as `HostedOptions` describes them.
    """
    return build(Modal, "modal_sandbox", {"env": {}, **options, "image": image})


class Modal(Hosted):
    name: ClassVar[str] = "modal"
    module = "modal"
    secrets = ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET")
    how_to_sign_in = "valid MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, or `modal token new`"

    starts_per_second: Annotated[PositiveFloat, Field(repr=False)] = 5

    async def _create(self, order: Order, *, name: str, seconds: int, network: bool) -> Remote:
        from modal import Sandbox

        sandbox = await Sandbox.create.aio(
            "sleep",
            "infinity",
            app=await _app(),
            image=self._image(order),
            name=name,
            tags=dict(order.labels),
            timeout=seconds,
            cpu=self.cpus,
            memory=self.memory_mb,
            block_network=not network,
        )
        return _ModalRemote(sandbox, seconds)

    def _image(self, order: Order) -> "Image":
        from modal import Image

        if order.image:
            return Image.from_id(order.image)
        if self.image:
            # Its entrypoint would be given `sleep infinity` as arguments, and might not run that.
            return Image.from_registry(self.image).entrypoint([])
        return Image.debian_slim().apt_install("curl", "git", "nodejs", "npm", "procps")

    async def _find(self, labels: Mapping[str, str]) -> Found:
        from modal import Sandbox
        from modal.exception import NotFoundError

        found = {}
        async for sandbox in Sandbox.list.aio(app_id=(await _app()).app_id, tags=dict(labels)):
            with suppress(NotFoundError):  # It has ended since it was listed.
                found[sandbox.object_id] = await sandbox.get_tags.aio()
        return found

    async def _destroy(self, id: str) -> None:
        from modal import Sandbox
        from modal.exception import NotFoundError

        with suppress(NotFoundError):
            await Sandbox.from_id(id).terminate.aio()

    async def _find_image(self, key: str) -> str | None:
        from modal import Image
        from modal.exception import NotFoundError

        try:
            return (await Image.from_name(_image_name(key)).build.aio(await _app())).object_id
        except NotFoundError:
            return None


async def _app() -> "App":
    from modal import App

    return await App.lookup.aio(APP, create_if_missing=True)


def _image_name(key: str) -> str:
    return f"{APP}:{key}"


class _ModalRemote:
    def __init__(self, sandbox: "Sandbox", seconds: int) -> None:
        self.id = sandbox.object_id
        self.how_to_enter = f"modal shell {self.id}"
        self._sandbox = sandbox
        self._seconds = seconds

    async def run(self, command: Command, stdout: Sink, stderr: Sink, cwd: str | None) -> int:
        """Modal runs every command as root, whatever user the image declares."""
        process = await self._sandbox.exec.aio(
            *command.argv, env=dict(command.env), workdir=cwd, timeout=self._seconds, text=False
        )
        exiting = asyncio.create_task(_follow(process, stdout, stderr))
        code = await feed_and_wait(_feed(process, command.stdin), exiting)
        if code == -1:
            raise TimeoutError(f"it outlasted the sandbox's lifetime of {self._seconds} s")
        return code

    async def save(self, key: str) -> str:
        # With no expiry, since its name would go on pointing at an image that had gone.
        image = await self._sandbox.snapshot_filesystem.aio(SAVING_SECONDS, ttl=None)
        await image.publish.aio(_image_name(key))
        return image.object_id

    async def close(self, destroy: bool) -> None:
        if destroy:
            await self._sandbox.terminate.aio()
        await self._sandbox.detach.aio()  # type: ignore[no-untyped-call]


async def _feed(process: "ContainerProcess[bytes]", data: bytes) -> None:
    for chunk in chunks(data):
        process.stdin.write(chunk)
        await process.stdin.drain.aio()
    process.stdin.write_eof()
    await process.stdin.drain.aio()


async def _follow(process: "ContainerProcess[bytes]", stdout: Sink, stderr: Sink) -> int:
    async def copy(stream: AsyncIterable[bytes], sink: Sink) -> None:
        async for data in stream:
            sink(data)

    code, *_ = await asyncio.gather(
        process.wait.aio(), copy(process.stdout, stdout), copy(process.stderr, stderr)
    )
    return code
