"""The real programs, and how a scripted model asks each of them for the same things."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from evalyard import Usage
from evalyard.adapters import bub_agent, claude_code_agent, codex_agent
from evalyard.sandboxes import local_sandbox
from evalyard.testing import ToolUse
from tests.support import REPOSITORY

TOOLS = REPOSITORY / ".tools"
KEY = "sk-dummy-0123456789abcdef"
BILL = Usage(input_tokens=100, output_tokens=20, cache_read_tokens=1000, cache_write_tokens=10)
BUCKETS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def installed(*programs):
    missing = [program for program in programs if not (TOOLS / "bin" / program).exists()]
    return pytest.mark.skipif(bool(missing), reason=f"run .ci/install-agents for {missing}")


def sandbox_options():
    """Shows the sandbox the installed programs, and the Python that bub was installed for."""
    python = (TOOLS / "lib/bub/bin/python").resolve().parent.parent
    # In a copy of a checkout, the links still lead to the original's tools.
    linked = (TOOLS / "bin/claude").resolve().parents[2]
    return {
        "network": False,
        "mounts": sorted({str(folder) for folder in (TOOLS, linked, python) if folder.exists()}),
        "env": {"PATH": f"{TOOLS}/bin:/usr/local/bin:/usr/bin:/bin"},
    }


def sandbox(**options):
    return local_sandbox(**sandbox_options() | options)


def roomy_config():
    """The source of a config with that sandbox, under a limit that other tests do not wait for."""
    return f"""
        from evalyard import define_config
        from evalyard.sandboxes.backends.local import LocalBackend

        class Roomy(LocalBackend):
            name = "roomy"
            default_limit = property(lambda self: 60)

        config = define_config(sandbox=Roomy(isolated=True, **{sandbox_options()!r}))
    """


def buckets(usage):
    return [getattr(usage, bucket) for bucket in BUCKETS]


@dataclass(frozen=True)
class Program:
    command: str
    factory: object
    model: str

    def agent(self, model, **options):
        return self.factory(base_url=model.url, api_key_env="DUMMY_KEY", **options)

    def experiment(self, model, **settings):
        """The source of an experiment that runs it against this scripted model."""
        factory = self.factory.__name__
        return f"""
            from evalyard import define_experiment
            from evalyard.adapters import {factory}

            agent = {factory}(base_url={model.url!r}, api_key_env="DUMMY_KEY")
            experiment = define_experiment(agent=agent, model={self.model!r}, **{settings!r})
        """

    @property
    def param(self):
        return pytest.param(self, id=self.command, marks=installed(self.command))


CLAUDE = Program("claude", claude_code_agent, "claude-sonnet-4-5")
CODEX = Program("codex", codex_agent, "gpt-6.3-astra")
BUB = Program("bub", bub_agent, "anthropic:claude-sonnet-4-5")
PROGRAMS = (CLAUDE, CODEX, BUB)
each_program = pytest.mark.parametrize("program", [program.param for program in PROGRAMS])
_CALCULATOR = Path(__file__).with_name("calc_mcp.py").read_text()
MCP_SERVERS = {"calc": {"command": "python3", "args": ["-c", _CALCULATOR]}}


def script_call(tool, argument):
    """Codex's current models call tools from JavaScript."""
    return ToolUse("exec", f"text(await tools.{tool}({json.dumps(argument)}))")


def shell(request, command):
    if "exec" in request.tools:
        return script_call("exec_command", {"cmd": command})
    if "exec_command" in request.tools:
        return ToolUse("exec_command", {"cmd": command})
    name = next(name for name in ("Bash", "bash", "run_shell_command") if name in request.tools)
    return ToolUse(name, {"command": command})


def write(request, path, line):
    if "exec" in request.tools:
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n"
        return script_call("apply_patch", patch)
    if "fs_write" in request.tools:
        return ToolUse("fs_write", {"path": path, "content": f"{line}\n"})
    name = "Write" if "Write" in request.tools else "write_file"
    return ToolUse(name, {"file_path": f"/workspace/{path}", "content": f"{line}\n"})


def said(request):
    """Everything that the user has said, with what the program put around it."""
    return "\n".join(text for role, text in request.messages if role == "user")
