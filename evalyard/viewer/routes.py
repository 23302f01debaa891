"""From a path to its page: the inverse of `paths`."""

from collections.abc import Iterable, Sequence

from evalyard.viewer import facets, flow_links, search
from evalyard.viewer.catalog import Catalog, CatalogEntry
from evalyard.viewer.pages import attempt, compare, evals, experiment, overview, ranking, run
from evalyard.viewer.pages.page import Asset, Elsewhere, NotFound, Page
from evalyard.viewer.paths import slug


def find(catalog: Catalog, path: str, words: Sequence[str] = ()) -> Page | Asset | Elsewhere:
    """Raises `NotFound` for a path that names nothing in the store. `words` are searched for."""
    match path.split("/"):
        case ["index.html"]:
            return overview.page(catalog)
        case ["experiments", name, "index.html"]:
            return experiment.page(catalog, _named(name, catalog.experiments))
        case ["evals", name, "index.html"]:
            return evals.page(catalog, _any_eval_id(catalog, name))
        case ["runs", run_id, "index.html"]:
            return ranking.page(catalog, _named(run_id, ranking.ranked_runs(catalog)))
        case ["runs", run_id, name, "index.html"]:
            return run.page(catalog, entry_named(catalog, run_id, name))
        case ["runs", run_id, name, "words.js"]:
            return search.words(catalog.results, entry_named(catalog, run_id, name), words)
        case ["runs", run_id, name, "flow.html"]:
            url = entry_named(catalog, run_id, name).flow_run_url or ""
            return Elsewhere(url) if flow_links.answers(url) else Page(path, "no_server", {})
        case ["runs", run_id, name, eval_name, file]:
            entry = entry_named(catalog, run_id, name)
            ids = [_named(eval_name, catalog.eval_ids(entry))]
            [siblings] = catalog.outlines(entry, ids)
            for one in siblings:
                if file == f"{one.attempt}.html":
                    [result] = catalog.picked(entry, {one.eval_id: one.attempt})
                    return attempt.page(catalog, result, siblings)
            for asset in attempt.assets(catalog.attempts(entry, ids)):
                if asset.path == path:
                    return asset
        case ["slices", run_id, name, column, "index.html"]:
            entry = entry_named(catalog, run_id, name)
            by = _named(column, ["tag", *facets.columns(catalog.results, entry)])
            return run.slices_page(catalog, entry, by)
        case ["compare", "index.html"]:
            return compare.choice_page(catalog)
        case ["compare", run_a, name_a, run_b, name_b, *rest, "index.html"] if len(rest) < 2:
            a, b = entry_named(catalog, run_a, name_a), entry_named(catalog, run_b, name_b)
            if not rest:
                return compare.page(catalog, a, b)
            eval_id = _named(rest[0], catalog.record(b).eval_ids)
            for page in compare.pair_pages(catalog, a, b, [eval_id]):
                return page
    raise NotFound(path)


def entry_named(catalog: Catalog, run_name: str, name: str) -> CatalogEntry:
    entries = catalog.experiments[_named(name, catalog.experiments)]
    by_id = {entry.run_id: entry for entry in entries}
    return by_id[_named(run_name, by_id)]


def _any_eval_id(catalog: Catalog, name: str) -> str:
    """Most slugs can simply be read backwards. For the others the newest runs are tried first."""
    if slug(plain := name.replace("~", "/")) == name:
        return plain
    entries = sorted(catalog.entries.values(), key=lambda entry: entry.run_id, reverse=True)
    return _named(name, (one for entry in entries for one in catalog.eval_ids(entry)))


def _named(name: str, ids: Iterable[str]) -> str:
    for one in ids:
        if slug(one) == name:
            return one
    raise NotFound(name)
