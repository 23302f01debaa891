"""Starts, finds, mends and stops the server. Nothing here imports Prefect."""

import fcntl
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from evalyard.flows.server.health import FROZEN_AFTER, Condition, probe
from evalyard.model.errors import UsageError
from evalyard.runtime.root import evalyard_home

_START_LIMIT = 240
_STOP_LIMIT = 60
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "TZ", "SSL_CERT_FILE", "EVALYARD_SERVER_IDLE")


@cache
def _prefect_version() -> str:
    from importlib.metadata import version

    return ".".join(version("prefect").split(".")[:2])


def folder() -> Path:
    """One for each minor version of Prefect, since an older cannot open a newer's database."""
    path = evalyard_home() / "server" / f"prefect-{_prefect_version()}"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot make {path}: {error.strerror}. Set EVALYARD_HOME to a folder of yours."
        ) from None
    return path


def password_file() -> Path:
    """The servers of all versions share it."""
    return folder().parent / "password"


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
        return password_file().read_text()

    @property
    def variables(self) -> dict[str, str]:
        """What points a Prefect client at it."""
        return {"PREFECT_API_URL": f"{self.url}/api", "PREFECT_API_AUTH_STRING": self.password}

    def condition(self, seconds: int = FROZEN_AFTER + 2) -> Condition:
        """It is `busy` when it has not answered in this time, but is at work."""
        return probe(self.pid, self.port, self.password, seconds)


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
        return last() if is_held(folder() / "alive.lock") else None


@contextmanager
def using(*, by_run: bool) -> Iterator[Server]:
    """The server, started if need be and kept alive meanwhile. See `ready` before calling it."""
    with locked(folder() / "users.lock", fcntl.LOCK_SH):
        server = _find_or_start(started_by_ci=by_run and bool(os.environ.get("CI")))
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


def ready(server: Server) -> Server:
    """Waits until this server answers, or another that has taken its place. For its users only."""
    for tries_left in (2, 1, 0):
        condition = server.condition(_START_LIMIT)
        if condition == "ready":
            return server
        if not tries_left:
            break
        if condition != "gone" and running() == server:
            _say(f"is frozen (process {server.pid}). Starting another.")
            with suppress(ProcessLookupError):
                os.kill(server.pid, signal.SIGKILL)
        deadline = time.monotonic() + _STOP_LIMIT
        while running() == server and time.monotonic() < deadline:
            time.sleep(0.05)
        server = _find_or_start(started_by_ci=server.started_by_ci)
    raise UsageError(f"Evalyard's Prefect server did not start. See {folder() / 'log'}.")


def stop() -> bool:
    """Whether there was a server to stop. Events that it has not read yet wait for the next."""
    server = running()
    if server is None:
        return False
    with suppress(ProcessLookupError):
        os.kill(server.pid, signal.SIGTERM)
        os.kill(server.pid, signal.SIGCONT)
        deadline = time.monotonic() + _STOP_LIMIT
        while is_held(folder() / "alive.lock"):
            if time.monotonic() > deadline:
                os.kill(server.pid, signal.SIGKILL)
            time.sleep(0.05)
    return True


def last() -> Server | None:
    """The server that was started last, whether or not it still runs."""
    with suppress(OSError, ValueError):
        return Server(**json.loads((folder() / "state.json").read_text()))
    return None


def _say(what: str) -> None:
    print(f"Evalyard's Prefect server {what}", file=sys.stderr, flush=True)


def _find_or_start(*, started_by_ci: bool) -> Server:
    with locked(folder() / "start.lock", fcntl.LOCK_EX):
        server = last() if is_held(folder() / "alive.lock") else None
        return server or _start(started_by_ci=started_by_ci)


def _start(*, started_by_ci: bool) -> Server:
    from evalyard.flows.server import database

    home = folder()
    idle_seconds()  # Here, where somebody reads the error.
    password_file().touch(0o600)
    with locked(password_file(), fcntl.LOCK_EX) as file:
        if not password_file().read_text():
            file.write(f"evalyard:{secrets.token_urlsafe(24)}")
    if aside := database.prepare(home):
        _say(
            f"had a corrupt database, which is now in {aside}. No result is lost, but its work "
            "pools, blocks and automations have to be made again."
        )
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
            env={**env, "EVALYARD_HOME": str(evalyard_home()), "DO_NOT_TRACK": "1"},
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
    if earlier := last():
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", earlier.port), backlog=1024)
    return socket.create_server(("127.0.0.1", 0), backlog=1024)
