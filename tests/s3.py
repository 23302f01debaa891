"""A real S3 server on loopback. A process may have only one, since fsspec keeps its client."""

import json
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from tests.support import REPOSITORY, wait_for

BUCKET = "evalyard"
KEY_ID, SECRET = "test-key-id", "test-secret-of-the-s3-server"
PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Starts SeaweedFS with one bucket, and gives the environment that reaches it."""
    weed = shutil.which("weed", path=f"{REPOSITORY}/.tools/s3/bin{os.pathsep}{os.environ['PATH']}")
    if not weed:
        pytest.skip("SeaweedFS is not installed; .ci/install-s3 installs it")
    folder = tmp_path_factory.mktemp("s3")
    user = {
        "name": "test",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
    options = {
        **ports,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "users.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 50,
        "master.raftHashicorp": "true",
        "filer.saveToFilerLimit": 10**7,
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            wait_for(lambda: _is_ready(server, endpoint, folder))
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": KEY_ID,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URL of an empty store, which this process and its children can reach."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


def _is_ready(server, endpoint, folder):
    from s3fs import S3FileSystem

    assert server.poll() is None, (folder / "log").read_text()
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", int(endpoint.rpartition(":")[2]))):
            return False
    files = S3FileSystem(key=KEY_ID, secret=SECRET, endpoint_url=endpoint)
    try:
        files.makedirs(BUCKET, exist_ok=True)
        files.pipe_file(f"{BUCKET}/ready", b"yes")
    except OSError:
        return False
    return True
