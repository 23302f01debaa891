"""Shards as processes of this machine, whose task runs belong to the experiment's flow run."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
from prefect.context import hydrated_context, serialize_context

from evalyard.flows.interrupts import Interrupts
from evalyard.flows.run import RunContext
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.sharding.choice import process_context
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import ShardDied, work
from evalyard.flows.stops import StopCause
from evalyard.runtime.secrets import mask
from evalyard.runtime.threads import in_thread


async def launch(session: RunContext, order: ShardOrder) -> StopCause | None:
    processes = process_context()
    ours, theirs = processes.Pipe()
    context = cloudpickle.dumps(serialize_context())
    process = processes.Process(target=_main, args=(order, context, dict(os.environ), theirs))
    await in_thread(process.start)
    theirs.close()

    def interrupt() -> None:
        with suppress(OSError):
            ours.send("interrupt")

    with ours, session.interrupts.calling(interrupt):
        try:
            return await in_thread(_listen, session, ours)
        except (EOFError, OSError):
            await in_thread(process.join)
            code = process.exitcode or 0
            how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
            raise ShardDied(f"its process ended with {how}") from None


def _listen(session: RunContext, pipe: Connection) -> StopCause | None:
    while True:
        match pipe.recv():
            case ("notice", text):
                session.services.notice_once(text)
            case ("log", eval_id, attempt, text):
                session.services.log(eval_id, attempt, text)
            case ("ended", stop):
                return StopCause(*stop) if stop else None


def _main(order: ShardOrder, context: bytes, env: dict[str, str], pipe: Connection) -> NoReturn:
    # A signal to the whole process group reaches the parent too, which then says what to do.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: None)
    os.environ.update(env)
    os.set_inheritable(pipe.fileno(), False)
    lock = threading.Lock()

    def send(*message: Any) -> None:
        with lock, suppress(OSError):
            pipe.send(tuple(mask(part) if isinstance(part, str) else part for part in message))

    with hydrated_context(cloudpickle.loads(context)):
        stop = work(order, partial(_tether, pipe), partial(send, "notice"), partial(send, "log"))
        sys.stdout.flush()
        send("ended", stop)
        os._exit(0)


@contextmanager
def _tether(pipe: Connection, interrupts: Interrupts, pool: Scheduler) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while pipe.recv():
                pool.services.watchdog.interrupted = True
                loop.call_soon_threadsafe(interrupts.interrupt)
        pool.services.watchdog.interrupted = True
        loop.call_soon_threadsafe(interrupts.abort)  # The parent is gone.

    threading.Thread(target=listen, daemon=True).start()
    yield
