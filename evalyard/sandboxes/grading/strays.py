"""The processes that an agent left running."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.sandboxes import processes
from evalyard.sandboxes.processes import Running
from evalyard.sandboxes.sandbox import Sandbox


class Strays:
    """What ran before the first send, and what the eval's own commands start, is spared."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._machine = sandbox.machine
        self._tags = sandbox.commands.tags
        self._agents_tags: set[str] = set()
        self._earlier: set[tuple[int, float]] | Exception | None = None

    @asynccontextmanager
    async def during_send(self) -> AsyncIterator[None]:
        if self._earlier is None and self._machine.layout.starts_idle and not self._tags:
            self._earlier = set()
        if self._earlier is None:
            try:
                everything = await processes.running(self._machine, root=False)
                self._earlier = {(one.pid, one.started) for one in everything}
            except (AuthoringError, SandboxError) as error:
                self._earlier = error  # It matters only to an eval that asks for the strays.
        first = len(self._tags)
        try:
            yield
        finally:
            self._agents_tags.update(self._tags[first:])

    async def find(self) -> list[Running]:
        if isinstance(self._earlier, Exception):
            raise self._earlier
        if self._earlier is None:
            return []
        spared = set(self._tags) - self._agents_tags
        new = [
            one
            for one in await self._everything()
            if (one.pid, one.started) not in self._earlier and one.tag not in spared
        ]
        if not self._machine.layout.own_processes:
            return [one for one in new if one.tag]
        # One that dropped its tag is below a tagged one, or is an orphan that process 1 took in.
        roots = (one for one in new if one.tag or (one.parent == 1 and one.group != 1))
        return processes.with_descendants(roots, new)

    async def end(self) -> None:
        await processes.end(self._machine, self.find, root=True)

    async def _everything(self) -> list[Running]:
        found = await processes.running(self._machine, root=False)
        if not self._machine.layout.has_root:
            return found
        tags = {one.pid: one.tag for one in found}
        found = await processes.running(self._machine, root=True)
        return [one._replace(tag=one.tag or tags.get(one.pid)) for one in found]
