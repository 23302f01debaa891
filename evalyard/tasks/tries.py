"""An attempt, and one try of it: its time limit, its evidence, its outcome and its cleanup."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from evalyard.adapters.agent import Agent
from evalyard.adapters.context import AgentContext
from evalyard.authoring.runner import Evidence, TestRunner
from evalyard.gateway.attempt import AttemptBudgetSpent, BudgetSpent
from evalyard.model.attempt import AttemptKey, AttemptResult, Phase, Purpose, Retry, StopReason
from evalyard.model.frozen import read_only
from evalyard.model.model_call import ModelCall
from evalyard.project.footprint import note_read
from evalyard.project.plan import ExperimentPlan, PlannedEval
from evalyard.results.store.sanitize import sanitize
from evalyard.runtime import inputs
from evalyard.runtime.garbage import attempt_in_flight
from evalyard.runtime.threads import call
from evalyard.scoring.outcome import decide
from evalyard.tasks.failures import Failure, describe, diagnose, lost_sandbox
from evalyard.tasks.services import CLEANUP_LIMIT, Services
from evalyard.tasks.watchdog import TimeLimited

if TYPE_CHECKING:
    from evalyard.adapters.tracing.attempt import AttemptTrace
    from evalyard.sandboxes.diff.changes import Changes
    from evalyard.sandboxes.sandbox import Sandbox
    from evalyard.tasks.recordings import TryRecording

PhaseFunction = Callable[["AttemptTry"], Awaitable[None]]
_LOG_LINES = 20
# How long cancelled work may take to unwind. A sandbox agent first has its program to stop.
_PATIENCE = {"remote": 2.0, "sandbox": 15.0}


@dataclass(eq=False)
class Attempt:
    """One execution of one eval under one experiment, through all its tries."""

    run_id: str
    experiment: ExperimentPlan
    eval: PlannedEval
    number: int
    purpose: Purpose = "planned"
    stand_in: Agent | None = None
    """An agent to use in place of the experiment's."""
    more_to_come: bool = False
    """Another attempt will want a sandbox after this one."""
    tries: list[Retry] = field(default_factory=list)
    model_calls: list[ModelCall] = field(default_factory=list)
    """Those of all its tries so far."""
    task_run_id: str | None = None
    judge_problem: str | None = None
    """Why the judge that it needed cannot work."""
    stop_reason: StopReason | None = None
    on_stop: Callable[[], object] | None = None
    """Ends whatever the attempt is waiting on at present."""

    @property
    def key(self) -> AttemptKey:
        return AttemptKey(self.run_id, self.experiment.id, self.eval.id, self.number)

    @property
    def agent(self) -> Agent:
        return self.stand_in or self.experiment.agent

    def stop(self, reason: StopReason) -> None:
        if self.stop_reason is None:
            self.stop_reason = reason
            if self.on_stop:
                self.on_stop()

    async def unless_stopped(self, work: Awaitable[object]) -> None:
        """Waits for the work, or cancels it as soon as the attempt is stopped."""
        waiting = asyncio.ensure_future(work)
        self.on_stop = waiting.cancel
        if self.stop_reason:
            waiting.cancel()
        await asyncio.wait([waiting])
        if not waiting.cancelled():
            waiting.result()

    def result(self, **fields: Any) -> AttemptResult:
        """A result with this attempt's identity and these fields, masked and fit to be stored."""
        case = self.eval.case
        cost = self.experiment.replaced_usd.get((case.id, self.number))
        replaced = [Retry(reason="`--resume` made it again.", cost_usd=cost)] if cost else []
        result = AttemptResult(
            **self.key._asdict(),
            purpose=self.purpose,
            agent=self.agent.name,
            model=self.experiment.settings.model,
            tries=(*replaced, *self.tries),
            model_calls=tuple(self.model_calls),
            task_run_id=self.task_run_id,
            timeout_override=self.eval.timeout if self.eval.timeout_origin == "--timeout" else None,
            fingerprint=self.eval.fingerprint,
            eval_hash=case.eval_hash,
            row_hash=case.row_hash,
            row=case.arguments[0] if case.arguments else None,
            eval_file=case.file,
            description=case.definition.description,
            tags=case.definition.tags,
            metadata=case.definition.metadata,
            **fields,
        )
        return sanitize(result)


class AttemptTry:
    """One try of an attempt. The phases fill it in, and it makes the result of what they left."""

    def __init__(self, attempt: Attempt, services: Services) -> None:
        self.attempt = attempt
        self.services = services
        settings = attempt.experiment.settings
        self.gateway = services.gateway.for_attempt(
            attempt.experiment.payer,
            attempt_budget=attempt.experiment.definition.attempt_budget,
            try_number=len(attempt.tries),
        )
        self._lines: deque[str] = deque(maxlen=_LOG_LINES)
        self.context = AgentContext(
            eval_id=attempt.eval.id,
            attempt=attempt.number,
            model=settings.model,
            reasoning_effort=settings.reasoning_effort,
            flags=read_only(settings.flags),
            log=partial(_log, self._lines, services, attempt),
            gateway=self.gateway,
        )
        self._recording: TryRecording | None = None
        if services.plan.request.record or services.plan.request.replay:
            from evalyard.tasks import recordings

            self._recording = recordings.TryRecording(services.plan, attempt.key, self.gateway)
        self.sandbox: Sandbox | None = None
        self.changes: Changes | None = None
        self.trace: AttemptTrace | None = None
        self.runner: TestRunner | None = None
        self.in_adapter = False
        """An exception that is raised now comes from the agent, not from the eval."""
        self.failure: Failure | None = None
        self._stopped = False
        self._hung = ""
        self._cleanups: list[tuple[str, Callable[[], Any]]] = []
        self._diagnostics: list[str] = []
        self._phase: Phase = "sandbox" if attempt.eval.sandbox else "setup"
        self._phases: dict[Phase, float] = {}
        self._started = self._phase_started = 0.0

    async def run(self, *phases: PhaseFunction) -> AttemptResult:
        """Runs the phases in order and cleans up. It raises nothing, whatever users' code does."""
        attempt = self.attempt
        if attempt.eval.sandbox is not None and not attempt.stop_reason:
            # Preparing an image is not on the clock. If it fails, `prepare_sandbox` says so.
            with suppress(Exception):
                supply = self.services.supply(attempt.experiment, attempt.eval, attempt.agent)
                await attempt.unless_stopped(supply)
        if attempt.stop_reason:
            return attempt.result(stop_reason=attempt.stop_reason)
        started_at = datetime.now(UTC)
        self._started = self._phase_started = self.gateway.clock.now()
        read: dict[str, str] = {}
        tracking = inputs.tracking(note_readers=True, on_read=partial(note_read, read))
        with tracking, attempt_in_flight():
            await self._run_within_limits(phases)
        await self._check_sandbox()
        self.enter("score")
        evidence = await self._collect_evidence()
        outcome = self._decide()
        self.enter("cleanup")
        if outcome.get("outcome") in ("passed", "failed", "skipped"):
            await self._save_recording()
        await self._clean_up(keep=outcome.get("outcome") in ("failed", "errored"))
        self.enter("cleanup")
        result = attempt.result(
            **evidence,
            **outcome,
            started_at=started_at,
            duration_s=self.gateway.clock.now() - self._started,
            phases=self._phases,
            inputs=attempt.eval.footprint.digests(read),
            log=tuple(self._lines),
            diagnostics=tuple(self._diagnostics),
        )
        if self._recording:
            result = self._recording.as_stored(result)
        if self.services.plan.request.classify and result.outcome == "failed" and self.sandbox:
            from evalyard.tasks.classify import classify

            return sanitize(await classify(result, self.services.judges, attempt.eval.judge))
        return result

    @property
    def retryable_failure(self) -> Failure | None:
        """What ended the try, if the rules allow another for that reason."""
        if self.failure is None:
            return None
        if self.runner and self.runner.gate_failed and not self.failure.sandbox_lost:
            return None
        return self.failure if len(self.attempt.tries) < self.failure.retries else None

    def enter(self, phase: Phase) -> None:
        """From now on, time and errors are put down to this phase."""
        now = self.gateway.clock.now()
        self._phases[self._phase] = self._phases.get(self._phase, 0) + now - self._phase_started
        self._phase, self._phase_started = phase, now

    def defer(self, name: str, cleanup: object) -> None:
        """Has this called at the end, if it is a function. The last one goes first."""
        if callable(cleanup):
            self._cleanups.append((name, cleanup))

    async def _run_within_limits(self, phases: Sequence[PhaseFunction]) -> None:
        attempt, signal, gateway = self.attempt, self.context.signal, self.gateway

        async def run_phases() -> None:
            with self._recording.catching_calls() if self._recording else nullcontext():
                for phase in phases:
                    await phase(self)

        def end(reason: str) -> None:
            signal.cancel(reason)
            gateway.close()
            work.cut()

        def time_out() -> None:
            self._hung = self._who_hangs(work.waiting_at())
            end("timeout")

        clock, timeout = gateway.clock, attempt.eval.timeout
        work = TimeLimited(self.services.watchdog, run_phases, timeout, waited=lambda: clock.waited)
        loop = asyncio.get_running_loop()
        gateway.on_failure = lambda: loop.call_soon_threadsafe(end, str(gateway.failure))
        attempt.on_stop = lambda: end(attempt.stop_reason or "")
        error = await work.wait(_PATIENCE[attempt.agent.kind], time_out)
        # Each callback makes a reference cycle, which would keep the transcript in memory.
        attempt.on_stop, gateway.on_failure = None, lambda: None
        gateway.close()
        attempt.model_calls += gateway.calls
        if isinstance(gateway.failure, BudgetSpent):
            attempt.stop("budget")
            self._stopped = True
        elif isinstance(gateway.failure, AttemptBudgetSpent):
            self.failure = Failure(str(gateway.failure), "agent", self._phase)
        elif gateway.failure is not None:
            self.failure = diagnose(gateway.failure, self._phase, in_adapter=True)
        elif work.timed_out:
            self.failure = Failure(self._timeout_message(work), "timeout", self._phase)
        elif attempt.stop_reason and (work.cut_short or error):
            self._stopped = True
        elif error is not None:
            self.failure = diagnose(error, self._phase, in_adapter=self.in_adapter)

    async def _check_sandbox(self) -> None:
        """No outcome stands if the sandbox failed under it, whoever caught the error."""
        if self.sandbox is None or self._stopped:
            return
        from evalyard.sandboxes.lifecycle.health import why_lost

        if problem := await why_lost(self.sandbox):
            self.failure = lost_sandbox(problem, self.failure.phase if self.failure else "test")

    def _who_hangs(self, place: str | None) -> str:
        """A sentence to follow the timeout's. It must be found before the work is cancelled."""
        if self.runner and self.runner.unanswered:
            index, loc = next(iter(self.runner.unanswered.items()))
            sent_at = f"{loc.file}:{loc.line}"
            stuck = f", and was waiting at {place}" if place not in (None, sent_at) else ""
            return f" The agent had not answered turn {index + 1}, sent at {sent_at}{stuck}."
        if self.in_adapter:
            return f" The agent's setup was waiting{f' at {place}' if place else ''}."
        return f" The eval itself was waiting at {place}." if place else ""

    def _timeout_message(self, work: TimeLimited) -> str:
        planned = self.attempt.eval
        lines = [
            f"Timed out after {planned.timeout:g} s in the {self._phase} phase "
            f"(the limit was set by {planned.timeout_origin}).{self._hung}"
        ]
        if work.blocked_at and work.blocked > planned.timeout / 4:
            lines.append(f"{work.blocked_at} was blocking the event loop.")
        if self._lines:
            lines += ["The last log lines:", *(f"  {line}" for line in self._lines)]
        return "\n".join(lines)

    async def _collect_evidence(self) -> Evidence:
        """Whatever there is, also when the work was cut short."""
        if self.runner is None:
            return Evidence()
        self.attempt.judge_problem = self.runner.judge_problem
        evidence = self.runner.evidence()
        # A turn or a judge that was cut short has reported less than its calls have cost.
        metered = self.gateway.cost_of
        evidence["cost_usd"] = _at_least(evidence["cost_usd"], metered("agent"))
        evidence["judge_cost_usd"] = _at_least(evidence["judge_cost_usd"], metered("judge"))
        evidence["user_cost_usd"] = _at_least(evidence["user_cost_usd"], metered("user"))
        if self.changes:
            if self.failure or self._stopped:
                await self._step("Capturing the diff", self.changes.finalise)
            evidence["diff"] = self.changes.files()
            self._diagnostics += filter(None, [self.changes.problem])
        if self.trace:
            evidence["spans"] = await self.trace.collect(evidence["tool_calls"])
            self._diagnostics += self.trace.diagnostics
        return evidence

    def _decide(self) -> dict[str, Any]:
        if self._stopped:
            return {"stop_reason": self.attempt.stop_reason}
        if failure := self.failure:
            return {
                "outcome": "errored",
                "error": failure.message,
                "error_kind": failure.kind,
                "error_phase": failure.phase,
                "traceback": failure.traceback,
            }
        assert self.runner is not None
        decision = decide(
            self.runner.assertions,
            skipped=self.runner.skip_reason is not None,
            strict=self.attempt.experiment.settings.strict,
        )
        return {**decision._asdict(), "error_phase": "score" if decision.error else None}

    async def _save_recording(self) -> None:
        if self._recording is None or self.attempt.purpose != "planned":
            return
        try:
            await self._recording.save()
        except OSError as error:
            self._diagnostics.append(f"The recording could not be written: {error}")
            self.services.notice(self._diagnostics[-1])

    async def _clean_up(self, *, keep: bool) -> None:
        while self._cleanups:
            await self._step(*self._cleanups.pop())
        if self.sandbox is None:
            return
        if keep and self.services.plan.request.keep_sandbox:
            await self._step("Keeping the sandbox", self._keep_sandbox)
        await self._step("Stopping the sandbox", self.sandbox.stop)

    async def _keep_sandbox(self) -> None:
        assert self.sandbox is not None
        entry, key = await self.sandbox.keep(), self.attempt.key
        self.services.notice(f"Kept the sandbox of {key.eval_id} (attempt {key.attempt}): {entry}")

    async def _step(self, name: str, function: Callable[[], Any]) -> None:
        """A failure here is only a diagnostic."""
        work = partial(call, function)
        step = TimeLimited(self.services.watchdog, work, CLEANUP_LIMIT, interruptible=False)
        error = await step.wait(_PATIENCE["remote"])
        if step.timed_out:
            self._diagnostics.append(f"{name} was given up after {CLEANUP_LIMIT:g} s.")
        elif error is not None:
            self._diagnostics.append(f"{name} failed: {describe(error)}")


def _log(lines: deque[str], services: Services, attempt: Attempt, message: str) -> None:
    """Not a method, or the context would keep its try, and all its turns, in a cycle."""
    lines.append(str(message))
    services.log(attempt.eval.id, attempt.number, str(message))


def _at_least(reported: float | None, metered: float | None) -> float | None:
    if metered and metered > (reported or 0) + 1e-12:
        return metered
    return reported
