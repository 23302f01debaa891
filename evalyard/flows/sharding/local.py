"""Shards as processes of this machine, whose task runs belong to the experiment's flow run."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from evalyard._prefect.flow_engine import export_flow_run, join_flow_run
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import Shard, ShardDied, open_shard
from evalyard.flows.stops import StopCause
from evalyard.model.errors import StoreError, UsageError
from evalyard.runtime import signals
from evalyard.runtime.loop import run_loop
from evalyard.runtime.secrets import mask
from evalyard.runtime.threads import in_thread
from evalyard.tasks.services import Services

# A signal to the whole process group reaches the parent too, which then says what to do.
_LEFT_TO_THE_PARENT = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PROGRAM = f"""
import gc, sys
gc.disable()
sys.path[:] = sys.argv[2:]
from {__name__} import main
gc.freeze()
gc.enable()
main(int(sys.argv[1]))
"""


async def launch(order: ShardOrder, services: Services, interrupts: Interrupts) -> StopCause | None:
    """Runs a shard in a new process, and relays what it says until it ends."""
    ours, theirs = Pipe()
    with theirs:
        argv = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])

    def interrupt() -> None:
        with suppress(OSError):
            ours.send("interrupt")

    with ours:
        try:
            await in_thread(ours.send, (order, export_flow_run()))
            with interrupts.calling(interrupt):
                stop = await in_thread(_relay, ours, services)
        except (EOFError, OSError):
            code = await in_thread(process.wait)
            how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
            raise ShardDied(f"its process ended with {how}") from None
        await in_thread(process.wait)
        return stop


def _relay(pipe: Connection, services: Services) -> StopCause | None:
    while True:
        match pipe.recv():
            case ("notice", text):
                services.notice_once(text)
            case ("log", eval_id, attempt, text):
                services.log(eval_id, attempt, text)
            case ("ended", stop):
                return StopCause(*stop) if stop else None


def main(descriptor: int) -> NoReturn:
    """The shard's process. It talks to its parent through this end of a pipe."""
    os.set_inheritable(descriptor, False)
    pipe, lock = Connection(descriptor), threading.Lock()

    def send(*message: Any) -> None:
        with lock, suppress(OSError):
            pipe.send(tuple(mask(part) if isinstance(part, str) else part for part in message))

    async def work() -> StopCause | None:
        try:
            async with open_shard(order, partial(send, "notice"), partial(send, "log")) as shard:
                loop = asyncio.get_running_loop()
                threading.Thread(target=_obey, args=(pipe, shard, loop), daemon=True).start()
                stop = await shard.run()
                await shard.store_interrupted()
                return stop
        except (UsageError, StoreError) as error:
            return StopCause("halted", mask(str(error)))

    with signals.handling(_LEFT_TO_THE_PARENT, lambda number, frame: None):
        order, flow_run = pipe.recv()
        with join_flow_run(flow_run):
            stop = run_loop(work())
            sys.stdout.flush()
            send("ended", stop)
            os._exit(0)


def _obey(pipe: Connection, shard: Shard, loop: asyncio.AbstractEventLoop) -> None:
    """Interrupts the shard when the parent says so, and ends it when the parent is gone."""
    with suppress(EOFError, OSError):
        while pipe.recv():
            shard.services.watchdog.interrupted = True
            loop.call_soon_threadsafe(shard.interrupts.interrupt)
    shard.services.watchdog.interrupted = True
    loop.call_soon_threadsafe(shard.interrupts.abort)
