"""The Docker SDK, which blocks, kept off the event loop. It is imported only when it is used."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from evalyard.model.errors import SandboxError
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.backends.pipes import CHUNK, Pipes
from evalyard.sandboxes.protocol import Process
from evalyard.sandboxes.waiting import to_the_end

T = TypeVar("T")


@lru_cache
def _client(address: str | None) -> Any:
    import docker

    return docker.from_env(timeout=300).api


@lru_cache
def engine_info(api: Any) -> Mapping[str, Any]:
    info: Mapping[str, Any] = api.info()
    return info


async def call(request: Callable[[Any], T]) -> T:
    """Gives `request` the low-level client, in a thread. A failure is a `SandboxError`."""
    from docker.credentials.errors import StoreError
    from docker.errors import DockerException

    try:
        return await in_thread(lambda: request(_client(os.environ.get("DOCKER_HOST"))))
    except (DockerException, StoreError, OSError) as error:
        if isinstance(helper := error.__cause__ or error, StoreError):
            raise SandboxError(
                f"Docker's credential helper failed: {helper}. Install it, or remove credsStore "
                "and credHelpers from ~/.docker/config.json."
            ) from error
        raise SandboxError(f"Docker: {getattr(error, 'explanation', None) or error}") from error


async def look_up(request: Callable[[Any], T]) -> T | None:
    """Like `call`, but `None` when the thing is not there."""
    from docker.errors import NotFound

    def tolerant(api: Any) -> T | None:
        with suppress(NotFound):
            return request(api)
        return None

    return await call(tolerant)


async def start_process(
    container: str, argv: Sequence[str], user: str, env: Mapping[str, str]
) -> Process:
    """Runs a program in a container.

    It must print nothing until it has been sent something: the SDK reads the reply's headers
    through a buffer, and loses whatever came with them.
    """

    def start(api: Any) -> tuple[str, Any]:
        options = {"stdin": True, "user": user, "environment": dict(env), "workdir": "/"}
        id = api.exec_create(container, list(argv), **options)["Id"]
        return id, api.exec_start(id, socket=True)

    id, stream = await to_the_end(call(start))

    async def wait() -> int:
        while (state := await call(lambda api: api.exec_inspect(id)))["Running"]:
            await asyncio.sleep(0.1)
        return int(state["ExitCode"])

    pipes = Pipes()
    bridge = _Bridge(stream, *pipes.far)
    return await pipes.attach(wait, bridge.hang_up)


class _Bridge:
    """Two threads that carry bytes between pipes and an exec's socket, which may speak TLS."""

    def __init__(self, stream: Any, stdin: int, stdout: int, stderr: int) -> None:
        self._stream = stream
        self._socket = getattr(stream, "_sock", stream)
        self._socket.settimeout(None)
        self._sender = threading.Thread(target=self._send, args=(stdin,), daemon=True)
        self._sender.start()
        threading.Thread(target=self._receive, args=(stdout, stderr), daemon=True).start()

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, stdin: int) -> None:
        with suppress(OSError), os.fdopen(stdin, "rb", 0) as source:
            while data := source.read(CHUNK):
                self._socket.sendall(data)
            self._socket.shutdown(socket.SHUT_WR)

    def _receive(self, stdout: int, stderr: int) -> None:
        from docker.utils.socket import SocketError, frames_iter

        with (
            suppress(OSError, SocketError),
            os.fdopen(stdout, "wb") as out,
            os.fdopen(stderr, "wb") as err,
        ):
            for number, data in frames_iter(self._stream, tty=False):  # type: ignore[no-untyped-call]
                target = err if number == 2 else out
                target.write(data)
                target.flush()
        self._sender.join()
        self._stream.close()
        self._socket.close()
