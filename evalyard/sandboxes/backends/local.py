"""Sandboxes on this host, with no daemon."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pydantic import StrictBool

from evalyard.model.checking import build
from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.root import evalyard_home, project_root
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.backends import bubblewrap, folders
from evalyard.sandboxes.backends.local_machine import LocalMachine, PlainMachine, end_host_processes
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.lifecycle.cleanup import new_labels
from evalyard.sandboxes.protocol import Layout, Machine, Notice, Order

_FOLDER_PREFIX = "evalyard-sandbox-"
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_APPARMOR = (
    "On Ubuntu 24.04 and newer, as on GitHub's runners, AppArmor blocks bubblewrap until you run "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
)
_CHOICES = (
    "Install bubblewrap and allow it user namespaces (Linux), use docker_sandbox(), or, for code "
    "that you trust, local_sandbox(isolated=False)."
)


def local_sandbox(
    isolated: bool = True,
    network: bool = False,
    mounts: Sequence[str | Path] = (),
    env: Mapping[str, str] | None = None,
    *,
    allow_hosts: Sequence[str] = (),
) -> "LocalBackend":
    """Sandboxes on this host, under bubblewrap. They see the system and this Python, read-only.

    Args:
        isolated: False gives a plain temporary folder, for trusted code. It always has the network.
        network: True gives it this host's network.
        mounts: More folders of this host that it sees, read-only.
        env: Variables for every command.
        allow_hosts: Hosts that it reaches through a proxy on this host, with no other network.
    """
    fields = {**locals(), "env": env or {}}
    if allow_hosts and not isolated:
        raise UsageError("local_sandbox: isolated=False has the whole network. Drop allow_hosts=.")
    backend = build(LocalBackend, "local_sandbox", fields)
    return backend if isolated else backend.model_copy(update={"network": True})


class LocalBackend(Options):
    name: ClassVar[str] = "local"
    isolated: StrictBool
    network: StrictBool
    mounts: tuple[Path, ...]

    @property
    def default_limit(self) -> int:
        return 2 * (os.cpu_count() or 1)

    async def check(self, notice: Notice) -> None:
        for mount in self._mounts():
            if not mount.exists():
                raise UsageError(f"local_sandbox: mounts= names {mount}, which does not exist.")
        if not self.isolated:
            return
        try:
            async with self.open(Order(labels=new_labels("check"), lifetime=60)):
                pass
        except (SandboxError, OSError) as error:
            blocked = "RTM_NEWADDR" in str(error) or "uid map" in str(error)
            mend = f"{_APPARMOR} {_CHOICES}" if blocked else _CHOICES
            raise UsageError(f"local_sandbox cannot isolate here: {error}. {mend}") from None

    @asynccontextmanager
    async def open(self, order: Order) -> AsyncIterator[LocalMachine]:
        folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX)).resolve()
        machine = None
        try:
            (folder / "labels.json").write_text(json.dumps(dict(order.labels)))
            for name in ("work", "home", "tmp"):
                self._make_writable(folder / name)
            prefix = Path(order.image) if order.image else None
            if order.saving:
                await in_thread(folders.remove, prefix := self._prefix(order.saving))
                self._make_writable(prefix)
            make = self._isolated if self.isolated else self._plain
            machine, argv = make(folder, prefix, order)
            await machine.start(argv)
            yield machine
        finally:
            await in_thread(_close, machine, folder)

    async def finish(self) -> None:
        await folders.wait_for_removals()

    async def find(self, labels: Mapping[str, str]) -> dict[str, dict[str, str]]:
        await self.finish()
        found = {}
        for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
            with suppress(OSError, ValueError):
                if folder.lstat().st_uid == os.geteuid():
                    found[folder.name] = json.loads((folder / "labels.json").read_text())
        return {id: its for id, its in found.items() if labels.items() <= its.items()}

    async def destroy(self, id: str) -> None:
        await in_thread(end_host_processes, id)
        await in_thread(folders.remove, Path(tempfile.gettempdir(), id))

    async def find_image(self, key: str) -> str | None:
        prefix = self._prefix(key)
        return str(prefix) if prefix.with_suffix(".done").exists() and prefix.exists() else None

    async def save_image(self, machine: Machine, key: str) -> str:
        self._prefix(key).with_suffix(".done").touch()
        return str(self._prefix(key))

    def _prefix(self, key: str) -> Path:
        """What is installed may depend on the Python that the sandbox is given."""
        return evalyard_home() / "programs" / digest(key, sys.executable)

    def _mounts(self) -> list[Path]:
        paths = (project_root() / mount.expanduser() for mount in self.mounts)
        return [Path(os.path.normpath(path)) for path in paths]

    def _make_writable(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        if self.isolated and (user := bubblewrap.unprivileged_user()):
            folder.chmod(0o755)
            os.chown(folder, user, user)

    def _isolated(
        self, folder: Path, prefix: Path | None, order: Order
    ) -> tuple[LocalMachine, list[str]]:
        if not (program := shutil.which("bwrap")):
            raise SandboxError("there is no bwrap on PATH")
        network = self.network or bool(order.saving)
        layout = replace(
            bubblewrap.LAYOUT,
            otlp_host="127.0.0.1" if network else None,
            host_workdir=folder / "work",
        )
        bubblewrap.write_identity(folder, network)
        argv = [program, *bubblewrap.arguments(folder, network=network, mounts=self._mounts())]
        if prefix:
            argv += ["--dir", "/opt", "--bind" if order.saving else "--ro-bind"]
            argv += [str(prefix), layout.prefix]
        argv += ["--remount-ro", "/", sys.executable, "-IS", bubblewrap.SUPERVISOR]
        user = bubblewrap.unprivileged_user()
        machine = LocalMachine(folder, layout, self._variables(layout, _SYSTEM_PATH, order), user)
        return machine, [*argv, str(user)] if user else argv

    def _plain(
        self, folder: Path, prefix: Path | None, order: Order
    ) -> tuple[LocalMachine, list[str]]:
        layout = Layout(
            workdir=str(folder / "work"),
            home=str(folder / "home"),
            temp=str(folder / "tmp"),
            prefix=str(prefix or folder / "prefix"),
            has_root=os.geteuid() == 0,
            starts_idle=True,
            otlp_host="127.0.0.1",
            nearby=True,
            host_workdir=folder / "work",
        )
        env = self._variables(layout, f"/opt/homebrew/bin:{_SYSTEM_PATH}", order)
        argv = [sys.executable, "-IS", str(Path(__file__).with_name("supervisor.py"))]
        return PlainMachine(folder, layout, env, None), argv

    def _variables(self, layout: Layout, path: str, order: Order) -> dict[str, str]:
        path = f"{Path(sys.executable).parent}:{path}"
        defaults = {"PATH": path, "HOME": layout.home, "TMPDIR": layout.temp, "LANG": "C.UTF-8"}
        return defaults | self.env_for(order)


def _close(machine: LocalMachine | None, folder: Path) -> None:
    if machine:
        machine.stop()
    if not (machine and machine.kept):
        folders.remove_soon(folder)
