"""Claude Code is installed once per image, on a real Docker engine."""

import gzip
import json
import tarfile
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from evalyard.adapters.coding.claude_code import VERSION
from evalyard.testing import ScriptedModel
from tests.coding.programs import KEY, TOOLS, installed

# The container has no network, so its model runs inside it and repeats one answer.
FILES = {
    "evals/model/serve.py": """
        import os
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                self.wfile.write(open("answer", "rb").read())

        server = ThreadingHTTPServer(("127.0.0.1", 8099), Handler)
        if not os.fork():
            server.serve_forever()
    """,
    "evals/hello_eval.py": """
        from evalyard import define_eval
        from evalyard.expect import includes

        @define_eval
        async def test(t):
            await t.sandbox.upload_directory("model")
            await t.sandbox.run_shell("python3 serve.py >/dev/null 2>&1")
            await t.send("Hello?")
            t.check(t.reply, includes("Ahoy."))
    """,
}


@contextmanager
def registry(asked):
    """Serves the installed Claude Code as its package, and notes each path that is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            with (
                gzip.GzipFile(fileobj=self.wfile, mode="wb", compresslevel=0) as stream,
                tarfile.open(fileobj=stream, mode="w|", bufsize=2**20) as package,
            ):
                package.add(TOOLS / "lib/claude", "package")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@installed("claude")
@pytest.mark.slow
def test_two_runs_download_the_program_once_into_an_image_without_the_key(
    project, docker_api, docker_image
):
    # PATH is kept in the image, which makes it both new and recognisable.
    mark, asked = uuid.uuid4().hex, []
    env = {"PATH": f"/usr/bin:/{mark}"}
    with ScriptedModel(["Ahoy."]) as model:
        request = {"model": "claude-sonnet-4-5", "messages": [], "stream": True}
        answer = httpx.post(f"{model.url}/v1/messages", json=request).text
    experiment = f"""
        from evalyard import define_experiment
        from evalyard.adapters import claude_code_agent
        from evalyard.sandboxes import docker_sandbox

        experiment = define_experiment(
            agent=claude_code_agent(
                base_url="http://127.0.0.1:8099", api_key_env="DUMMY_KEY", gateway=False
            ),
            sandbox=docker_sandbox(
                {docker_image!r}, network=False, build_network="host", env={env!r}
            ),
        )
    """
    project.write(FILES | {"experiments/claude.py": experiment, "evals/model/answer": answer})

    try:
        with registry(asked) as project.env["npm_config_registry"]:
            project.cli("run", "--runs", 2)
            project.cli("run")
    finally:
        prepared = docker_api.images("evalyard-prepared", quiet=True)
        ours = [id for id in prepared if mark in str(docker_api.inspect_image(id))]
        search = f"grep -rlsF {KEY} /etc /home /opt /root /tmp /usr/local /var/tmp /workspace"
        found = [(printed(docker_api, id, search), docker_api.inspect_image(id)) for id in ours]
        for id in ours:
            docker_api.remove_image(id, force=True)

    [path] = asked
    assert path.endswith(f"-{VERSION}.tgz")
    assert [row["outcome"] for row in project.rows("attempts")] == ["passed"] * 3
    [(files_with_key, description)] = found
    assert (files_with_key, KEY in json.dumps(description)) == ("", False)


def printed(api, image, script):
    offline = api.create_host_config(network_mode="none")
    container = api.create_container(image, ["sh", "-c", script], user="0", host_config=offline)
    try:
        api.start(container)
        api.wait(container)
        return api.logs(container).decode()
    finally:
        api.remove_container(container, force=True)
