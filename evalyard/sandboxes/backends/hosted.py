"""What the backends that rent machines from a provider have in common."""

import asyncio
import math
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import Annotated, Any, ClassVar, Self, TypedDict
from uuid import uuid4

from pydantic import Field, PositiveFloat, PositiveInt

from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.secrets import read_secret
from evalyard.sandboxes.backends.hosted_machine import (
    Declared,
    HostedMachine,
    Remote,
    provider_errors,
)
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.lifecycle.cleanup import new_labels
from evalyard.sandboxes.protocol import Machine, Notice, Order
from evalyard.sandboxes.waiting import to_the_end

ID_LABEL = "evalyard.id"
SAVING_SECONDS = 600
_next_start: dict[str, float] = {}
"""When this process may next ask each provider for a machine."""
Found = Mapping[str, Mapping[str, str]]


class HostedOptions(TypedDict, total=False):
    """The keywords that the hosted backends share.

    Args:
        network: False blocks outbound traffic, except while an image is prepared.
        cpus: The number of processors.
        memory_mb: The memory, in megabytes.
        env: Variables for every command.
        prepare: Bash scripts that root runs once, before the machine is saved as an image.
        allow_hosts: Hosts to reach through a proxy on this host. It turns `network` off.
        starts_per_second: How fast each process of a run asks for machines.
    """

    network: bool
    cpus: float
    memory_mb: int
    env: Mapping[str, str]
    prepare: Sequence[str]
    allow_hosts: Sequence[str]
    starts_per_second: float


class Hosted(Options):
    """A backend on a provider's SDK, which is imported only once it is needed."""

    name: ClassVar[str]
    """The provider, and the extra that installs its SDK."""
    module: ClassVar[str]
    secrets: ClassVar[tuple[str, ...]]
    how_to_sign_in: ClassVar[str]
    default_limit: ClassVar[int] = 20

    image: str | None = None
    network: bool = True
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    prepare: tuple[str, ...] = ()
    starts_per_second: Annotated[PositiveFloat, Field(repr=False)] = 1
    declared: Declared | None = None
    """Set when `image` is a Docker image that is to run as `docker run` would run it."""

    def for_docker_image(self, image: str, declared: Declared, **options: Any) -> Self:
        """The same account, with machines from this image and these options."""
        return self.model_copy(
            update={"image": image, "declared": declared, "prepare": (), "allow_hosts": ()}
            | options
        )

    @abstractmethod
    async def _create(self, order: Order, *, name: str, seconds: int, network: bool) -> Remote:
        """`name` is unique to the order, so that a request that is sent twice makes one machine."""

    @abstractmethod
    async def _find(self, labels: Mapping[str, str]) -> Found: ...

    @abstractmethod
    async def _destroy(self, id: str) -> None: ...

    @abstractmethod
    async def _find_image(self, key: str) -> str | None: ...

    async def _import_image(self, notice: Notice) -> bool:
        """Brings a Docker image to the provider, and says whether that is needed there."""
        return False

    async def check(self, notice: Notice) -> None:
        """Signs in."""
        try:
            await self.find({ID_LABEL: uuid4().hex})
        except SandboxError as error:
            raise UsageError(f"{error}\n{self.name}_sandbox needs {self.how_to_sign_in}.") from None

    async def try_out(self, lifetime: float, notice: Notice) -> None:
        """What the plan or the image forbids is then one error, and not one for each attempt."""

        async def start() -> None:
            async with self.open(Order(labels=new_labels("check"), lifetime=lifetime)):
                pass

        try:
            try:
                await to_the_end(start())
            except SandboxError:
                with provider_errors(self.name, f"import {self.image}"):
                    imported = self.declared and await self._import_image(notice)
                if not imported:
                    raise
                await to_the_end(start())
        except SandboxError as error:
            what = repr(self.image) if self.image else f"{self.name}_sandbox"
            lines = [
                f"{what} cannot be used. {error}",
                f"It was asked to last {math.ceil(lifetime / 60)} minutes: the longest timeout, "
                "and time to clean up. If your plan allows less, lower the timeout.",
            ]
            if self.cpus or self.memory_mb:
                lines.append(
                    "A plan or a template of a fixed size may refuse cpus= and memory_mb=."
                )
            raise UsageError("\n".join(lines)) from None

    @asynccontextmanager
    async def open(self, order: Order) -> AsyncIterator[Machine]:
        remote = await self._rent(order)
        machine = HostedMachine(remote, self.name, self.env_for(order), self.declared)
        try:
            await machine.furnish()
            yield machine
        finally:
            with provider_errors(self.name, f"destroy {remote.id}"):
                await remote.close(destroy=not machine.kept)

    async def _rent(self, order: Order) -> Remote:
        self._load()
        id = order.labels[ID_LABEL]
        start = max(time.monotonic(), _next_start.get(self.name, 0))
        _next_start[self.name] = start + 1 / self.starts_per_second
        await asyncio.sleep(start - time.monotonic())
        try:
            with provider_errors(self.name, "create a sandbox"):
                return await self._create(
                    order,
                    name=f"evalyard-{id}",
                    seconds=math.ceil(order.lifetime),
                    network=self.network or order.saving is not None,
                )
        except SandboxError:
            # The machine may have been made and only the answer lost. A retry would be a second.
            with suppress(SandboxError):
                for orphan in await self.find({ID_LABEL: id}):
                    await self.destroy(orphan)
            raise

    async def find(self, labels: Mapping[str, str]) -> Found:
        self._load()
        with provider_errors(self.name, "list sandboxes"):
            return await self._find(labels)

    async def destroy(self, id: str) -> None:
        self._load()
        with provider_errors(self.name, f"destroy {id}"):
            await self._destroy(id)

    async def find_image(self, key: str) -> str | None:
        self._load()
        with provider_errors(self.name, "look for a prepared image"):
            return await self._find_image(key)

    async def save_image(self, machine: Machine, key: str) -> str:
        assert isinstance(machine, HostedMachine)
        with provider_errors(self.name, "save a prepared image"):
            return await machine.remote.save(key)

    def _load(self) -> None:
        try:
            import_module(self.module)
        except ImportError:
            raise UsageError(
                f"{self.name}_sandbox needs its SDK: pip install 'evalyard[{self.name}]'"
            ) from None
        for variable in self.secrets:
            read_secret(variable)
