"""What every attempt would repeat, done once and saved under a content key."""

import os
import shutil
import subprocess
from pathlib import Path

from evalyard.model.errors import UsageError
from evalyard.model.settings import Installation
from evalyard.runtime.digest import digest
from evalyard.runtime.root import evalyard_home
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.backends.docker_images import OFFLINE_HINT
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.protocol import Backend, describe
from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.tools import run_tool

TIME_LIMIT = 1800
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_MIRRORS = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "npm_config_registry")
_TRUST = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CURL_CA_BUNDLE")


class Preparation:
    """A backend's `prepare=` scripts and an agent's installation. False when there is none."""

    def __init__(self, backend: Backend, installation: Installation | None) -> None:
        self._backend = backend
        self.installation = installation
        self._scripts: tuple[str, ...] = tuple(getattr(backend, "prepare", ()))

    def __bool__(self) -> bool:
        return bool(self._scripts or self.installation)

    @property
    def key(self) -> str:
        script = self.installation.script if self.installation else ""
        backend = self._backend
        source = backend.describe_saved() if isinstance(backend, Options) else describe(backend)
        return digest(source, *self._scripts, script)

    @property
    def lock_file(self) -> Path:
        return evalyard_home() / "locks" / f"image-{self.key}"

    @property
    def title(self) -> str:
        return self.installation.name if self.installation else "prepare="

    async def apply(self, sandbox: Sandbox) -> None:
        """Raises `UsageError` if a script fails."""
        layout = sandbox.machine.layout
        bundle = sandbox.temporary(".pem")
        env = await _download_settings(sandbox, bundle) if layout.nearby else {}
        for script in self._scripts:
            await self._run(sandbox, f"prepare= ({script[:60]})", script, env)
        if self.installation:
            # Run by root, it must leave nothing in the sandbox user's home or workdir.
            scratch = sandbox.temporary("")
            script = f'mkdir -p "$PREFIX" "$HOME" && cd "$HOME" || exit\n{self.installation.script}'
            env |= {"PREFIX": layout.prefix, "HOME": scratch}
            env["HOSTS_NPM_REGISTRY"] = await in_thread(_npm_registry)
            await self._run(sandbox, f"Installing {self.title}", script, env)
            await run_tool(sandbox.machine, 'rm -rf "$1"', scratch, root=True)
        if self._scripts and layout.has_root:
            owner = (await run_tool(sandbox.machine, 'echo "$(id -u):$(id -g)"')).decode().strip()
            script = '[ "$1" = 0:0 ] || [ "$2" = / ] || chown -hR "$1" "$2"'
            await run_tool(sandbox.machine, script, owner, layout.workdir, root=True)
        await run_tool(sandbox.machine, 'rm -f "$1"', bundle)

    async def _run(self, sandbox: Sandbox, what: str, script: str, env: dict[str, str]) -> None:
        root = sandbox.machine.layout.has_root
        script = f"exec 2>&1\n{script}"
        result = await sandbox.run_shell(script, env=env, root=root, timeout=TIME_LIMIT)
        if result.exit_code:
            how = "took too long" if result.timed_out else f"exited with {result.exit_code}"
            ending = "\n".join((result.stdout + result.stderr).splitlines()[-20:])
            if self._backend.name == "docker" and sandbox.otlp_host is None:
                ending += f"\n{OFFLINE_HINT}"
            raise UsageError(f"{what} {how} in the {self._backend.name} sandbox:\n{ending}")


def _npm_registry() -> str:
    """For an image that has no npm to ask. Empty if this host has none, or it holds a login."""
    if not shutil.which("npm"):
        return ""
    asked = subprocess.run(["npm", "config", "get", "registry"], capture_output=True, text=True)
    return "" if "@" in asked.stdout else asked.stdout.strip()


async def _download_settings(sandbox: Sandbox, bundle: str) -> dict[str, str]:
    """This host's proxy, mirrors and certificates. An address with a login is left out."""
    env = {name: os.environ.get(name, "") for name in (*_PROXIES, *_MIRRORS)}
    env = {name: value for name, value in env.items() if value and "@" not in value}
    if os.path.isfile(certificates := os.environ.get("SSL_CERT_FILE", "")):
        await sandbox.upload_file(bundle, Path(certificates).read_bytes())
        env |= dict.fromkeys(_TRUST, bundle)
    return env
