"""What a sandbox backend implements. Everything else is written once on top of it.

A backend opens machines, and a machine runs commands. The protocols after `Backend` are extras,
each used when it is there.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

Sink = Callable[[bytes], object]
Notice = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Command:
    """A program for a `Machine` to run, from any folder.

    Args:
        argv: The program and its arguments.
        env: Adds to the machine's own variables.
        stdin: Its standard input.
        root: Runs it as root, and not as the sandbox user.
    """

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes = b""
    root: bool = False
    exact: bool = False
    """Its stdout is data and must arrive byte for byte. Otherwise invalid UTF-8 may be replaced."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where things are in a machine. The sandbox user can write to the first three folders.

    Args:
        workdir: The folder that the agent works in.
        home: The sandbox user's home.
        temp: The folder for temporary files.
        otlp_host: The name under which the machine reaches this host's trace collector.
    """

    workdir: str
    home: str
    temp: str = "/tmp"
    prefix: str = "/opt/evalyard"
    """Where an agent's program is installed."""
    has_root: bool = True
    """Whether `Command.root` can be honoured."""
    own_processes: bool = False
    """Its `/proc` shows nothing but the sandbox: it is a VM, or has a pid namespace of its own."""
    starts_idle: bool = False
    """It starts no service of its own, so there is none to tell from an agent's processes."""
    otlp_host: str | None = None
    nearby: bool = False
    """It reaches the internet as this host does: same proxy, mirrors and certificates."""
    host_workdir: Path | None = None
    """The workdir as a folder of this host, if it is one."""


@dataclass(frozen=True, kw_only=True)
class Order:
    """The machine that is wanted."""

    labels: Mapping[str, str]
    """To be stored with it. `evalyard.id` is unique, and names it across retries of a create."""
    lifetime: float
    """It must be able to live for this many seconds."""
    image: str | None = None
    """What `Imaging.find_image` gave, to start from in place of the backend's own image."""
    saving: str | None = None
    """The key under which it will be saved. It needs the network, and gets no `env=` option."""
    withdrawn: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once nobody wants it. A backend that is slow to start one may then give up."""


class Machine(Protocol):
    """It has a POSIX `sh`, `tar`, `find` and the usual small tools, and Linux's `/proc`."""

    id: str
    layout: Layout

    async def exec(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        """Runs a command, handing on its output as it comes, and returns its exit code.

        It sets no time limit, and may wait for background children to close their output. When
        cancelled it only stops listening. `SandboxError` means that the machine failed.

        Args:
            command: What to run.
            stdout: Is given each piece of its standard output.
            stderr: Is given each piece of its standard error.
        """


class Backend(Protocol):
    """A dataclass's `repr` goes into the fingerprint, so it must be stable and hold no secret."""

    @property
    def name(self) -> str:
        """What messages and results call this backend."""

    @property
    def default_limit(self) -> int:
        """How many of its machines may be in use at once."""

    @property
    def network(self) -> object:
        """False when its machines have no network."""

    def open(self, order: Order) -> AbstractAsyncContextManager[Machine]:
        """Makes a machine and destroys it on leaving, or if making it fails part-way.

        Neither entering nor leaving is ever cancelled.

        Args:
            order: The machine that is wanted.
        """


@runtime_checkable
class Checking(Protocol):
    """A backend that has something to verify or fetch before any attempt."""

    async def check(self, notice: Notice) -> None:
        """Raises `UsageError` if no machine could be made."""


@runtime_checkable
class Renting(Protocol):
    """A backend whose machines count against a provider's plan, so that no spare one is started."""

    async def try_out(self, lifetime: float, notice: Notice) -> None:
        """Raises `UsageError` unless the provider gives a machine that lives this long."""


@runtime_checkable
class Adapting(Protocol):
    """An eval's own backend, which can move to where the experiment's sandboxes are."""

    def adapted_to(self, experiments: Backend | None) -> Backend: ...


@runtime_checkable
class Finishing(Protocol):
    """A backend that tidies up in the background once a machine has stopped."""

    async def finish(self) -> None:
        """Waits until it has."""


@runtime_checkable
class Listing(Protocol):
    """A backend whose machines can outlive this process."""

    async def find(self, labels: Mapping[str, str]) -> Mapping[str, Mapping[str, str]]:
        """All the labels of each machine that has these, by its id."""

    async def destroy(self, id: str) -> None:
        """One that is already gone is no error."""


@runtime_checkable
class Imaging(Protocol):
    """A backend that can save a machine. Its `prepare` attribute, if any, lists root's scripts."""

    async def find_image(self, key: str) -> str | None: ...

    async def save_image(self, machine: Machine, key: str) -> str:
        """Saves a machine that was ordered with `saving=key`, and gives what `find_image` will."""


@runtime_checkable
class Keeping(Protocol):
    """A machine that can be left for inspection."""

    async def keep(self) -> str:
        """Has leaving `open` spare it, and gives the command with which to enter it."""


@runtime_checkable
class Logging(Protocol):
    """A machine with a native log."""

    async def log(self, data: bytes) -> None: ...


@runtime_checkable
class Switching(Protocol):
    """A machine whose commands can be given to another of its users."""

    async def become(self, user: str | None) -> None:
        """Later commands run as this user or, given `None`, as the one that the image declares."""


@runtime_checkable
class Composed(Protocol):
    """A machine with side services."""

    def service(self, name: str) -> AbstractAsyncContextManager[Machine]:
        """The service's own container. Raises `SandboxError` if it is not running."""


@dataclass(frozen=True)
class Process:
    """A running program. `wait` gives its exit code, and `close` lets go of its streams."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    wait: Callable[[], Awaitable[int]]
    close: Callable[[], None]


@runtime_checkable
class Spawning(Protocol):
    """A machine that can hold a conversation with a program."""

    async def spawn(self, command: Command) -> Process: ...


def describe(backend: Backend) -> str:
    """Stable text that changes whenever the backend's machines would."""
    if hasattr(backend, "describe"):
        return str(backend.describe())
    # The default `repr` holds an address, which differs from run to run.
    return backend.name if type(backend).__repr__ is object.__repr__ else repr(backend)
