"""What is wrong in an experiment's newest runs, and how grave it is."""

from typing import NamedTuple

from evalyard.model.summary import ExperimentSummary
from evalyard.viewer import standings, tones
from evalyard.viewer.catalog import Catalog, CatalogEntry, current, heads

TROUBLES = (
    *("halted", "killed", "regressed", "worse", "below_its_history", "bound_missed", "budget"),
    *("inconclusive", "errored", "interrupted", "failed"),
)
"""Gravest first."""
_OF_THE_SUITE = {"worse", "below_its_history", "bound_missed"}


class Concern(NamedTuple):
    """A run that needs attention, for these `troubles`."""

    summary: ExperimentSummary
    troubles: list[str]

    @property
    def gravity(self) -> int:
        """The graver, the lower."""
        return TROUBLES.index(self.troubles[0])


def concerns(catalog: Catalog, experiment: str) -> list[Concern]:
    """Those of its latest run, and of earlier runs whose failures no later run has made good."""
    runs: dict[CatalogEntry, bool] = {}
    entries = catalog.stored[experiment]
    for head in heads(entries):
        evals = standings.newest(catalog, head).values()
        runs.setdefault(head, False)
        for verdict, entry, marks in evals:
            if verdict in ("failed", "errored"):
                runs[entry] = runs.get(entry, False) or "regressed" in marks
        # A rerun of a few evals cannot make good what was found of the suite as a whole.
        whole = current(entries, head)[0]
        if whole.is_whole and _OF_THE_SUITE.intersection(_troubles(catalog.summary(whole), False)):
            runs.setdefault(whole, False)
    found = []
    for entry, regressed in runs.items():
        summary = catalog.summary(entry)
        if troubles := _troubles(summary, regressed):
            found.append(Concern(outline(summary), troubles))
    return found


def outline(summary: ExperimentSummary) -> ExperimentSummary:
    """The summary without its list of verdicts, which is too long to keep."""
    return summary.model_copy(update={"verdicts": ()})


def _troubles(summary: ExperimentSummary, regressed: bool) -> list[str]:
    run = summary.run
    found = {run.status, tones.change(summary)}
    if run.status == "eliminated":
        return []
    if regressed:
        found.add("regressed")
    if summary.attempts.errored:
        found.add("errored")
    # The cells of a sweep are there to be ranked, and a bound may allow failures.
    if summary.verdict_counts["failed"] and not summary.ok and not run.settings.sweep:
        found.add("failed")
    if run.status == "running":  # What is unfinished is no trouble yet.
        found.discard("inconclusive")
    elif any(bound.status not in ("met", "unchecked") for bound in summary.bounds):
        found.add("bound_missed")
    if summary.ok:  # An eval that was added or edited leaves nothing to pair, and does no harm.
        found.discard("inconclusive")
    return [trouble for trouble in TROUBLES if trouble in found]
