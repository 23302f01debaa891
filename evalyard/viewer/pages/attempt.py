"""One attempt, whole."""

from collections.abc import Sequence

from evalyard.model.attempt import AttemptResult
from evalyard.model.evidence import AssertionResult
from evalyard.reporters.failure import rerun_command
from evalyard.viewer import code, paths, transcript
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.pages.page import Page
from evalyard.viewer.waterfall import waterfall


def page(catalog: Catalog, result: AttemptResult, siblings: Sequence[AttemptResult]) -> Page:
    """`siblings` are all the attempts of its eval in its run."""
    steps = transcript.steps(result.turns)
    sources = _sources(catalog, result)
    placed = {
        id(check)
        for stretches in sources.values()
        for _, lines in stretches
        for line in lines
        for check in line.results
    }
    calls = [step for step in steps if step.call_id]
    context = {
        "result": result,
        "siblings": siblings,
        "sources": sources,
        "unplaced": [check for check in result.assertions if id(check) not in placed],
        "steps": steps,
        "calls": {(turn, one.call_id): one.number for one in calls for turn in (None, one.turn)},
        "patches": list(code.patches(result.diff or ())),
        "trace": waterfall(result.spans),
        "rerun": rerun_command(result),
    }
    return Page(paths.attempt(result, result.eval_id, result.attempt), "attempt", context)


def _sources(catalog: Catalog, result: AttemptResult) -> dict[str, list[code.Stretch]]:
    by_file: dict[str, list[AssertionResult]] = {result.eval_file: []}
    for check in result.assertions:
        if check.loc:
            by_file.setdefault(check.loc.file, []).append(check)
    return {
        file: code.annotated(file, text, checks)
        for file, checks in by_file.items()
        if (text := catalog.source(result.run_id, file)) is not None
    }
