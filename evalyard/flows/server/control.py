"""Starts, finds and stops the server. Nothing here imports Prefect."""

import fcntl
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO

from evalyard.model.errors import UsageError
from evalyard.runtime.root import evalyard_home

_START_LIMIT = 240
_STOP_LIMIT = 60
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "TZ", "SSL_CERT_FILE", "EVALYARD_SERVER_IDLE")


def folder() -> Path:
    path = evalyard_home() / "server"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot make {path}: {error.strerror}. Set EVALYARD_HOME to a folder of yours."
        ) from None
    return path


def idle_seconds() -> int:
    """How long the server stays after its last user."""
    text = os.environ.get("EVALYARD_SERVER_IDLE") or "1800"
    if not text.isdecimal() or not int(text):
        raise UsageError(f"EVALYARD_SERVER_IDLE is {text!r}. Give whole seconds, such as 1800.")
    return int(text)


def spool_folder() -> Path:
    path = folder() / "events"
    path.mkdir(exist_ok=True)
    return path


def spool_files() -> list[Path]:
    return sorted(spool_folder().glob("*.jsonl"))


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    started_by_ci: bool

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def password(self) -> str:
        """As Prefect and its UI want it: `user:secret`."""
        return (folder() / "password").read_text()

    @property
    def variables(self) -> dict[str, str]:
        """What points a Prefect client at it."""
        return {"PREFECT_API_URL": f"{self.url}/api", "PREFECT_API_AUTH_STRING": self.password}

    def wait_until_ready(self) -> None:
        """Its socket listens from the start, so one request waits for as long as it takes."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=_START_LIMIT)
        token = b64encode(self.password.encode()).decode()
        try:
            connection.request("GET", "/api/health", headers={"Authorization": f"Basic {token}"})
            connection.getresponse().read()
        except (OSError, HTTPException) as error:
            raise UsageError(
                f"Evalyard's Prefect server did not start ({error}). See {folder() / 'log'}."
            ) from error
        finally:
            connection.close()


@contextmanager
def locked(path: Path, mode: int) -> Iterator[IO[str]]:
    """The kernel lets go of such a lock however its holder ends."""
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield file


def is_held(path: Path) -> bool:
    try:
        with locked(path, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True


def running() -> Server | None:
    with locked(folder() / "start.lock", fcntl.LOCK_EX):
        return _last() if is_held(folder() / "alive.lock") else None


@contextmanager
def using(*, by_run: bool) -> Iterator[Server]:
    """The server, started if need be and kept alive meanwhile. It may not be ready yet."""
    with locked(folder() / "users.lock", fcntl.LOCK_SH):
        with locked(folder() / "start.lock", fcntl.LOCK_EX):
            server = _last() if is_held(folder() / "alive.lock") else None
            server = server or _start(started_by_ci=by_run and bool(os.environ.get("CI")))
        try:
            yield server
        finally:
            os.utime(folder() / "users.lock")
    if server.started_by_ci:
        with (
            suppress(BlockingIOError),
            locked(folder() / "users.lock", fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            stop()


def stop() -> bool:
    """Whether there was a server to stop. Events that it has not read yet wait for the next."""
    server = running()
    if server is None:
        return False
    with suppress(ProcessLookupError):
        os.kill(server.pid, signal.SIGTERM)
        deadline = time.monotonic() + _STOP_LIMIT
        while is_held(folder() / "alive.lock"):
            if time.monotonic() > deadline:
                os.kill(server.pid, signal.SIGKILL)
            time.sleep(0.05)
    return True


def _last() -> Server | None:
    with suppress(OSError, ValueError):
        return Server(**json.loads((folder() / "state.json").read_text()))
    return None


def _start(*, started_by_ci: bool) -> Server:
    home = folder()
    idle_seconds()  # Here, where somebody reads the error.
    if not (home / "password").exists() or not (home / "password").read_text():
        with open(home / "password", "w", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
            file.write(f"evalyard:{secrets.token_urlsafe(24)}")
    # The server outlives this run, so it gets none of the run's credentials.
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with (
        _listen() as listener,
        locked(home / "alive.lock", fcntl.LOCK_EX) as alive,
        (home / "log").open("w") as log,
    ):
        process = subprocess.Popen(
            [sys.executable, "-m", "evalyard.flows.server.host", str(listener.fileno())],
            cwd=home,
            env={**env, "EVALYARD_HOME": str(home.parent), "DO_NOT_TRACK": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=(listener.fileno(), alive.fileno()),
            start_new_session=True,
        )
        server = Server(process.pid, listener.getsockname()[1], started_by_ci)
    (home / "state.json").write_text(json.dumps(vars(server)))
    return server


def _listen() -> socket.socket:
    """On the last port if it is free, so that the links which earlier runs printed still work."""
    if last := _last():
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", last.port), backlog=1024)
    return socket.create_server(("127.0.0.1", 0), backlog=1024)
