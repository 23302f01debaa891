"""Serves the site on loopback, to this machine's browser only."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from evalyard.model.errors import StoreError, UsageError
from evalyard.results.store.writer import Store
from evalyard.viewer import paths, routes
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.labelling import LabelQueue
from evalyard.viewer.pages.page import Asset, Elsewhere, NotFound, Page
from evalyard.viewer.rendering import POLICY, STATIC, Renderer

HOST = "127.0.0.1"
USUAL_PORT = 4280
_HEADERS = [
    ("Content-Security-Policy", f"{POLICY}; frame-ancestors 'none'"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
    ("Cache-Control", "no-cache"),
]


def serve(store: Store, renderer: Renderer, port: int | None, ready: Callable[[str], None]) -> None:
    """Serves until interrupted. `ready` gets the address once connections are accepted."""
    site = Site(store, renderer)
    app = Starlette(
        routes=[
            Mount("/static", StaticFiles(directory=STATIC)),
            Route("/pulse", site.pulse),
            *LabelQueue(site.catalog, renderer).routes(),
            Route("/{path:path}", site.page),
        ],
        # Another site could otherwise read the store through a name that it points at loopback.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])],
    )
    config = uvicorn.Config(app, log_level="warning", headers=_HEADERS, lifespan="off", ws="none")
    with _listen(port) as listener:
        # This reads every run's rate, once, so that no page has to.
        site.respond(paths.OVERVIEW)
        ready(f"http://{HOST}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((HOST, 0))
        raise UsageError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another, or leave out --port."
        ) from None


class Site:
    """Answers requests one at a time, from the store as it is at that moment."""

    def __init__(self, store: Store, renderer: Renderer) -> None:
        self._store = store
        self._renderer = renderer
        self._catalog = Catalog(store)
        self._turn = threading.Lock()

    @contextmanager
    def catalog(self) -> Iterator[Catalog]:
        with self._turn:
            self._catalog = self._catalog.refreshed()
            yield self._catalog

    def pulse(self, request: Request) -> Response:
        return PlainTextResponse(self._store.stamp())

    def page(self, request: Request) -> Response:
        return self.respond(request.path_params["path"], request.query_params.getlist("word"))

    def respond(self, path: str, words: Sequence[str] = ()) -> Response:
        if not path or path.endswith("/"):
            path += "index.html"
        english, chinese = self._renderer.languages
        language = chinese if path.startswith(chinese.prefix) else english
        with self._turn:
            found, status = self._find(path.removeprefix(language.prefix), words)
            if isinstance(found, Asset):
                return Response(b"".join(found.chunks), media_type=found.media_type)
            if isinstance(found, Elsewhere):
                return RedirectResponse(found.url)
            return HTMLResponse(self._renderer.render(found, language, self._catalog.stamp), status)

    def _find(self, path: str, words: Sequence[str]) -> tuple[Page | Asset | Elsewhere, int]:
        try:
            self._catalog = self._catalog.refreshed()
            return routes.find(self._catalog, path, words), 200
        except NotFound:
            return Page(path, "problem", {"problem": None}), 404
        except StoreError as error:
            return Page(path, "problem", {"problem": str(error)}), 500
