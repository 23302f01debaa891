"""From a path to its page: the inverse of `paths`."""

from collections.abc import Iterable

from evalyard.viewer.catalog import Catalog, CatalogEntry
from evalyard.viewer.pages import attempt, compare, experiment, overview, run
from evalyard.viewer.pages.page import NotFound, Page
from evalyard.viewer.paths import slug


def find(catalog: Catalog, path: str) -> Page:
    """Raises `NotFound` for a path that names nothing in the store."""
    match path.split("/"):
        case ["index.html"]:
            return overview.page(catalog)
        case ["experiments", name, "index.html"]:
            return experiment.page(catalog, _named(name, catalog.experiments))
        case ["runs", run_id, name, "index.html"]:
            return run.page(catalog, entry_named(catalog, run_id, name))
        case ["runs", run_id, name, eval_name, _]:
            entry = entry_named(catalog, run_id, name)
            [attempts] = catalog.attempts(entry, [_eval_id(catalog, entry, eval_name)])
            for result in attempts:
                if path.endswith(f"/{result.attempt}.html"):
                    return attempt.page(catalog, result, attempts)
        case ["compare", "index.html"]:
            return compare.choice_page(catalog)
        case ["compare", run_a, name_a, run_b, name_b, *rest, "index.html"] if len(rest) < 2:
            a, b = entry_named(catalog, run_a, name_a), entry_named(catalog, run_b, name_b)
            if not rest:
                return compare.page(catalog, a, b)
            for page in compare.pair_pages(catalog, a, b, [_eval_id(catalog, b, rest[0])]):
                return page
    raise NotFound(path)


def entry_named(catalog: Catalog, run_name: str, name: str) -> CatalogEntry:
    entries = catalog.experiments[_named(name, catalog.experiments)]
    by_id = {entry.run_id: entry for entry in entries}
    return by_id[_named(run_name, by_id)]


def _eval_id(catalog: Catalog, entry: CatalogEntry, name: str) -> str:
    return _named(name, catalog.record(entry).eval_ids)


def _named(name: str, ids: Iterable[str]) -> str:
    for one in ids:
        if slug(one) == name:
            return one
    raise NotFound(name)
