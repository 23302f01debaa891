"""A provider's machine, given a user without root and output that is exact when it must be."""

import asyncio
import base64
import os
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

from evalyard.model.errors import SandboxError
from evalyard.sandboxes.protocol import Command, Layout, Sink

WORKDIR = "/workspace"
STDIN_CHUNK = 1 << 20
_LONGEST_ARGV = 60_000  # Modal refuses more than 64 KiB.

# System folders only, so that no program which the agent wrote is run as root in their place.
_AS_BASE64 = ("/bin/bash", "-o", "pipefail", "-c", '"$@" | PATH=/usr/bin:/bin base64', "bash")
_ARGV_FROM_STDIN = ("/bin/bash", "-c", 'mapfile -td "" -n "$1" argv; exec "${argv[@]}"', "bash")
_IDENTIFY = 'printf "%s\\n" "$(id -u)" "$(id -g)" "$HOME" "$PATH"'
# As in Docker, a number needs no entry in /etc/passwd.
_LOOK_UP = """while IFS=: read -r name _ uid gid _ home _; do
    case $1 in "$name" | "$uid") printf '%s\\n' "$uid" "$gid" "$home"; exit;; esac
done </etc/passwd
case $1 in *[!0-9]*) echo "the image has no user $1" >&2; exit 1;; esac
printf '%s\\n' "$1" 0 /tmp"""
_FURNISH = """
set -e
for tool in /bin/bash setpriv base64; do
    command -v $tool > /dev/null || { echo "the image has no $tool" >&2; exit 1; }
done
cut -d: -f3 /etc/passwd | grep -qx "$1" || echo "sandbox:x:$1:$2::$3:/bin/bash" >> /etc/passwd
mkdir -p "$3" "$4"
chown "$1:$2" "$3"
chown -hR "$1:$2" "$4"
command -v setpriv
"""


class Declared(NamedTuple):
    """How a Docker image is run. With no workdir, the provider says which the image has."""

    user: str
    image_user: str
    workdir: str | None


class Remote(Protocol):
    """One machine, as its provider's SDK offers it."""

    id: str
    how_to_enter: str

    async def run(self, command: Command, stdout: Sink, stderr: Sink, cwd: str | None) -> int:
        """Runs it as root or as the image's user. Invalid UTF-8 in its output may be replaced.

        With no `cwd`, it starts where the image says.
        """

    async def save(self, key: str) -> str: ...

    async def close(self, destroy: bool) -> None: ...


@contextmanager
def provider_errors(provider: str, action: str) -> Iterator[None]:
    """The SDKs' exceptions share no base class, with each other or with their transports'."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise SandboxError(f"{provider} could not {action}. {cause}") from error


async def feed_and_wait(feeding: Awaitable[None], exiting: "asyncio.Future[int]") -> int:
    """A write to stdin fails when the program has left without reading it, which is no error."""
    try:
        try:
            await feeding
        except Exception:
            await asyncio.wait([exiting], timeout=5)
            if not exiting.done():
                raise
        return await exiting
    finally:
        exiting.cancel()


def chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + STDIN_CHUNK] for start in range(0, len(data), STDIN_CHUNK))


class HostedMachine:
    def __init__(
        self, remote: Remote, provider: str, env: Mapping[str, str], declared: Declared | None
    ) -> None:
        self.remote = remote
        self.id = remote.id
        self.layout = Layout(workdir=WORKDIR, home="/home/sandbox", own_processes=True)
        self.kept = False
        self._provider = provider
        self._env = dict(env)
        self._declared = declared
        self._home = self.layout.home
        self._become_user: Sequence[str] = ()

    async def furnish(self) -> None:
        """Keeps the image's user unless that is root, and gives it a home and a workdir."""
        if self._declared:
            await self._furnish_as_declared(self._declared)
            return
        uid, gid, home, path = (await self._script(_IDENTIFY, root=False)).splitlines()[-4:]
        if uid == "0":
            uid = gid = "1000"
        elif home not in ("", "/"):
            self.layout = replace(self.layout, home=home)
        setpriv = await self._script(_FURNISH, uid, gid, self.layout.home, WORKDIR, root=True)
        self._env = {"PATH": path, **self._env}
        # Providers give their user sudo with no password, which --no-new-privs takes away.
        identity = (f"--reuid={uid}", f"--regid={gid}", "--init-groups", "--no-new-privs")
        self._become_user = (setpriv.strip(), *identity, "--")
        self._home = self.layout.home

    async def _furnish_as_declared(self, declared: Declared) -> None:
        found = await self._script('echo "$PATH"; pwd', root=True, cwd=None)
        path, workdir = found.splitlines()[-2:]
        workdir = declared.workdir or workdir
        await self._script('mkdir -p "$1"', workdir, root=True)
        self._env = {"PATH": path, **self._env}
        await self.become(declared.user)
        self.layout = replace(self.layout, workdir=workdir, home=self._home)

    async def become(self, user: str | None) -> None:
        assert self._declared, "only a Docker image's users are known"
        name, _, group = (user or self._declared.image_user).partition(":")
        uid, gid, self._home = (await self._script(_LOOK_UP, name, root=True)).splitlines()[-3:]
        self._become_user = ()
        if uid != "0":
            groups = "--clear-groups" if self._home == "/tmp" else "--init-groups"
            identity = (f"--reuid={uid}", f"--regid={group or gid}", groups)
            self._become_user = ("/usr/bin/setpriv", *identity, "--")

    async def exec(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        command = _fit_for_a_request(command)
        argv = list(command.argv)
        if command.exact:
            argv = [*_AS_BASE64, *argv]
            stdout = _Base64Lines(stdout)
        if not command.root:
            argv = [*self._become_user, *argv]
        env = {"HOME": "/root" if command.root else self._home, **self._env, **command.env}
        return await self._run(replace(command, argv=argv, env=env, root=True), stdout, stderr)

    async def keep(self) -> str:
        self.kept = True
        return self.remote.how_to_enter

    async def _script(self, script: str, *args: str, root: bool, cwd: str | None = "/") -> str:
        output, errors = bytearray(), bytearray()
        command = Command(argv=["sh", "-c", script, "sh", *args], root=root)
        if await self._run(command, output.extend, errors.extend, cwd):
            problem = errors.decode(errors="replace").strip()
            raise SandboxError(f"{self._provider} sandbox {self.id} could not be set up: {problem}")
        return output.decode(errors="replace")

    async def _run(
        self, command: Command, stdout: Sink, stderr: Sink, cwd: str | None = "/"
    ) -> int:
        with provider_errors(self._provider, f"run a command in {self.id}"):
            return await self.remote.run(command, stdout, stderr, cwd)


def _fit_for_a_request(command: Command) -> Command:
    """A request holds only a little text, so any other arguments travel ahead of the input."""
    words = b"".join(os.fsencode(word) + b"\0" for word in command.argv)
    if len(words) <= _LONGEST_ARGV and words.isascii():
        return command
    argv = [*_ARGV_FROM_STDIN, str(len(command.argv))]
    return replace(command, argv=argv, stdin=words + command.stdin)


class _Base64Lines:
    """Decodes the output of `base64`, in whatever pieces it comes."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._rest = b""

    def __call__(self, data: bytes) -> None:
        lines, _, self._rest = (self._rest + data).rpartition(b"\n")
        self._sink(base64.b64decode(lines))
