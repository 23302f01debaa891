"""Processes of this machine whose task runs belong to their parent's flow run."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from evalyard._prefect.flow_engine import export_flow_run, join_flow_run
from evalyard.flows.blocks import using_blocks
from evalyard.flows.interrupts import Interrupts
from evalyard.model.attempt import AttemptResult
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
sys.path[:] = sys.argv[3:]
from {__name__} import main
main(int(sys.argv[1]), sys.argv[2])
"""


class ChildDied(Exception):
    """It ended without an answer."""


class Child:
    """A new process that runs `work(order, parent)` of a module, seen from its parent."""

    def __init__(
        self,
        module: str,
        services: Services,
        interrupts: Interrupts,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self._services = services
        self._interrupts = interrupts
        self._pipe, theirs = Pipe()
        with theirs:
            argv = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), module]
            self._process = subprocess.Popen(
                [*argv, *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=env,
                cwd=cwd,
            )

    async def begin(self, order: object) -> Any:
        """Gives it its order, and waits for its first answer."""
        return await self.ask((order, export_flow_run()))

    async def ask(
        self, request: object, keep: Callable[[AttemptResult], Awaitable[None]] | None = None
    ) -> Any:
        """Passes on what it says until it answers. Raises its `UsageError`, or `ChildDied`."""
        try:
            await in_thread(self._pipe.send, request)
            with self._interrupts.calling(lambda: self._tell("interrupt")):
                while True:
                    match await in_thread(self._pipe.recv):
                        case ("notice", text):
                            self._services.notice_once(text)
                        case ("log", eval_id, attempt, text):
                            self._services.log(eval_id, attempt, text)
                        case ("result", result) if keep:
                            await keep(result)
                        case ("error", text):
                            raise UsageError(text)
                        case ("answer", answer):
                            return answer
        except (EOFError, OSError):
            code = await in_thread(self._process.wait)
            how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
            raise ChildDied(f"its process ended with {how}") from None

    async def close(self) -> None:
        """Waits while it cleans up."""
        with self._pipe:
            self._tell("end")
            await in_thread(self._process.wait)

    def _tell(self, word: str) -> None:
        with suppress(OSError):
            self._pipe.send(word)


class Parent:
    """The other end of the pipe, seen from the child."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def send(self, *message: Any) -> None:
        with self._lock, suppress(OSError):
            self._pipe.send(tuple(mask(one) if isinstance(one, str) else one for one in message))

    def notice(self, text: str) -> None:
        self.send("notice", text)

    def log(self, eval_id: str, attempt: int, text: str) -> None:
        self.send("log", eval_id, attempt, text)

    def obey(self, services: Services, interrupts: Interrupts) -> asyncio.Queue[Any]:
        """Interrupts when the parent says so, and exits when it is gone. Gives its requests."""
        loop = asyncio.get_running_loop()
        requests: asyncio.Queue[Any] = asyncio.Queue()

        def listen() -> None:
            with suppress(EOFError, OSError):
                while True:
                    if (request := self._pipe.recv()) == "interrupt":
                        services.watchdog.interrupted = True
                        loop.call_soon_threadsafe(interrupts.interrupt)
                    else:
                        loop.call_soon_threadsafe(requests.put_nowait, request)
            services.watchdog.interrupted = True
            loop.call_soon_threadsafe(interrupts.abort)

        threading.Thread(target=listen, daemon=True).start()
        return requests


def main(descriptor: int, module: str) -> NoReturn:
    """The child's process."""
    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)
    parent = Parent(pipe)
    with signals.handling(_LEFT_TO_THE_PARENT, lambda number, frame: None):
        work = import_module(module).work
        gc.freeze()
        gc.enable()
        order, flow_run = pipe.recv()
        with join_flow_run(flow_run), using_blocks():
            try:
                last = ("answer", run_loop(work(order, parent)))
            except (UsageError, StoreError) as error:
                last = ("error", str(error))
            sys.stdout.flush()
            parent.send(*last)
            os._exit(0)
