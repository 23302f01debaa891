"""What the backends that rent machines from a provider have in common."""

import math
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import ClassVar, TypedDict
from uuid import uuid4

from pydantic import PositiveFloat, PositiveInt

from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.secrets import read_secret
from evalyard.sandboxes.backends.hosted_machine import HostedMachine, Remote, provider_errors
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.protocol import Machine, Notice, Order

ID_LABEL = "evalyard.id"
Found = Mapping[str, Mapping[str, str]]


class HostedOptions(TypedDict, total=False):
    """`prepare` lists scripts that root runs once, before the machine is saved as an image."""

    network: bool
    cpus: float
    memory_mb: int
    env: Mapping[str, str]
    prepare: Sequence[str]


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

    @abstractmethod
    async def _create(self, order: Order, *, name: str, seconds: int, network: bool) -> Remote:
        """`name` is unique to the order, so that a request that is sent twice makes one machine."""

    @abstractmethod
    async def _find(self, labels: Mapping[str, str]) -> Found: ...

    @abstractmethod
    async def _destroy(self, id: str) -> None: ...

    @abstractmethod
    async def _find_image(self, key: str) -> str | None: ...

    async def check(self, notice: Notice) -> None:
        """Signs in, and tries out an image that the user named."""
        labels = {ID_LABEL: uuid4().hex}
        try:
            await self.find(labels)
        except SandboxError as error:
            raise UsageError(f"{error}\n{self.name}_sandbox needs {self.how_to_sign_in}.") from None
        if self.image is not None:
            try:
                async with self.open(Order(labels=labels, lifetime=60)):
                    pass
            except SandboxError as error:
                raise UsageError(f"{self.image!r} cannot be used. {error}") from None

    @asynccontextmanager
    async def open(self, order: Order) -> AsyncIterator[Machine]:
        remote = await self._rent(order)
        machine = HostedMachine(remote, self.name, self.env_for(order))
        try:
            await machine.furnish()
            yield machine
        finally:
            with provider_errors(self.name, f"destroy {remote.id}"):
                await remote.close(destroy=not machine.kept)

    async def _rent(self, order: Order) -> Remote:
        self._load()
        id = order.labels[ID_LABEL]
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
