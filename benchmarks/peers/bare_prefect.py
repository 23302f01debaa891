"""A Prefect flow with one task that does nothing: the least that any run can take."""

import asyncio
import gc

gc.disable()

from prefect import flow, task  # noqa: E402


@task
async def nothing():
    pass


@flow
async def bare():
    await nothing()


asyncio.run(bare())
gc.freeze()
