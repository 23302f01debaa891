"""Writes the site as files, for any static host."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from evalyard.model.errors import UsageError
from evalyard.results.store.engine import one_thread
from evalyard.viewer import search
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.pages import attempt, compare, evals, experiment, overview, ranking, run
from evalyard.viewer.pages.page import Asset, Page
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
        with one_thread(), tempfile.TemporaryDirectory(prefix=f"{MANIFEST}-", dir=folder) as draft:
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
    for found in _everything(catalog):
        if isinstance(found, Asset):
            _save(draft / found.path, found.chunks)
        else:
            for language in renderer.languages:
                html = renderer.render(found, language)
                _save(draft / language.prefix / found.path, [html.encode()])


def _save(file: Path, chunks: Iterable[bytes]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as opened:
        opened.writelines(chunks)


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


def _everything(catalog: Catalog) -> Iterator[Page | Asset]:
    yield overview.page(catalog)
    yield compare.choice_page(catalog)
    yield from (experiment.page(catalog, name) for name in catalog.experiments)
    yield from (ranking.page(catalog, run_id) for run_id in ranking.ranked_runs(catalog))
    comparisons = dict.fromkeys(compare.suggested(catalog))
    eval_ids: set[str] = set()
    for entry in catalog.entries.values():
        yield (page := run.page(catalog, entry))
        yield from (run.slices_page(catalog, entry, by) for by in page.context.get("slices", ()))
        yield search.words(catalog.results, entry, None)
        eval_ids.update(own := catalog.eval_ids(entry))
        attempts = catalog.attempts(entry, own)
        for siblings in catalog.outlines(entry, own):
            for result in islice(attempts, len(siblings)):
                yield attempt.page(catalog, result, siblings)
                yield from attempt.assets([result])
        if previous := run.previous(catalog, entry):
            comparisons[previous, entry] = None
    yield from evals.pages(catalog, list(eval_ids))
    for a, b in comparisons:
        yield (page := compare.page(catalog, a, b))
        changed = [one.eval_id for one in (*page.context["changes"], *page.context["shifts"])]
        yield from compare.pair_pages(catalog, a, b, changed)
