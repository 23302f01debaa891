"""Watches what a checkout's agent uses, to tell whether it differs from today's at all."""

import filecmp
import ipaddress
import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

from evalyard.adapters.agent import Agent
from evalyard.authoring.recorder import active
from evalyard.flows.commits.workspace import Workspace, is_under
from evalyard.runtime.root import OWN_FOLDER
from evalyard.runtime.threads import call

# No change to the user's repository can alter what these answer.
_PROVIDERS = re.compile(
    r"api\.(openai|anthropic|groq|deepseek|cohere)\.com|api\.(mistral|x|fireworks|cerebras)\.ai"
    r"|api\.together\.(ai|xyz)|openrouter\.ai|.*\.(openai\.azure|services\.ai\.azure)\.com"
    r"|(generativelanguage|oauth2|.*aiplatform)\.googleapis\.com|bedrock-runtime\..*\.amazonaws\.com"
)
# These take effect through an install or a build, which both sides share.
_INSTALLED = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|(requirements|constraints).*\.(txt|in)|environment\.ya?ml"
    r"|Pipfile|package(-lock)?\.json|.*\.(lock|pyx|c|cc|cpp|h|rs)"
)
# A change to nothing but these cannot be in a program that is installed.
_PAPERWORK = re.compile(
    r"(README|CHANGELOG|CONTRIBUTING|LICENSE)[^/]*|(docs|\.github)/.*|\.gitignore"
)

_in_agent = ContextVar("in_agent", default=False)
_busy = ContextVar("busy", default=False)


class Exposure(NamedTuple):
    """How far the attempts of a checkout have been exposed to what differs in it."""

    differs: bool = False
    """The agent used a file that is otherwise in the working tree."""
    leaked: tuple[str, ...] = ()
    """Changed files that it used today's version of."""
    outside: tuple[str, ...] = ()
    """The services and programs that it called, which may be the same for both sides."""
    installed: tuple[str, ...] = ()
    """Changed files that say what is installed."""


class Watch:
    """An audit hook. It also gives a test today's version of any file that the test opens first."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._checkout = f"{workspace.checkout}{os.sep}"
        self._tree = f"{workspace.tree}{os.sep}"
        self._used: set[str] = set()
        self._leaked: set[str] = set()
        self._addresses: set[tuple[str, int]] = set()
        self._programs: set[str] = set()
        self._runs_checkout = False
        self._loaded = self._sandboxed = False
        self._ours: set[tuple[str | None, int | None]] = set()
        sys.addaudithook(self._audit)

    def begin(self, agent: Agent, own_urls: Iterable[str | None]) -> Agent:
        """Call it once the project is loaded. `own_urls` are those that Evalyard calls itself."""
        self._loaded = True
        for url in map(urlparse, filter(None, own_urls)):
            self._ours.add((url.hostname, url.port or (443 if url.scheme == "https" else 80)))
        if agent.kind == "sandbox" and agent.installation is None:
            self._programs.add("the programs that its sandbox provides")
        self._sandboxed = agent.kind == "sandbox"

        async def send(input: Any, ctx: Any) -> Any:
            token = _in_agent.set(True)
            try:
                return await call(agent.send, input, ctx)
            finally:
                _in_agent.reset(token)

        return agent.model_copy(update={"send": send})

    def exposure(self) -> Exposure:
        token = _busy.set(True)
        try:
            changed = self._workspace.changed
            installed = {name for name in changed if _INSTALLED.fullmatch(Path(name).name)}
            leaked = self._leaked | set(self._installed_copies())
            if self._runs_checkout:  # There is no seeing which modules that program imports.
                replaced = self._workspace.replaced - self._workspace.added
                leaked |= {n for n in replaced if n.endswith(".py") and not _is_evalyards(n)}
            programs = set() if all(map(_PAPERWORK.fullmatch, changed)) else self._programs
            return Exposure(
                differs=bool((changed if self._runs_checkout else self._used) - installed),
                leaked=tuple(sorted(leaked)),
                outside=tuple(sorted(programs | self._services())),
                installed=tuple(sorted(installed)),
            )
        finally:
            _busy.reset(token)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or _busy.get():
            return
        token = _busy.set(True)
        try:
            _EVENTS[event](self, *args)
        except (OSError, ValueError, TypeError):
            pass  # The call that is being watched will report a bad argument itself.
        finally:
            _busy.reset(token)

    def _opened(self, target: Any, *_: Any) -> None:
        path = os.path.abspath(os.fsdecode(target))
        workspace = self._workspace
        if path.startswith(self._checkout):
            name = path.removeprefix(self._checkout)
            if name in workspace.changed and self._give_to_test(name):
                return
            if name in workspace.added:
                return
            if name in workspace.changed:
                self._used.add(name)
            elif name in workspace.replaced and _in_agent.get() and not name.endswith(".py"):
                self._leaked.add(name)
        elif path.startswith(self._tree) and not path.startswith(OWN_FOLDER):
            name = path.removeprefix(self._tree)
            is_code = name.endswith(".py") or name not in workspace.added
            if name in workspace.changed and is_code and active.get() is None:
                self._leaked.add(name)

    def _listed(self, target: Any) -> None:
        path = os.path.abspath(os.fsdecode(target or "."))
        importing = "importlib" in sys._getframe(2).f_code.co_filename
        if path.startswith(self._checkout) and active.get() and not importing:
            folder = path.removeprefix(self._checkout)
            for name in [name for name in self._workspace.changed if is_under(name, [folder])]:
                self._give_to_test(name)

    def _give_to_test(self, name: str) -> bool:
        if active.get() is None or name in self._used or name.endswith(".py"):
            return False
        self._workspace.bring(name)
        return True

    def _looked_up(self, host: Any, port: Any, *_: Any) -> None:
        if host and port and active.get() is None:
            self._addresses.add((os.fsdecode(host), int(port)))

    def _connected(self, _: Any, address: Any) -> None:
        if isinstance(address, tuple):
            self._looked_up(*address)

    def _started(self, program: Any, argv: Any, cwd: Any, _: Any) -> None:
        if not self._loaded or self._sandboxed or active.get():
            return
        parts = [argv] if isinstance(argv, str | bytes | os.PathLike) else argv
        words = [word for part in parts for word in _words(os.fsdecode(part))]
        folder = os.fsdecode(cwd or os.getcwd())
        named = {os.path.normpath(os.path.join(folder, word)) for word in words}
        for before, word in pairwise(words):
            if before == "-m":
                module = word.replace(".", os.sep)
                named |= {os.path.join(p, module + end) for p in sys.path for end in ("", ".py")}
        for path in filter(os.path.exists, named):
            name = path.removeprefix(self._checkout)
            if name != path and not is_under(name, self._workspace.ignored):
                self._runs_checkout = True
                return
            self._opened(path)
        self._programs.add(os.path.basename(os.fsdecode(program or words[0])))

    def _services(self) -> set[str]:
        addresses = self._addresses.copy()
        # A connection to a name shows a second time, with the name's number.
        named = {port for host, port in addresses if not _is_number(host)}
        return {
            f"{host}:{port}"
            for host, port in addresses - self._ours
            if not _PROVIDERS.fullmatch(host) and not (_is_number(host) and port in named)
        }

    def _installed_copies(self) -> Iterable[str]:
        """Changed modules that were imported from elsewhere, and are there as they are today."""
        by_ending = {tuple(Path(name).parts[-2:]): name for name in self._workspace.changed}
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or file.startswith((self._checkout, OWN_FOLDER)):
                continue
            ending = tuple(file.split(os.sep)[-2:])
            if name := by_ending.get(ending) or by_ending.get(ending[1:]):
                today = self._workspace.tree / name
                if today.is_file() and today.stat().st_size and filecmp.cmp(file, today, False):
                    yield name


_EVENTS: dict[str, Any] = {
    "open": Watch._opened,
    "sqlite3.connect": Watch._opened,
    "os.listdir": Watch._listed,
    "os.scandir": Watch._listed,
    "socket.getaddrinfo": Watch._looked_up,
    "socket.connect": Watch._connected,
    "subprocess.Popen": Watch._started,
}


def _words(argument: str) -> list[str]:
    """An argument may be a whole command for a shell, or a prompt with a stray quote."""
    try:
        return [argument, *shlex.split(argument)] if " " in argument else [argument]
    except ValueError:
        return [argument]


def _is_number(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_evalyards(name: str) -> bool:
    parts = Path(name).parts
    return "evals" in parts or "experiments" in parts or parts[-1] == "evalyard_config.py"
