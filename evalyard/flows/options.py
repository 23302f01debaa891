"""The flags of `evalyard run`, checked once for the command and for Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StrictBool, StrictStr

from evalyard.model.checking import build
from evalyard.model.errors import UsageError
from evalyard.project.objects import Selection
from evalyard.project.plan import Request


class RunOptions(Request):
    """A request, and the flags that only the process which starts the run needs."""

    force: bool = False
    failed: bool = False
    resume: StrictBool | StrictStr | None = None
    """`True` stands for the latest run."""
    dry: bool = False
    watch: bool = False
    junit: Annotated[Path, AfterValidator(Path.absolute)] | None = None
    quiet: bool = False
    as_json: bool = Field(default=False, alias="json")

    @classmethod
    def checked(cls, selection: Selection, options: Mapping[str, Any]) -> Self:
        """Raises `UsageError` for an unknown flag, a bad value, or flags that do not combine."""
        for name in options.keys() & {"selector", "filters"}:
            raise UsageError(f"evalyard run: unknown field {name!r}. Give experiments and evals.")
        fields = dict(options)
        tags = fields.pop("tag", None) or fields.get("tags") or ()
        fields |= {"tags": [tags] if isinstance(tags, str) else tags, "filters": selection.filters}
        asked = build(cls, "evalyard run", fields)
        chosen = selection.selectors or selection.has_objects
        if asked.resume and (chosen or asked.failed or asked.watch or asked.force):
            raise UsageError("--resume takes no selector, --failed, --force or --watch.")
        if asked.watch and asked.failed:
            raise UsageError("--watch reruns what a save affects, so it does not go with --failed.")
        if asked.against is not None and (asked.confirm or asked.watch):
            raise UsageError("--against does not go with --confirm, which it replaces, or --watch.")
        if asked.record or asked.replay:
            asked._check_for_recordings()
        return asked

    def _check_for_recordings(self) -> None:
        clashes: dict[str, object] = {"--work-pool": self.work_pool}
        if self.replay:
            clashes |= {"--record": self.record, "--confirm": self.confirm}
            clashes |= {"--classify": self.classify}
        else:
            clashes |= {"--against": self.against}
        for flag in filter(clashes.get, clashes):
            raise UsageError(
                f"{'--replay' if self.replay else '--record'} does not go with {flag}."
            )

    @property
    def request(self) -> Request:
        return Request(**{name: getattr(self, name) for name in Request.model_fields})
