"""One try of one attempt, from its sandbox to its result. It knows nothing of Prefect."""

import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from evalyard.adapters.context import AgentContext
from evalyard.authoring.runner import TestRunner
from evalyard.model.attempt import AttemptResult, Phase
from evalyard.model.frozen import read_only
from evalyard.project.footprint import note_read
from evalyard.runtime import inputs
from evalyard.runtime.threads import call
from evalyard.scoring.outcome import decide
from evalyard.tasks.failures import Failure, describe, diagnose
from evalyard.tasks.job import Attempt
from evalyard.tasks.services import CLEANUP_LIMIT, Services
from evalyard.tasks.watchdog import TimeLimited

if TYPE_CHECKING:
    from evalyard.adapters.tracing.attempt import AttemptTrace
    from evalyard.sandboxes.diff.changes import Changes
    from evalyard.sandboxes.sandbox import Sandbox

_LOG_LINES = 20
# How long cancelled work may take to unwind. A sandbox agent first has its program to stop.
_PATIENCE = {"remote": 2.0, "sandbox": 15.0}


class AttemptTry:
    def __init__(self, job: Attempt, services: Services) -> None:
        self.job = job
        self.services = services
        self.failure: Failure | None = None
        self.trial: TestRunner | None = None
        settings = job.experiment.settings
        self._context = AgentContext(
            eval_id=job.eval.id,
            attempt=job.key.attempt,
            model=settings.model,
            reasoning_effort=settings.reasoning_effort,
            flags=read_only(settings.flags),
            log=self._log,
        )
        self._sandbox: Sandbox | None = None
        self._changes: Changes | None = None
        self._trace: AttemptTrace | None = None
        self._cleanups: list[tuple[str, Callable[[], Any]]] = []
        self._lines: deque[str] = deque(maxlen=_LOG_LINES)
        self._diagnostics: list[str] = []
        self._in_adapter = False
        self._stopped = False
        self._phase: Phase = "sandbox" if job.eval.sandbox else "setup"
        self._phases: dict[Phase, float] = {}
        self._started = self._phase_started = time.monotonic()

    async def perform(self) -> AttemptResult:
        """Raises nothing, whatever the user's code does."""
        started_at = datetime.now(UTC)
        read: dict[str, str] = {}
        with inputs.tracking(note_readers=True, on_read=partial(note_read, read)):
            await self._work_within_limits()
        self._enter("score")
        evidence = await self._collect()
        verdict = self._decide()
        self._enter("cleanup")
        await self._clean_up(keep=verdict.get("outcome") in ("failed", "errored"))
        self._enter("cleanup")
        return self.job.result(
            **evidence,
            **verdict,
            started_at=started_at,
            duration_s=time.monotonic() - self._started,
            phases=self._phases,
            inputs=self.job.eval.footprint.digests(read),
            log=tuple(self._lines),
            diagnostics=tuple(self._diagnostics),
        )

    async def _work(self) -> None:
        job, services, context = self.job, self.services, self._context
        definition = job.eval.case.definition
        if job.eval.sandbox is not None:
            await self._open_sandbox()
        self._trace = await services.traces.open(job.agent, self._sandbox, job.key)
        if self._trace:
            self._cleanups.append(("Closing the trace receiver", self._trace.close))
            context.telemetry = self._trace.telemetry
        self._enter("setup")
        self.trial = TestRunner(
            agent=job.agent,
            context=context,
            changes=self._changes,
            judge=job.eval.judge,
            judges=services.judges,
            prices=services.prices,
        )
        if definition.setup:
            self._defer("The eval's cleanup", await call(definition.setup, self._sandbox))
        await self._set_up_agent()
        self._enter("test")
        await self.trial.run(definition.test, job.eval.case.arguments)
        self._enter("score")
        if self._changes:
            await self._changes.finalise()
        await self.trial.score()

    async def _open_sandbox(self) -> None:
        from evalyard.sandboxes.diff.changes import Changes
        from evalyard.sandboxes.workspace import copy_workspace

        project, case = self.services.plan.project, self.job.eval.case
        supply = await self.services.supply(self.job)
        sandbox = await supply.take(self.job.more_to_come, base=(project.root / case.file).parent)
        self._sandbox = self._context.sandbox = sandbox
        if project.config.workspace is not None and case.definition.sandbox is None:
            await copy_workspace(sandbox, project.root / project.config.workspace)
        self._changes = Changes(sandbox, case.definition.diff_ignore)

    async def _set_up_agent(self) -> None:
        agent, context = self.job.agent, self._context
        self._in_adapter = True
        if agent.teardown:
            self._cleanups.append(("The agent's teardown", partial(agent.teardown, context)))
        if agent.setup:
            self._defer("The agent's cleanup", await call(agent.setup, context))
        if self._trace and agent.tracing and agent.tracing.configure:
            await call(agent.tracing.configure, self._sandbox, context)
        self._in_adapter = False

    async def _work_within_limits(self) -> None:
        job, signal = self.job, self._context.signal
        timeout = partial(signal.cancel, "timeout")
        work = TimeLimited(self.services.watchdog, self._work(), job.eval.timeout, timeout)

        def stop() -> None:
            signal.cancel(job.stop_reason or "")
            work.cut()

        job.on_stop = stop
        error = await work.wait(_PATIENCE[job.agent.kind])
        if work.timed_out:
            self.failure = Failure(self._timeout_message(work), "timeout", self._phase)
        elif job.stop_reason and (work.cut_short or error):
            self._stopped = True
        elif error is not None:
            elapsed = time.monotonic() - self._started
            self.failure = diagnose(
                error, self._phase, in_adapter=self._in_adapter, elapsed=elapsed
            )

    def _timeout_message(self, work: TimeLimited) -> str:
        planned = self.job.eval
        lines = [
            f"Timed out after {planned.timeout:g} s in the {self._phase} phase "
            f"(the limit was set by {planned.timeout_origin})."
        ]
        if work.blocked_at and work.blocked > planned.timeout / 4:
            lines.append(f"{work.blocked_at} was blocking the event loop.")
        if self._lines:
            lines += ["The last log lines:", *(f"  {line}" for line in self._lines)]
        return "\n".join(lines)

    async def _collect(self) -> dict[str, Any]:
        """Whatever there is, also when the work was cut short."""
        trial, changes = self.trial, self._changes
        if trial is None:
            return {}
        names = ("assertions", "turns", "tool_calls", "activity", "usage", "skip_reason")
        costs = ("cost_usd", "cost_partial", "judge_cost_usd", "user_cost_usd")
        evidence = {name: getattr(trial, name) for name in (*names, *costs)}
        if changes:
            if self.failure or self._stopped:
                await self._step("Capturing the diff", changes.finalise)
            evidence["diff"] = changes.files()
            self._diagnostics += filter(None, [changes.problem])
        if self._trace:
            evidence["spans"] = await self._trace.collect(evidence["tool_calls"])
            self._diagnostics += self._trace.diagnostics
        return evidence

    def _decide(self) -> dict[str, Any]:
        if self._stopped:
            return {"stop_reason": self.job.stop_reason}
        if failure := self.failure:
            return {
                "outcome": "errored",
                "error": failure.message,
                "error_kind": failure.kind,
                "error_phase": failure.phase,
                "traceback": failure.traceback,
            }
        assert self.trial is not None
        decision = decide(
            self.trial.assertions,
            skipped=self.trial.skip_reason is not None,
            strict=self.job.experiment.settings.strict,
        )
        return {**decision._asdict(), "error_phase": "score" if decision.error else None}

    async def _clean_up(self, *, keep: bool) -> None:
        for name, cleanup in reversed(self._cleanups):
            await self._step(name, cleanup)
        if self._sandbox is None:
            return
        if keep and self.services.plan.request.keep_sandbox:
            await self._step("Keeping the sandbox", self._keep_sandbox)
        await self._step("Stopping the sandbox", self._sandbox.stop)

    async def _keep_sandbox(self) -> None:
        assert self._sandbox is not None
        entry, key = await self._sandbox.keep(), self.job.key
        self.services.notice(f"Kept the sandbox of {key.eval_id} (attempt {key.attempt}): {entry}")

    async def _step(self, name: str, function: Callable[[], Any]) -> None:
        """A failure here is only a diagnostic."""
        step = TimeLimited(
            self.services.watchdog, call(function), CLEANUP_LIMIT, interruptible=False
        )
        error = await step.wait(_PATIENCE["remote"])
        if step.timed_out:
            self._diagnostics.append(f"{name} was given up after {CLEANUP_LIMIT:g} s.")
        elif error is not None:
            self._diagnostics.append(f"{name} failed: {describe(error)}")

    def _defer(self, name: str, cleanup: Any) -> None:
        if callable(cleanup):
            self._cleanups.append((name, cleanup))

    def _enter(self, phase: Phase) -> None:
        now = time.monotonic()
        self._phases[self._phase] = self._phases.get(self._phase, 0) + now - self._phase_started
        self._phase, self._phase_started = phase, now

    def _log(self, message: str) -> None:
        self._lines.append(str(message))
        self.services.log(self.job.eval.id, self.job.key.attempt, str(message))
