import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evalyard.results.store.writer import Store
from evalyard.viewer.catalog import Catalog
from tests.browser import PATIENCE_MS, chromium
from tests.support import Project
from tests.viewer import nights, shop
from tests.viewer.sites import viewing

CONFIG = """
    from evalyard import define_config

    config = define_config(name={"en": "Shop assistant", "zh": "商店助手"})
"""


# Imported into another folder, this would last for the session: use `chromium` there.
@pytest.fixture(scope="package")
def browser():
    with chromium() as opened:
        yield opened


@contextmanager
def watched(browser, **options):
    """A tab in which a script error, a broken policy or a request to elsewhere is a failure."""
    problems = []

    def note_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file://")):
            problems.append(request.url)

    with browser.new_page(**{"locale": "en-US", "timezone_id": "UTC"} | options) as tab:
        tab.set_default_timeout(PATIENCE_MS)
        tab.on("pageerror", problems.append)
        tab.on("request", note_request)
        tab.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        yield tab
    assert not problems


@pytest.fixture
def new_tab(browser):
    """Opens tabs of a test's own, for other options or for choices that the site remembers."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(watched(browser, **options))


@pytest.fixture(scope="package")
def shared_tab(browser):
    """Each new tab costs a process."""
    with watched(browser, permissions=["clipboard-read", "clipboard-write"]) as tab:
        yield tab


@pytest.fixture
def tab(shared_tab):
    yield shared_tab
    shared_tab.goto("about:blank")


@pytest.fixture(scope="session")
def shop_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop")).write({"evalyard_config.py": CONFIG})
    shop.write(project.root / ".evalyard")
    return project


@pytest.fixture(scope="session")
def served(shop_project):
    with viewing(shop_project) as url:
        yield url


@pytest.fixture(scope="session")
def export_folder(shop_project):
    shop_project.cli("view", "--out", "public/evals", "--last", 3)
    return shop_project.root / "public" / "evals"


@pytest.fixture(scope="session")
def nightly(tmp_path_factory):
    """The viewer of the store in `nights`, whose project no longer has the experiment `smoke`."""
    project = Project(tmp_path_factory.mktemp("nights")).write({"evalyard_config.py": CONFIG})
    store = Store(str(project.root / ".evalyard"))
    nights.write(store)
    names = {*Catalog(store).stored, "cost"} - {"smoke", "cost/cheap", "cost/dear"}
    project.write({f"experiments/{name}.py": "" for name in names})
    with viewing(project) as url:
        yield url


class Silent(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def exported(export_folder):
    """The export on a plain static host, below a subfolder."""
    handler = partial(Silent, directory=export_folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}/evals/"
        host.shutdown()


@pytest.fixture
def store(project):
    """The empty store of the `project`."""
    project.write({"evalyard_config.py": CONFIG})
    return Store(str(project.root / ".evalyard"))
