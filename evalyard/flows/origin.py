"""Whose run it is and how it was started, as Prefect's tags and events carry them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from prefect.context import FlowRunContext

from evalyard.flows.orphans import FLOW_NAME
from evalyard.project.identity import Identity
from evalyard.runtime.process import owns_process

StartedBy = Literal["schedule", "deployment", "ci", "terminal", "python"]
_PROJECT_TAG = "evalyard-project:"


@dataclass(frozen=True)
class Origin:
    project: Identity
    started_by: StartedBy

    @classmethod
    def of(cls, project: Identity) -> Self:
        """Call it outside the flow runs that the run itself makes."""
        context = FlowRunContext.get()
        ours = context and context.flow and context.flow.name == FLOW_NAME
        if context and ours and (run := context.flow_run) and run.deployment_id:
            return cls(project, "schedule" if run.auto_scheduled else "deployment")
        if os.environ.get("CI"):
            return cls(project, "ci")
        return cls(project, "terminal" if owns_process() else "python")

    @property
    def tags(self) -> list[str]:
        return [project_tag(self.project), f"evalyard-started-by:{self.started_by}"]


def project_tag(project: Identity) -> str:
    return _PROJECT_TAG + project.id


def project_in(tags: Iterable[str]) -> str | None:
    """The id of the project that these tags name."""
    ids = (tag.removeprefix(_PROJECT_TAG) for tag in tags if tag.startswith(_PROJECT_TAG))
    return next(ids, None)
