"""Writes the site as files, for any static host."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from evalyard.model.errors import UsageError
from evalyard.viewer.catalog import Catalog, CatalogEntry
from evalyard.viewer.pages import attempt, compare, experiment, overview, run
from evalyard.viewer.pages.page import Page
from evalyard.viewer.rendering import STATIC, Renderer

MOST_ATTEMPTS = 250_000
MANIFEST = ".evalyard-export"
"""Lists the files that an export wrote, which are the only ones that the next may remove."""


def export(catalog: Catalog, renderer: Renderer, folder: Path) -> None:
    """Writes a new or empty folder, or replaces an earlier export once the new one is whole."""
    _check_size(catalog)
    try:
        earlier = _earlier_files(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{MANIFEST}-", dir=folder) as draft:
            _write(catalog, renderer, Path(draft))
            _publish(Path(draft), folder, earlier)
    except OSError as error:
        raise UsageError(f"--out: cannot write to {folder}: {error.strerror}.") from None


def _check_size(catalog: Catalog) -> None:
    results = catalog.results.only(*(run_id for run_id, _ in catalog.entries))
    query = "select run_id, experiment, count(*) from attempts group by all"
    counts = results.execute(query).fetchall()
    total = sum(count for run_id, name, count in counts if (run_id, name) in catalog.entries)
    if total > MOST_ATTEMPTS:
        raise UsageError(
            f"These runs hold {total:,} attempts, and an export takes {MOST_ATTEMPTS:,}. "
            "Choose fewer with --last, or browse them all with `evalyard view`."
        )


def _earlier_files(folder: Path) -> set[str]:
    if (folder / MANIFEST).is_file():
        return _files(folder).intersection((folder / MANIFEST).read_text("utf-8").splitlines())
    if folder.exists() and any(not path.name.startswith(MANIFEST) for path in folder.iterdir()):
        raise UsageError(
            f"--out: {folder} is not empty and is not an earlier export. Name a new folder."
        )
    return set()


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _write(catalog: Catalog, renderer: Renderer, draft: Path) -> None:
    only_served = shutil.ignore_patterns("label.js")
    shutil.copytree(STATIC, draft / "static", ignore=only_served, copy_function=shutil.copyfile)
    for page in _every_page(catalog):
        for language in renderer.languages:
            file = draft / language.prefix / page.path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(renderer.render(page, language), encoding="utf-8")


def _publish(draft: Path, folder: Path, earlier: set[str]) -> None:
    """Leaves alone what the user has added, such as `.git` or `CNAME`."""
    written = _files(draft)
    (folder / MANIFEST).write_text("\n".join(sorted(written | earlier)), encoding="utf-8")
    for name in written:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(folder / name)
    for name in earlier - written:
        (folder / name).unlink()
        for parent in (folder / name).parents:
            if any(parent.iterdir()):
                break
            parent.rmdir()
    (folder / MANIFEST).write_text("\n".join(sorted(written)), encoding="utf-8")


def _every_page(catalog: Catalog) -> Iterator[Page]:
    yield overview.page(catalog)
    yield compare.choice_page(catalog)
    yield from (experiment.page(catalog, name) for name in catalog.experiments)
    comparisons = dict.fromkeys(compare.suggested(catalog))
    for entry in catalog.entries.values():
        yield run.page(catalog, entry)
        yield from _attempt_pages(catalog, entry)
        if previous := run.previous(catalog, entry):
            comparisons[previous, entry] = None
    for a, b in comparisons:
        yield compare.page(catalog, a, b)
        changed = [change.eval_id for change in compare.listed(catalog.comparison(a, b))]
        yield from compare.pair_pages(catalog, a, b, changed)


def _attempt_pages(catalog: Catalog, entry: CatalogEntry) -> Iterator[Page]:
    for attempts in catalog.attempts(entry, catalog.record(entry).eval_ids):
        yield from (attempt.page(catalog, result, attempts) for result in attempts)
