"""The store's writing side: a journal while a run lasts, and Parquet once it is over."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic_core import from_json, to_json

from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import StoreError, UsageError
from evalyard.model.run import RunRecord
from evalyard.results.store import layout
from evalyard.results.store.backends.folder import Folder
from evalyard.results.store.backends.protocol import StoreBackend, reporting
from evalyard.results.store.journal import Journal, results_in
from evalyard.results.store.sanitize import sanitize_model
from evalyard.results.store.schema import FORMAT_KEY, FORMAT_VERSION, check_format
from evalyard.results.store.scope import Scope
from evalyard.runtime.digest import digest

if TYPE_CHECKING:
    from evalyard.project.plan import Project


class Store:
    """The results in a folder, or behind an fsspec URL. Its failures are `StoreError`s.

    With a `scope`, its readers see only that project's runs.
    """

    def __init__(self, location: str, scope: Scope | None = None) -> None:
        self.location = location
        self.scope = scope
        self.place = _place(location)
        self.remote = self.place.remote

    @classmethod
    def of(cls, project: "Project") -> Self:
        return cls(project.store, Scope(project))

    def begin(self, run: RunRecord, sources: dict[str, str]) -> "RunWriter":
        """Starts an experiment's part in a run, or goes on with one that has rows already."""
        folder = layout.journal_folder(run.run_id, run.experiment)
        if self.scope:
            self.scope.note(self.place)
        with reporting(self.place, "written"), self.place.scratch_dir() as scratch_dir:
            if self.place.is_live(folder):
                raise UsageError(
                    f"Run {run.run_id} of {run.experiment} is still going. "
                    "Wait for it to end, or interrupt it, before you resume it."
                )
            self._recover(folder, scratch_dir)
            return RunWriter(self.place, run, sources)

    def journal(self, run_id: str, experiment: str, shard: str) -> Journal:
        """A journal for a shard, in any process or on any machine, of a run that has begun."""
        folder = layout.journal_folder(run_id, experiment)
        with reporting(self.place, "read"):
            if read_record(self.place, folder) is None:
                raise StoreError(
                    f"Run {run_id} of {experiment} is not in progress at {self.location}. "
                    "Every machine of a run must use the same store, such as an s3:// URL."
                )
        return Journal(self.place, folder, f"shard-{shard}")

    def recover(self) -> list[RunRecord]:
        """Turns the journals of dead runs into Parquet, and returns those runs, now `killed`."""
        recovered = []
        with reporting(self.place, "recovered"):
            for folder in layout.journals(self.place):
                if self.place.is_live(folder):
                    continue
                with self.place.scratch_dir() as scratch_dir:
                    # Looked at again, since another process may have had its turn meanwhile.
                    if not self.place.is_live(folder) and (
                        run := self._recover(folder, scratch_dir)
                    ):
                        recovered.append(run)
        return recovered

    def check_format(self) -> None:
        """Raises `StoreError` if a later release, with a newer format, made the newest run."""
        from evalyard.results.store.formats import by_version

        with reporting(self.place, "read"):
            by_version(self.place.fetch(self.place.entries(f"{layout.RESULTS}/runs")[-1:]))

    def stamp(self) -> str:
        """Text that changes when the content does, or a run dies. It is cheap enough to poll."""
        with reporting(self.place, "read"):
            folders = (layout.JOURNALS, f"{layout.RESULTS}/runs", f"{layout.RESULTS}/labels")
            files = [*map(self.place.entries, folders)]
            live = [*map(self.place.is_live, layout.journals(self.place))]
        return digest(repr((files, live)))

    def _recover(self, folder: str, scratch_dir: Path) -> RunRecord | None:
        run = read_record(self.place, folder)
        if run is None:
            self.place.remove(folder)
            return None
        run = killed(run)
        with self.place.claim(folder):
            return run if _retire(self.place, run, scratch_dir) else None


class RunWriter(Journal):
    """Writes one experiment's part in a run, which is live until `finish` or the process ends."""

    def __init__(self, place: StoreBackend, run: RunRecord, sources: dict[str, str]) -> None:
        self._run = run
        self._folder = layout.journal_folder(run.run_id, run.experiment)
        self._followed: dict[str, int] = {}
        with ExitStack() as stack:
            stack.enter_context(place.claim(self._folder))
            super().__init__(place, self._folder, "main")
            stack.callback(self.close)
            self.add_sources(sources)
            self.update(run)
            self._held = stack.pop_all()

    def update(self, run: RunRecord) -> None:
        """Replaces the run's record."""
        content = to_json(
            {FORMAT_KEY: FORMAT_VERSION, **sanitize_model(run).model_dump(mode="json")}
        )
        with reporting(self._place, "written"):
            self._place.write(layout.record_file(self._folder), content)

    def follow(self) -> list[AttemptResult]:
        """What shards have appended since the last call."""
        results: list[AttemptResult] = []
        with reporting(self._place, "read"):
            for name, size, _ in layout.segments(self._place.entries(self._folder)):
                start = self._followed.get(name, 0)
                if size > start and not name.startswith(self.stem):
                    new = self._place.read(name, start) or b""
                    lines = new[: new.rfind(b"\n") + 1]
                    self._followed[name] = start + len(lines)
                    results += results_in(lines, self._run.run_id, self._run.experiment)
        return results

    def release(self) -> None:
        """Stops being live. Unless it has finished, it counts as killed, and can be resumed."""
        self._held.close()

    def finish(self, run: RunRecord) -> None:
        """Writes the Parquet files. If that fails, the journal stays readable and recoverable."""
        with reporting(self._place, "written"), self._held:
            self.update(run)
            with self._place.scratch_dir() as scratch_dir:
                _retire(self._place, sanitize_model(run), scratch_dir)


def read_record(place: StoreBackend, folder: str) -> RunRecord | None:
    """The record of the run whose journal this is, or `None` if that journal is over."""
    name = layout.record_file(folder)
    content = place.read(name)
    try:
        if content is None:
            return None
        check_format(from_json(content).get(FORMAT_KEY, 1), f"{place.location}/{name}")
        return RunRecord.model_validate_json(content)
    except (ValueError, AttributeError):
        raise StoreError(
            f"{place.location}/{name} is damaged. Move its folder out of the store to go on."
        ) from None


def killed(run: RunRecord) -> RunRecord:
    return run.model_copy(update={"status": "killed"})


def _retire(place: StoreBackend, run: RunRecord, scratch_dir: Path) -> bool:
    """Replaces the journal by Parquet files. It is false if another machine did so first."""
    from evalyard.results.store.parquet import write_tables
    from evalyard.results.store.staging import stage

    folder = layout.journal_folder(run.run_id, run.experiment)
    if (journal := stage(place, run, scratch_dir)) is None:
        return False
    write_tables(place, journal, scratch_dir)
    place.remove(layout.record_file(folder))
    place.remove(folder)
    return True


def _place(location: str) -> StoreBackend:
    if "://" not in location or location.startswith("file://"):
        return Folder(location.removeprefix("file://"))
    from evalyard.results.store.backends.bucket import Bucket

    return Bucket(location)
