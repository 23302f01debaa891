"""Fresh sandboxes for one experiment's attempts, and the promise that none is left."""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Self

from evalyard.model.errors import SandboxError, UsageError
from evalyard.model.settings import Installation
from evalyard.sandboxes.lifecycle import cleanup, preparation
from evalyard.sandboxes.protocol import (
    Adapting,
    Backend,
    Checking,
    Finishing,
    Imaging,
    Listing,
    Notice,
    Order,
    Renting,
)
from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.waiting import to_the_end


class Supply:
    """`lifetime` is how long an attempt may need its sandbox, cleanup included."""

    def __init__(
        self,
        backend: Backend,
        *,
        run_id: str,
        store: str,
        lifetime: float,
        installation: Installation | None = None,
        notice: Notice = lambda text: None,
    ) -> None:
        self._backend = backend
        self._run_id = run_id
        self._store = store
        self._lifetime = lifetime
        self._notice = notice
        self._has_spares = not isinstance(backend, Renting)
        self._others: dict[int, asyncio.Task[Supply]] = {}
        self._preparation = preparation.Preparation(backend, installation)
        self._image: str | None = None
        self._warm: list[tuple[float, asyncio.Task[Sandbox]]] = []
        self._open: dict[asyncio.Task[Sandbox], Order] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._note = ExitStack()

    async def __aenter__(self) -> Self:
        """Raises `UsageError` if no attempt could have a sandbox."""
        try:
            self._note.enter_context(cleanup.noting(self._backend.name))
            if isinstance(self._backend, Checking):
                await self._backend.check(self._notice)
            if isinstance(self._backend, Listing) and (dead := await cleanup.sweep(self._backend)):
                self._notice(f"Destroyed the sandboxes that dead runs had left: {len(dead)}.")
            if isinstance(self._backend, Renting):
                await self._backend.try_out(self._lifetime, self._notice)
            if self._preparation and isinstance(self._backend, Imaging):
                self._image = await self._prepared_image(self._backend)
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, SandboxError):
                raise UsageError(str(error)) from error
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        """Destroys every sandbox that is still there, in use or not."""
        self._warm.clear()
        for opening in list(self._open):
            self._discard(opening)
        with self._note:
            await to_the_end(self._finish())

    async def take(self, warm_next: bool = False, base: Path | None = None) -> Sandbox:
        """A sandbox that nobody has used. With `warm_next`, another is started for the next call.

        `base` is where relative `local_dir`s start. Raises `SandboxError` if none would start.
        """
        opening = self._warmed() or self._start()
        if warm_next and self._has_spares:
            self._warm.append((asyncio.get_running_loop().time(), self._start()))
        try:
            sandbox = await asyncio.shield(opening)
            if self._preparation and not self._image:
                await self._preparation.apply(sandbox)
            sandbox.has_network = bool(self._backend.network)
            if hosts := getattr(self._backend, "allow_hosts", ()):
                await sandbox.allow_hosts(hosts)
        except BaseException:
            self._discard(opening)
            raise
        sandbox.base = base or sandbox.base
        sandbox.another = self._another
        return sandbox

    async def _another(self, backend: Backend | None = None) -> Sandbox:
        """One more for an attempt, from this backend or from another that is checked once."""
        if backend is None:
            return await self.take()
        if id(backend) not in self._others:
            other = Supply(
                backend.adapted_to(self._backend) if isinstance(backend, Adapting) else backend,
                run_id=self._run_id,
                store=self._store,
                lifetime=self._lifetime,
                notice=self._notice,
            )
            self._others[id(backend)] = asyncio.create_task(other.__aenter__())
        return await (await asyncio.shield(self._others[id(backend)])).take()

    async def _finish(self) -> None:
        for entering in self._others.values():
            entering.cancel()
        for other in await asyncio.gather(*self._others.values(), return_exceptions=True):
            if isinstance(other, Supply):
                await other.__aexit__()
        await asyncio.gather(*self._stopping)
        if isinstance(self._backend, Finishing):
            await self._backend.finish()

    def _warmed(self) -> asyncio.Task[Sandbox] | None:
        """Each is ordered for two lifetimes, so it may wait for one."""
        while self._warm:
            since, opening = self._warm.pop(0)
            if asyncio.get_running_loop().time() - since < self._lifetime:
                return opening
            self._discard(opening)
        return None

    def _start(self, saving: str | None = None) -> asyncio.Task[Sandbox]:
        lifetime = self._lifetime * (2 if self._has_spares else 1)
        order = Order(
            labels=cleanup.new_labels(self._run_id),
            lifetime=preparation.TIME_LIMIT if saving else lifetime,
            image=self._image,
            saving=saving,
        )
        resources = AsyncExitStack()
        opening = asyncio.create_task(self._create(order, resources))
        self._open[opening] = order
        resources.callback(self._open.pop, opening, None)
        return opening

    async def _create(self, order: Order, resources: AsyncExitStack) -> Sandbox:
        try:
            machine = await resources.enter_async_context(self._backend.open(order))
        except (SandboxError, UsageError):
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise SandboxError(
                f"A {self._backend.name} sandbox would not start: {problem}"
            ) from error
        installed = self._preparation.installation is not None
        return Sandbox(machine, resources, store=self._store, installed=installed)

    def _discard(self, opening: asyncio.Task[Sandbox]) -> None:
        if order := self._open.pop(opening, None):
            order.withdrawn.set()
        stopping = asyncio.create_task(self._stop(opening))
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)

    async def _stop(self, opening: asyncio.Task[Sandbox]) -> None:
        (sandbox,) = await asyncio.gather(opening, return_exceptions=True)
        if isinstance(sandbox, Sandbox):
            try:
                await sandbox.stop()
            except Exception as error:
                self._notice(f"The sandbox {sandbox.sandbox_id} was not destroyed: {error}")

    async def _prepared_image(self, backend: Imaging) -> str:
        from filelock import AsyncFileLock

        key = self._preparation.key
        async with AsyncFileLock(self._preparation.lock_file, run_in_executor=False):
            if image := await backend.find_image(key):
                return image
            self._notice(
                f"Preparing the {self._backend.name} sandbox once: {self._preparation.title}"
            )
            sandbox = await asyncio.shield(self._start(saving=key))
            await self._preparation.apply(sandbox)
            image = await backend.save_image(sandbox.machine, key)
            await sandbox.stop()
            return image
