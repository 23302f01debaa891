"""A container while it runs.

A Docker exec costs tens of milliseconds, so commands go through shells that are kept open.
"""

import asyncio
import secrets
import shlex
from dataclasses import replace

from evalyard.model.errors import SandboxError
from evalyard.sandboxes.backends import docker_engine
from evalyard.sandboxes.backends.pipes import CHUNK
from evalyard.sandboxes.output import Until
from evalyard.sandboxes.protocol import Command, Layout, Process, Sink
from evalyard.sandboxes.tools import ToolError, run_tool

ROOT = "0:0"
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


class DockerMachine:
    def __init__(self, id: str, user: str, layout: Layout, root_owns_log: bool) -> None:
        self.id = id
        self.layout = layout
        self.kept = False
        self._user = user
        self._root_owns_log = root_owns_log
        self._env: dict[str, str] = {}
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
        try:
            identity = await run_tool(self, 'id -u; id -g; [ "$HOME" != / ] && echo "$HOME"; :')
        except ToolError as error:
            raise SandboxError(
                f"No command can be run as {self._user} ({error}). Check that the image has "
                "that user, or name another with docker_sandbox(user=...)."
            ) from None
        uid, gid, home, *_ = [*identity.decode().splitlines(), self.layout.home]
        claim = "yes" if claim_workdir and uid != "0" and self.layout.workdir != "/" else ""
        await run_tool(self, _SET_UP, uid, gid, home, self.layout.workdir, claim, root=True)
        self.layout = replace(self.layout, home=home)
        self._env = {"HOME": home}

    def close(self) -> None:
        for shells in self._idle.values():
            while shells:
                shells.pop().process.close()

    async def exec(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        shell = await self._shell(ROOT if command.root else self._user)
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
        await run_tool(self, "exec cat >/proc/1/fd/1", stdin=data, root=self._root_owns_log)

    async def keep(self) -> str:
        self.kept = True
        return f"docker exec -it -u {shlex.quote(self._user)} {self.id} bash"

    def _with_home(self, command: Command) -> Command:
        return command if command.root else replace(command, env={**self._env, **command.env})

    async def _shell(self, user: str) -> "_Shell":
        while self._idle[user]:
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
