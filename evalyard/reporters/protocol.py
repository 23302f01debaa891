"""What a reporter can be told."""

from collections.abc import Awaitable

from evalyard.model.attempt import AttemptResult
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan


class Reporter:
    """A base that does nothing. Any object with one of these, `def` or `async def`, will do."""

    def on_run_start(self, plan: Plan) -> Awaitable[None] | None:
        """Is called with the run's `plan`, before the first attempt."""

    def on_eval_complete(self, result: AttemptResult) -> Awaitable[None] | None:
        """Is called with each attempt's `result`, after it has been masked and stored."""

    def on_run_complete(self, summary: RunSummary) -> Awaitable[None] | None:
        """Is called last with the run's `summary`, also when the run was interrupted."""
