"""Sandboxes on Vercel."""

import math
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TextIO, Unpack, cast

from evalyard.model.checking import build
from evalyard.runtime.root import evalyard_home
from evalyard.sandboxes.backends.hosted import Found, Hosted, HostedOptions
from evalyard.sandboxes.backends.hosted_machine import Remote
from evalyard.sandboxes.protocol import Backend, Command, Order, Sink

if TYPE_CHECKING:
    from vercel.sandbox import Sandbox, SandboxClient

_MB_FOR_EACH_CPU = 2048
"""The service takes no other proportion."""


def vercel_sandbox(
    image: str | None = None, *, base_url: str | None = None, **options: Unpack[HostedOptions]
) -> Backend:
    """Sandboxes on Vercel.

    Args:
        image: An image in Vercel's registry. Default: its universal one.
        base_url: The address of the API.
        **options: `network`, `cpus`, `memory_mb`, `env`, `prepare`, `allow_hosts` and
            `starts_per_second`, as `HostedOptions` describes them.
    """
    return build(
        Vercel, "vercel_sandbox", {"env": {}, **options, "image": image, "base_url": base_url}
    )


class Vercel(Hosted):
    name: ClassVar[str] = "vercel"
    module = "vercel.sandbox"
    secrets = ("VERCEL_TOKEN", "VERCEL_OIDC_TOKEN")
    how_to_sign_in = "valid VERCEL_TOKEN, VERCEL_TEAM_ID and VERCEL_PROJECT_ID, or an OIDC token"

    base_url: str | None = None

    def _client(self) -> "SandboxClient":
        from vercel.sandbox import SandboxClient, SandboxServiceOptions

        return SandboxClient.create(options=SandboxServiceOptions(base_url=self.base_url))

    async def _create(self, order: Order, *, name: str, seconds: int, network: bool) -> Remote:
        from vercel.sandbox import NetworkPolicy, SandboxResources, SnapshotSource

        vcpus = math.ceil(max(self.cpus or 0, (self.memory_mb or 0) / _MB_FOR_EACH_CPU))
        resources = (
            SandboxResources(vcpus=vcpus, memory=vcpus * _MB_FOR_EACH_CPU) if vcpus else None
        )
        client = self._client()
        try:
            sandbox = await client.create_sandbox(
                name=name,
                image=None if order.image else self.image,
                source=SnapshotSource(snapshot_id=order.image) if order.image else None,
                tags=order.labels,
                execution_time_limit=seconds,
                resources=resources,
                network_policy=None if network else NetworkPolicy.deny_all(),
                persistent=False,
            )
        except BaseException:
            await client.aclose()
            raise
        return _VercelRemote(client, sandbox, seconds)

    async def _find(self, labels: Mapping[str, str]) -> Found:
        from vercel.sandbox import SandboxQueryByCreatedAt, TagFilter

        # The service filters on one tag only.
        tag = next((TagFilter(key=key, value=value) for key, value in labels.items()), None)
        async with aclosing(self._client()) as client:
            listed = client.query_sandboxes(query=SandboxQueryByCreatedAt(tag=tag))
            found = {sandbox.name: dict(sandbox.tags or {}) async for sandbox in listed}
        return {name: tags for name, tags in found.items() if labels.items() <= tags.items()}

    async def _destroy(self, id: str) -> None:
        async with aclosing(self._client()) as client:
            with _unless_gone():
                await _remove(await client.get_sandbox(name=id))

    async def _find_image(self, key: str) -> str | None:
        if not _snapshot_note(key).is_file():
            return None
        async with aclosing(self._client()) as client:
            with _unless_gone():
                snapshot = await client.get_snapshot(snapshot_id=_snapshot_note(key).read_text())
                return snapshot.id if snapshot.status == "created" else None
        return None


async def _remove(sandbox: "Sandbox") -> None:
    from vercel.sandbox import SandboxApiError

    with suppress(SandboxApiError):  # It has stopped already if it was saved, or ran out of time.
        await sandbox.stop()
    await sandbox.destroy()


@contextmanager
def _unless_gone() -> Iterator[None]:
    from vercel.sandbox import SandboxApiError

    try:
        yield
    except SandboxApiError as error:
        if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise


def _snapshot_note(key: str) -> Path:
    """A snapshot cannot be named, so its id is kept on this host."""
    return evalyard_home() / "vercel-snapshots" / key


class _VercelRemote:
    def __init__(self, client: "SandboxClient", sandbox: "Sandbox", seconds: int) -> None:
        self.id = sandbox.name
        self.how_to_enter = f"npx sandbox connect {self.id}"
        self._client = client
        self._sandbox = sandbox
        self._seconds = seconds

    async def run(self, command: Command, stdout: Sink, stderr: Sink, cwd: str | None) -> int:
        # On the session, because the sandbox would quietly start a blank one if this had stopped.
        session = self._sandbox.current_session
        assert session is not None
        done = await session.run_process(
            command.argv[0],
            command.argv[1:],
            cwd=cwd,
            env=command.env,
            sudo=command.root,
            kill_after=self._seconds,
            input=command.stdin or None,
            stdout=cast(TextIO, _OutputStream(stdout)),
            stderr=cast(TextIO, _OutputStream(stderr)),
        )
        return done.returncode

    async def save(self, key: str) -> str:
        snapshot = await self._sandbox.snapshot()
        _snapshot_note(key).parent.mkdir(parents=True, exist_ok=True)
        _snapshot_note(key).write_text(snapshot.id)
        return snapshot.id

    async def close(self, destroy: bool) -> None:
        async with aclosing(self._client):
            if destroy:
                with _unless_gone():
                    await _remove(self._sandbox)


class _OutputStream:
    """The text stream that the SDK writes a command's output to."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def write(self, text: str) -> None:
        self._sink(text.encode(errors="replace"))

    def flush(self) -> None:
        """Nothing is held back."""
