import os

from evalyard.sandboxes.lifecycle.health import why_lost
from evalyard.sandboxes.lifecycle.supply import Supply


async def test_a_machine_that_has_gone_is_lost_though_no_command_met_that(provider):
    backend = provider.make()
    async with Supply(backend, run_id="test", store=os.devnull, lifetime=300) as supply:
        sandbox = await supply.take()
        assert await why_lost(sandbox) is None
        await backend.destroy(sandbox.sandbox_id)
        assert "The sandbox was lost" in await why_lost(sandbox)
