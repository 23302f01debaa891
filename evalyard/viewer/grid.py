"""Evals by attempts, as the data that static/js/grid.js draws."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from evalyard.results.store.reader import Results
from evalyard.runtime.terminal import printable
from evalyard.viewer import paths
from evalyard.viewer.causes import causes
from evalyard.viewer.language import Language
from evalyard.viewer.standings import MARKS, Standing
from evalyard.viewer.tones import ATTEMPT_STATES, STATE_SQL

_WORDS = (*ATTEMPT_STATES, *MARKS, "incomplete", "confirm", "base", "probe")
_LINKS_WITHOUT_SCRIPTS = 500
_CELLS = f"""
    select run_id, eval_id, string_agg(
        concat_ws(':', attempt, {STATE_SQL}, nullif(purpose, 'planned')), ' '
    ), coalesce(array_to_string(any_value(tags), ' '), '')
    from attempts where experiment = ? group by all
"""


class Grid:
    """Each eval is shown with its attempts in the run that gave its verdict."""

    def __init__(self, results: Results, experiment: str, evals: Mapping[str, Standing]) -> None:
        self._evals = evals
        self._runs = {entry.run_id: entry for _, entry, _ in evals.values()}
        results = results.only(*self._runs)
        self.causes = causes(results, experiment)
        found = results.execute(_CELLS, [experiment]).fetchall()
        self._cells = {(run_id, name): (cells, tags) for run_id, name, cells, tags in found}

    def data(self, home: str, language: Language) -> dict[str, Any]:
        return {
            "rows": list(self._rows()),
            "causes": [printable(cause.label) for cause in self.causes],
            "runs": [
                {"folder": home + paths.run_folder(entry), "planned": entry.runs}
                for entry in self._runs.values()
            ],
            "words": {word: language.term(word) for word in _WORDS},
        }

    def first_links(self) -> Iterator[tuple[str, str]]:
        """The label and path of the first attempts, for a reader without JavaScript."""
        links = (
            (f"{name} #{cell}", paths.attempt(entry, name, int(cell.partition(":")[0])))
            for name, (_, entry, _) in self._evals.items()
            for cell in self._cells.get((entry.run_id, name), ("",))[0].split()
        )
        return islice(links, _LINKS_WITHOUT_SCRIPTS)

    def _rows(self) -> Iterator[tuple[object, ...]]:
        positions = {run_id: position for position, run_id in enumerate(self._runs)}
        blamed = defaultdict(list)
        for position, cause in enumerate(self.causes):
            for name in cause.eval_ids:
                blamed[cause.run_id, name].append(position)
        for name, (verdict, entry, marks) in self._evals.items():
            key = entry.run_id, name
            cells, tags = self._cells.get(key, ("", ""))
            label = name if name.isprintable() else printable(name)
            run = positions[entry.run_id]
            yield label, paths.slug(name), verdict, marks, cells, tags, blamed.get(key, ()), run
