"""Reporters that write one file when the run ends."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from evalyard.model.attempt import AttemptResult
from evalyard.model.summary import ExperimentSummary, RunSummary
from evalyard.project.plan import Plan
from evalyard.runtime.root import project_root


class FileReporter(ABC):
    """A relative path lies below the project root. Missing folders are made."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._store: str | None = None

    @abstractmethod
    def render(self, summary: RunSummary) -> str:
        """The file's text for a run's `summary`."""

    def on_run_start(self, plan: Plan) -> None:
        """Removes an earlier run's file, before the `plan` is run."""
        self._store = plan.project.store
        self._remove()  # An earlier run's file must not pass for this run's.

    def on_run_complete(self, summary: RunSummary) -> None:
        """Writes the file from the run's `summary`."""
        text = self.render(summary)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._file.write_text(text, encoding="utf-8")
        except OSError:
            self._remove()
            raise

    @property
    def _file(self) -> Path:
        return project_root() / self.path.expanduser()

    def _remove(self) -> None:
        with suppress(OSError):
            if self._file.is_file() and not self._file.is_symlink():
                self._file.unlink()


def failures_in(
    store: str | None, experiment: ExperimentSummary, ids: Collection[str]
) -> list[AttemptResult]:
    """Read from the store, because a resumed run does not report its earlier attempts again."""
    if store is None or not ids:
        return []
    from evalyard.results.store.reader import Results

    with Results(store, experiment=experiment.experiment) as results:
        run = experiment.run
        found = results.attempts(run.run_id, run.experiment, ids, tables=["assertions"])
    own = (result for result in found if result.purpose != "base")
    return [result for result in own if result.outcome != "passed" and result.outcome]


class Json(FileReporter):
    """Writes the run's summary, as `evalyard run --json` prints it.

    Args:
        path: The file. A relative path starts at the project root, and missing folders are made.
    """

    def render(self, summary: RunSummary) -> str:
        return summary.model_dump_json(indent=2) + "\n"
