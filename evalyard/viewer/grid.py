"""Evals by attempts, as the data that static/js/grid.js draws and filters."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from evalyard.model.errors import UsageError
from evalyard.results.analysis.groups import group_evals
from evalyard.runtime.terminal import printable
from evalyard.viewer import facets, paths
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.causes import causes
from evalyard.viewer.language import Language
from evalyard.viewer.standings import MARKS, Standing
from evalyard.viewer.tones import ATTEMPT_STATES, STATE_SQL

_WORDS = (*ATTEMPT_STATES, *MARKS, "incomplete", "confirm", "base", "probe")
_LINKS_WITHOUT_SCRIPTS = 500
_CELLS = f"""
    select run_id, eval_id, string_agg(
        concat_ws(':', attempt, {STATE_SQL}, nullif(purpose, 'planned')), ' '
    ), nullif(any_value(tags), [])
    from attempts where experiment = ? group by all
"""


class Grid:
    """Each eval is shown with its attempts in the run that gave its verdict."""

    def __init__(self, catalog: Catalog, experiment: str, evals: Mapping[str, Standing]) -> None:
        self._evals = evals
        self._runs = {entry.run_id: entry for _, entry, _ in evals.values()}
        results = catalog.results.of(experiment).only(*self._runs)
        self.causes = causes(results, experiment)
        self._cells: dict[tuple[str, str], str] = {}
        self.tags = defaultdict(list)
        for run_id, name, cells, tags in results.execute(_CELLS, [experiment]).fetchall():
            self._cells[run_id, name] = cells
            if tags and self._shows(run_id, name):
                for tag in dict.fromkeys(tags):
                    self.tags[tag].append(name)
        self.columns: dict[str, dict[str, list[str]]] = {}
        """By column and value, the evals that have it."""
        entries = [self._runs[run_id] for run_id in sorted(self._runs)]
        names = dict.fromkeys(name for one in entries for name in facets.columns(results, one))
        records = [catalog.record(entry) for entry in entries] if names else []
        for name in islice(names, facets.MOST_COLUMNS):
            with suppress(UsageError):  # It has far more values than the sample showed.
                self.columns[name] = group_evals(results, records, name)

    def data(self, home: str, root: str, language: Language) -> dict[str, Any]:
        return {
            "rows": list(self._rows()),
            "facets": list(self._facets(language)),
            "runs": [
                {
                    "folder": home + paths.run_folder(entry),
                    "planned": entry.settings.runs,
                    "words": root + paths.words(entry),
                }
                for entry in self._runs.values()
            ],
            "evals": home + paths.EVALS,
            "words": {word: language.term(word) for word in _WORDS},
        }

    def first_links(self) -> Iterator[tuple[str, str]]:
        """The label and path of the first attempts, for a reader without JavaScript."""
        links = (
            (f"{name} #{cell}", paths.attempt(entry, name, int(cell.partition(":")[0])))
            for name, (_, entry, _) in self._evals.items()
            for cell in self._cells.get((entry.run_id, name), "").split()
        )
        return islice(links, _LINKS_WITHOUT_SCRIPTS)

    def _shows(self, run_id: str, eval_id: str) -> bool:
        return eval_id in self._evals and self._evals[eval_id].entry.run_id == run_id

    def _rows(self) -> Iterator[tuple[object, ...]]:
        positions = {run_id: position for position, run_id in enumerate(self._runs)}
        for name, (verdict, entry, marks) in self._evals.items():
            cells = self._cells.get((entry.run_id, name), "")
            label = name if name.isprintable() else printable(name)
            yield label, paths.slug(name), verdict, marks, cells, positions[entry.run_id]

    def _facets(self, language: Language) -> Iterator[dict[str, Any]]:
        """Each has its parameter in the URL, and for each value a label and the rows with it."""
        row_of = {name: position for position, name in enumerate(self._evals)}
        blamed: dict[str, list[str]] = defaultdict(list)
        labels = {}
        for cause in self.causes:
            labels[cause.key] = cause.label
            blamed[cause.key] += [one for one in cause.eval_ids if self._shows(cause.run_id, one)]

        def facet(
            name: str, label: str, evals: Mapping[str, list[str]], labels: Mapping[str, str]
        ) -> dict[str, Any]:
            values = [
                (printable(value), printable(labels.get(value, value)), rows)
                for value, names in evals.items()
                if (rows := [row_of[one] for one in names if one in row_of])
            ]
            return {"name": name, "label": printable(label), "values": values}

        yield facet("cause", language.term("failure"), blamed, labels)
        yield facet("tag", language.term("tag"), dict(sorted(self.tags.items())), {})
        for column, evals in self.columns.items():
            yield facet(f"row.{column}", column, evals, {})
