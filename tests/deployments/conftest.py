import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.deployments.harness import AGENT, Site, poll
from tests.support import EVALYARD


@pytest.fixture(scope="session")
def own_server():
    printed = subprocess.check_output([EVALYARD, "server", "env", "--json"])
    return json.loads(printed)


@pytest.fixture
def site(tmp_path, wheel, own_server):
    """A project with an agent, on Evalyard's own server."""
    site = Site(tmp_path / "project", wheel, own_server).write({"agent.py": AGENT})
    with site.stack:
        yield site


class Webhook(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.texts, self.url = [], f"http://127.0.0.1:{self.server_port}/hook"

    def alerts(self, count):
        """The lines of each, once there are this many."""
        poll(lambda: len(self.texts) >= count)
        assert len(self.texts) == count, self.texts
        return sorted(text.splitlines() for text in self.texts)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.texts.append(json.loads(body)["text"])
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
