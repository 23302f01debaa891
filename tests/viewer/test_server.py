"""Who the server answers, and how."""

import socket
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from evalyard.viewer import export
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.rendering import Renderer
from evalyard.viewer.server import Site
from tests.store.samples import attempt, run
from tests.viewer.shop import save
from tests.viewer.sites import RUN, SCREENS, viewing


@pytest.fixture(scope="module")
def client(served):
    with httpx.Client(base_url=served, trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.parametrize("path", ["", "pulse", "static/icon.svg", SCREENS["attempt"]])
def test_a_foreign_host_header_is_refused(client, path):
    for host in ("elsewhere.example", "localhost.elsewhere.example"):
        assert client.get(path, headers={"Host": host}).status_code == 400
    assert client.get(path, headers={"Host": "localhost:8000"}).status_code == 200


def test_it_listens_on_loopback_only(served):
    sockets = (one for child in psutil.Process().children() for one in child.net_connections())
    assert {one.laddr.ip for one in sockets if one.laddr.port == urlsplit(served).port} == {
        "127.0.0.1"
    }


def test_it_is_read_only_and_allows_nothing_from_elsewhere(client):
    assert client.post("").status_code == 405
    policy = client.get("").headers["Content-Security-Policy"]
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert "default-src 'none'" in policy
    assert sources == {"'none'", "'self'"}


@pytest.mark.parametrize(
    "path",
    ["nothing", "runs/none/support~large/", f"{RUN}none/0.html", f"zh/{RUN}orders~late/9.html"],
)
def test_a_path_that_names_nothing_is_not_found(client, path):
    response = client.get(path)
    assert response.status_code == 404
    assert ("没有这个页面" if path.startswith("zh") else "There is no such page") in response.text


def test_a_port_in_use_is_a_usage_error(shop_project, served):
    port = urlsplit(served).port
    assert f"listen on port {port}" in shop_project.cli("view", "--port", port, code=2).stderr


def test_a_link_to_a_local_prefect_server_is_never_dead(store, tmp_path):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{server.getsockname()[1]}/runs/flow-run/1"
        save(store, run(flow_run_url=address), [attempt()])
        site = Site(store, Renderer(None))
        assert b'href="runs/r1/baseline/flow.html"' in site.respond("").body
        assert b"evalyard server start" in site.respond("runs/r1/baseline/flow.html").body
        server.listen()
        assert site.respond("runs/r1/baseline/flow.html").headers["location"] == address
    export.export(Catalog(store), Renderer(None), tmp_path / "site")
    assert "Flow run" not in (tmp_path / "site/index.html").read_text()


def test_a_damaged_file_is_named(project, store):
    save(store, run(), [attempt()])
    [file] = (project.root / ".evalyard" / "results" / "attempts").glob("*.parquet")
    file.write_text("half a file")
    with viewing(project) as url:
        response = httpx.get(url, trust_env=False, timeout=60)
    assert response.status_code == 500
    assert file.name in response.text
    assert file.name in project.cli("view", "--out", "site", code=1).stderr
