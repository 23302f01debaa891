"""Shards as processes of this machine, whose task runs belong to the experiment's flow run."""

from evalyard.flows.children import Child, ChildDied, Parent
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import ShardDied, open_shard
from evalyard.flows.stops import StopCause
from evalyard.model.errors import UsageError
from evalyard.tasks.services import Services


async def launch(order: ShardOrder, services: Services, interrupts: Interrupts) -> StopCause | None:
    """Runs a shard in a new process, and relays what it says until it ends."""
    child = Child(__name__, services, interrupts)
    try:
        stop: StopCause | None = await child.begin(order)
    except UsageError as error:
        stop = StopCause("halted", str(error))
    except ChildDied as death:
        raise ShardDied(str(death)) from None
    await child.close()
    return stop


async def work(order: ShardOrder, parent: Parent) -> StopCause | None:
    """The shard's side of `launch`."""
    async with open_shard(order, parent.notice, parent.log) as shard:
        parent.obey(shard.services, shard.interrupts)
        stop = await shard.run()
        await shard.store_interrupted()
        return stop
