"""A team's Prefect server: `prefect server start` on PostgreSQL, both on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.deployments.harness import poll, running
from tests.s3 import free_ports


@contextmanager
def postgres(log):
    """Gives the URL of an empty database."""
    debian = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *debian]))
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    programs, (port,) = Path(initdb).resolve().parent, free_ports(1)
    user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="evalyard-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        setup = [initdb, "-D", ".", "-U", "prefect", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, **options)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        start = [programs / "postgres", "-D", ".", "-F", "-k", "", *address]
        with running(start, log, **options) as server:
            ready = [programs / "pg_isready", "-q", "-U", "prefect", "-d", "postgres", *address]
            poll(lambda: subprocess.run(ready).returncode == 0)
            try:
                yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)  # Killed, it would leave shared memory behind.
                server.wait()


@contextmanager
def prefect_on_postgres(prefect, folder):
    """Gives the variables that point a client at it."""
    with postgres(folder / "postgres.log") as database:
        (port,) = free_ports(1)
        url = f"http://127.0.0.1:{port}/api"
        env = os.environ | {
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_API_URL": url,
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        }
        command = [prefect, "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", port]
        with running(command, folder / "prefect.log", env=env) as server:
            poll(lambda: _answers(server, url))
            yield {"PREFECT_API_URL": url}


def _answers(server, url):
    assert server.poll() is None
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False
