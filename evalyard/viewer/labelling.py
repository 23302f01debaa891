"""The queue of judged assertions to label, and the viewer's one write. An export has neither."""

import base64
from collections.abc import Callable
from contextlib import AbstractContextManager

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from evalyard.model.errors import StoreError
from evalyard.results.analysis.judged import Judged, judged_in, judgements_of, question_of
from evalyard.results.store.labels import save_labels
from evalyard.scoring.material import IMAGE_TYPES
from evalyard.viewer import paths, routes
from evalyard.viewer.catalog import Catalog, CatalogEntry
from evalyard.viewer.pages.page import NotFound, Page
from evalyard.viewer.rendering import Renderer

_FOLDER = "label/{run}/{experiment}/"
_ANSWERS = {"yes": True, "no": False}


class LabelQueue:
    """`catalog` waits for the turn to use the store, and gives it as it is now."""

    def __init__(
        self, catalog: Callable[[], AbstractContextManager[Catalog]], renderer: Renderer
    ) -> None:
        self._catalog = catalog
        self._renderer = renderer

    def routes(self) -> list[Route]:
        pages = [f"/{one.prefix}{_FOLDER}{{label_id}}.html" for one in self._renderer.languages]
        return [
            *(Route(page, self._page) for page in pages),
            Route(f"/{_FOLDER}{{label_id}}/{{number:int}}", self._attachment),
            Route(f"/{_FOLDER}{{label_id}}/{{answer}}", self._write, methods=["POST"]),
        ]

    def _page(self, request: Request) -> Response:
        english, chinese = self._renderer.languages
        language = chinese if request.url.path.startswith(f"/{chinese.prefix}") else english
        path = request.url.path.removeprefix(f"/{language.prefix}")
        try:
            with self._catalog() as catalog:
                page, status = Page(path, "label", _context(catalog, request)), 200
        except NotFound:
            page, status = Page(path, "problem", {"problem": None}), 404
        except StoreError as error:
            page, status = Page(path, "problem", {"problem": str(error)}), 500
        # With no stamp it does not follow the store, so nothing changes under the reader's keys.
        return HTMLResponse(self._renderer.render(page, language), status)

    def _attachment(self, request: Request) -> Response:
        try:
            with self._catalog() as catalog:
                _, queue = _queue(catalog, request)
                [judgement] = judgements_of(catalog.results, [_named(queue, request)])
            file = judgement.material.files[request.path_params["number"]]
        except LookupError:
            return PlainTextResponse("There is no such attachment.", 404)
        content = base64.b64decode(file.data_base64)
        if file.mime_type in IMAGE_TYPES:
            return Response(content, media_type=file.mime_type)
        saved = {"Content-Disposition": 'attachment; filename="attachment.pdf"'}
        return Response(content, headers=saved, media_type="application/octet-stream")

    async def _write(self, request: Request) -> Response:
        # A browser names the page that a POST comes from, and the host has been checked already.
        if request.headers.get("origin") != f"http://{request.headers['host']}":
            return PlainTextResponse("Only the viewer's own pages may give labels.", 403)
        try:
            await run_in_threadpool(self._save, request)
        except LookupError:
            return PlainTextResponse("The store has no such judged assertion.", 404)
        except StoreError as error:
            return PlainTextResponse(str(error), 500)
        return Response(status_code=204)

    def _save(self, request: Request) -> None:
        passed = _ANSWERS[request.path_params["answer"]]
        with self._catalog() as catalog:
            _, queue = _queue(catalog, request)
            one = _named(queue, request)
            # It was drawn at random if the queue led to it: at least half of the way is labelled.
            before = queue[: queue.index(one)]
            in_turn = 2 * (1 + sum(other.random for other in before)) > len(before)
            save_labels(catalog.results.store, [one.labelled(passed, random=in_turn)])


def _queue(catalog: Catalog, request: Request) -> tuple[CatalogEntry, list[Judged]]:
    named = request.path_params
    entry = routes.entry_named(catalog, named["run"], named["experiment"])
    return entry, judged_in(catalog.results, entry.run_id, entry.experiment)


def _named(queue: list[Judged], request: Request) -> Judged:
    for one in queue:
        if one.label_id == request.path_params["label_id"]:
            return one
    raise NotFound(request.url.path)


def _context(catalog: Catalog, request: Request) -> dict[str, object]:
    """The page `index` shows the first that is left. Nothing here tells the judge's grade."""
    entry, queue = _queue(catalog, request)
    if request.path_params["label_id"] == "index":
        one = next((one for one in queue if not one.random), None)
    else:
        one = _named(queue, request)
    at = len(queue) if one is None else queue.index(one)
    following = next((other.label_id for other in queue[at + 1 :] if not other.random), "index")
    context: dict[str, object] = {
        "entry": entry,
        "folder": f"label/{paths.part_name(entry)}/",
        "total": len(queue),
        "labelled": sum(other.label is not None for other in queue),
        "previous": queue[at - 1].label_id if at else None,
        "following": following,
        "item": one,
    }
    if one is not None:
        [judgement] = judgements_of(catalog.results, [one])
        context |= {"question": question_of(judgement), "material": judgement.material}
    return context
