"""Calls to Prefect's server that give up when it has gone, but not when it is merely slow."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from evalyard.model.errors import UsageError

if TYPE_CHECKING:
    from prefect.client.schemas.objects import FlowRun

T = TypeVar("T")
_LOOK_AFTER = 1.0
_LONGEST = 30.0


@asynccontextmanager
async def open_client() -> AsyncIterator[None]:
    """Opens the client that this process's flows and tasks share, once the server has answered."""
    import httpx
    from prefect.context import AsyncClientContext
    from prefect.settings import get_current_settings

    async with AsyncExitStack() as stack:
        try:
            context = await stack.enter_async_context(AsyncClientContext.get_or_create())
            (await context.client.hello()).raise_for_status()
        except (httpx.HTTPError, RuntimeError) as error:
            raise UsageError(
                f"Prefect at {get_current_settings().api.url} cannot be used: "
                f"{error.__cause__ or error}\n"
                "Start it, or unset PREFECT_API_URL to use Evalyard's own server."
            ) from error
        yield


def current_flow_run() -> "FlowRun":
    from prefect.context import FlowRunContext

    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    return context.flow_run


async def best_effort(call: Awaitable[T]) -> T | None:
    """A call that no result depends on: `None` if it fails.

    By itself, Prefect's client would go on calling a dead server for minutes.
    """
    calling = asyncio.ensure_future(call)
    # A cancelled `gather` ends with an exception, which asyncio prints unless it is asked for.
    calling.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        with suppress(Exception):
            async with asyncio.timeout(_LONGEST):
                while (await asyncio.wait([calling], timeout=_LOOK_AFTER))[1]:
                    if await _once_a_second(_refuses_connections):
                        return None
            return calling.result()
        return None
    finally:
        calling.cancel()


async def server_answers() -> bool:
    """Many flow runs may ask at once, for the price of one call."""
    return await _once_a_second(_says_hello)


async def _says_hello() -> bool:
    from prefect import get_client

    return await best_effort(get_client().hello()) is not None


async def _once_a_second(probe: Callable[[], Awaitable[bool]]) -> bool:
    """If each waiting call probed a slow server for itself, they would make it slower still."""
    loop = asyncio.get_running_loop()
    return await asyncio.shield(_probing(probe, loop, int(loop.time())))


@lru_cache(maxsize=2)
def _probing(
    probe: Callable[[], Awaitable[bool]], loop: asyncio.AbstractEventLoop, second: int
) -> asyncio.Future[bool]:
    return asyncio.ensure_future(probe())


async def _refuses_connections() -> bool:
    import httpx
    from prefect import get_client

    # Nothing but the connection matters, so no credential is sent and no certificate needed.
    async with httpx.AsyncClient(verify=False, timeout=httpx.Timeout(0.1, connect=4)) as client:
        try:
            await client.get(get_client().api_url.join("health"))
        except httpx.HTTPError as error:
            return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    return False
