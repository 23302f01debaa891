"""The gateway of one process of a run."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from evalyard.gateway import hook
from evalyard.gateway.attempt import AttemptGateway
from evalyard.gateway.call import Call
from evalyard.gateway.cost import Prices
from evalyard.gateway.live import LiveProvider
from evalyard.gateway.messages import Response
from evalyard.gateway.shared import Allowance, Shared
from evalyard.model.errors import AgentError
from evalyard.model.settings import RateLimit
from evalyard.runtime.digest import digest
from evalyard.runtime.root import evalyard_home


class Gateway:
    """Holds what all attempts share: connections, queues and what is left of each budget.

    A run's processes on one machine share the queues' pace and the budgets through small files.
    One that is `offline`, for a replay, makes no call to a provider.
    """

    def __init__(
        self,
        run_id: str,
        prices: Prices,
        rate_limits: Mapping[str, RateLimit],
        *,
        offline: bool = False,
    ) -> None:
        self.live = LiveProvider(rate_limits, prices.notice)
        self._offline = offline
        self._run_id = run_id
        self._prices = prices
        self._allowances: dict[str, Shared[Allowance]] = {}
        self._folder: Path | None = None
        self._is_shard = False

    async def __aenter__(self) -> Self:
        hook.leave_alone()
        return self

    async def __aexit__(self, *exception: object) -> None:
        hook.remove()
        await self.live.close()
        for allowance in self._allowances.values():
            allowance.close()
        if self._folder and not self._is_shard:
            shutil.rmtree(self._folder, ignore_errors=True)

    def for_attempt(
        self, experiment: str = "", *, attempt_budget: float | None = None, try_number: int = 0
    ) -> AttemptGateway:
        return AttemptGateway(
            _no_provider if self._offline else self.live,
            self._prices,
            allowance=self._allowances.get(experiment),
            attempt_budget=attempt_budget,
            try_number=try_number,
        )

    def set_budget(self, experiment: str, left: float | None) -> None:
        """From now on the experiment's calls may spend this much. A local shard is told by file."""
        if left is None:
            return
        shared = self._allowances.setdefault(experiment, Shared(Allowance(left)))
        if self._folder:
            shared.attach(self._folder / digest("budget", experiment))
        if not self._is_shard:
            with shared.locked() as allowance:
                allowance.left = left

    def share(self, *, as_shard: bool) -> None:
        """Keeps to one pace with the run's other processes on this machine."""
        if self._folder is not None:
            return
        self._folder, self._is_shard = evalyard_home() / "gateway" / self._run_id, as_shard
        if not as_shard:  # A run that was killed and is now resumed has left its files.
            shutil.rmtree(self._folder, ignore_errors=True)
        self.live.share(self._folder)


async def _no_provider(call: Call) -> Response:
    raise AgentError("A replay makes no live model calls.")
