"""A container while it runs.

A Docker exec costs tens of milliseconds, so commands go through shells that are kept open.
"""

import asyncio
import secrets
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from evalyard.model.errors import SandboxError
from evalyard.sandboxes.backends import docker_engine
from evalyard.sandboxes.backends.pipes import CHUNK
from evalyard.sandboxes.output import Until
from evalyard.sandboxes.protocol import Command, Layout, Process, Sink
from evalyard.sandboxes.tools import ToolError, run_tool

ROOT = "0:0"
SERVICE_LABEL = "com.docker.compose.service"
_KILLED = 137

# It runs one line at a time, and only after the password: its user can write to its input.
# `_relayed` returns once every holder of the streams has gone, so a background child's late
# output never reaches another command.
_SHELL = r"""_nl='
'
_tool() { PATH=/usr/bin:/bin:$PATH "$@"; }
_setsid=$(PATH=/usr/bin:/bin command -v setsid)
_start() { (eval "$_exports"; exec $_setsid "$@" 3>&- 4>&- 5>&- 6>&-); echo $? >&4; }
_fed() {
  if [ "$_size" = 0 ]; then _start "$@" </dev/null
  else _tool head -c "$_size" | { _start "$@"; _tool cat >/dev/null; }; fi
}
_direct() { _fed "$@" >&5 2>&6; }
_relayed() { { _fed "$@" 2>&1 >&3 | _tool cat >&6; } 3>&1 | _tool cat >&5; }
exec 5>&1 6>&2; read -r _password
while IFS= read -r _line; do
  case $_line in *"$_password"*) ;; *) continue;; esac
  eval "${_line#*"$_password"}"; _code=$("$@" 4>&1)
  for _to in 5 6; do printf '\036%s%s\n' "$_password" "$_code" >&$_to; done
done"""

_SET_UP = """uid=$1 gid=$2 home=$3 workdir=$4 claim=$5
grep -q "^[^:]*:[^:]*:$uid:" /etc/passwd || echo "sandbox:x:$uid:$gid::$home:/bin/sh" >>/etc/passwd
[ -d "$home" ] || { mkdir -p "$home" && chown "$uid:$gid" "$home"; } || exit
[ -z "$claim" ] || chown -hR "$uid:$gid" "$workdir"
"""


def as_docker_user(user: str) -> str:
    return ROOT if user in ("root", "0") else user


class DockerMachine:
    """`image_user` is the one that the image declares, and `first_user` runs its first process."""

    def __init__(
        self, id: str, layout: Layout, *, user: str, image_user: str, first_user: str
    ) -> None:
        self.id = id
        self.layout = layout
        self.kept = False
        self._user = user
        self._image_user = image_user
        self._first_user = first_user
        self._homes: dict[str, str] = {}
        self._idle: dict[str, list[_Shell]] = {user: [], ROOT: []}

    async def set_up(self, claim_workdir: bool) -> None:
        """Gives the user a name, a home, and the workdir if `claim_workdir`."""
        opened = await asyncio.gather(*map(self._open, self._idle), return_exceptions=True)
        for shell in opened:
            if isinstance(shell, _Shell):
                self._idle[shell.user].append(shell)
        for shell in opened:
            if isinstance(shell, BaseException):
                raise shell
        uid, gid, home = await self._identify()
        claim = "yes" if claim_workdir and uid != "0" and self.layout.workdir != "/" else ""
        await run_tool(self, _SET_UP, uid, gid, home, self.layout.workdir, claim, root=True)
        self.layout = replace(self.layout, home=home)

    async def become(self, user: str | None) -> None:
        self._user = as_docker_user(user) if user else self._image_user
        if self._user not in self._homes:
            await self._identify()

    @asynccontextmanager
    async def service(self, name: str) -> AsyncIterator["DockerMachine"]:
        labels = [f"com.docker.compose.project={self.id}", f"{SERVICE_LABEL}={name}"]
        found = await docker_engine.call(lambda api: api.containers(filters={"label": labels}))
        if not found:
            raise SandboxError(f"No Compose service named {name} is running.")
        layout = Layout(workdir="/", home="/", own_processes=True)
        machine = DockerMachine(found[0]["Id"], layout, user="", image_user="", first_user="")
        try:
            yield machine
        finally:
            machine.close()

    async def _identify(self) -> tuple[str, str, str]:
        """The user's id, group and home."""
        try:
            identity = await run_tool(self, 'id -u; id -g; [ "$HOME" != / ] && echo "$HOME"; :')
        except ToolError as error:
            raise SandboxError(
                f"No command can be run as {self._user} ({error}). Check that the image has "
                "that user, or name another with docker_sandbox(user=...)."
            ) from None
        uid, gid, home, *_ = [*identity.decode().splitlines(), self.layout.home]
        self._homes[self._user] = home
        return uid, gid, home

    def close(self) -> None:
        for shells in self._idle.values():
            while shells:
                shells.pop().process.close()

    async def exec(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        return await self._exec_as(ROOT if command.root else self._user, command, stdout, stderr)

    async def _exec_as(self, user: str, command: Command, stdout: Sink, stderr: Sink) -> int:
        shell = await self._shell(user)
        exit_code = None
        try:
            exit_code = await shell.run(self._with_home(command), stdout, stderr)
        finally:
            if exit_code is None:
                shell.process.close()
        if exit_code is None:
            await self._require_running()
            return _KILLED
        self._idle[shell.user].append(shell)
        return exit_code

    async def spawn(self, command: Command) -> Process:
        argv = ["/bin/sh", "-c", 'read -r _ && exec "$@"', "sh", *command.argv]
        env = self._with_home(command).env
        user = ROOT if command.root else self._user
        process = await docker_engine.start_process(self.id, argv, user, env)
        process.stdin.write(b"\n")
        return process

    async def log(self, data: bytes) -> None:
        argv = ["/bin/sh", "-c", "PATH=/usr/bin:/bin; exec cat >/proc/1/fd/1"]
        await self._exec_as(self._first_user, Command(argv=argv, stdin=data, exact=True), len, len)

    async def keep(self) -> str:
        self.kept = True
        return f"docker exec -it -u {shlex.quote(self._user)} {self.id} bash"

    def _with_home(self, command: Command) -> Command:
        if command.root or self._user not in self._homes:
            return command
        return replace(command, env={"HOME": self._homes[self._user], **command.env})

    async def _shell(self, user: str) -> "_Shell":
        while self._idle.setdefault(user, []):
            shell = self._idle[user].pop()
            if not shell.process.stdout.at_eof():
                return shell
            shell.process.close()
        return await self._open(user)

    async def _open(self, user: str) -> "_Shell":
        argv = ["/bin/sh", "-c", _SHELL]
        return _Shell(await docker_engine.start_process(self.id, argv, user, {}), user)

    async def _require_running(self) -> None:
        found = await docker_engine.look_up(lambda api: api.inspect_container(self.id))
        if not (found and found["State"]["Running"]):
            raise SandboxError(f"The container {self.id} has stopped.")


class _Shell:
    def __init__(self, process: Process, user: str) -> None:
        self.process = process
        self.user = user
        self._password = secrets.token_hex(12)
        process.stdin.write(f"{self._password}\n".encode())

    async def run(self, command: Command, stdout: Sink, stderr: Sink) -> int | None:
        """The exit code, or `None` if the shell itself was killed."""
        exports = "".join(f"export {k}={shlex.quote(v)};" for k, v in command.env.items())
        words = ["_direct" if command.exact else "_relayed", *command.argv]
        line = f"_size={len(command.stdin)} _exports={_quote(exports)}; set -- "
        line += " ".join(map(_quote, words))
        self.process.stdin.write(f"{self._password}{line}\n".encode(errors="surrogateescape"))
        self.process.stdin.write(command.stdin)
        exit_code, _ = await asyncio.gather(
            self._read(self.process.stdout, stdout), self._read(self.process.stderr, stderr)
        )
        return exit_code

    async def _read(self, source: asyncio.StreamReader, sink: Sink) -> int | None:
        until = Until(self._password, sink)
        while not until.exit_code.done():
            if not (data := await source.read(CHUNK)):
                return None
            until.feed(data)
        return until.exit_code.result()


def _quote(word: str) -> str:
    """Quotes it on one line."""
    return shlex.quote(word).replace("\n", "'\"$_nl\"'")
