"""The four phases of an attempt. They know nothing of Prefect."""

from contextlib import nullcontext
from functools import partial

from evalyard.authoring.runner import TestRunner
from evalyard.gateway.hook import tied
from evalyard.runtime.threads import call
from evalyard.tasks.tries import AttemptTry


async def prepare_sandbox(current: AttemptTry) -> None:
    """Takes a fresh sandbox and copies the workspace into it. A remote agent has none."""
    attempt, project = current.attempt, current.services.plan.project
    if attempt.eval.sandbox is None:
        return
    from evalyard.sandboxes.diff.changes import Changes
    from evalyard.sandboxes.workspace import copy_workspace

    case = attempt.eval.case
    supply = await current.services.supply(attempt.experiment, attempt.eval, attempt.agent)
    sandbox = await supply.take(attempt.more_to_come, base=(project.root / case.file).parent)
    current.sandbox = current.context.sandbox = sandbox
    if project.config.workspace is not None and case.definition.sandbox is None:
        await copy_workspace(sandbox, project.root / project.config.workspace)
    current.changes = Changes(sandbox, case.definition.diff_ignore)


async def run_test(current: AttemptTry) -> None:
    """Sets up the trace, the eval and the agent, and then calls `test(t)`."""
    attempt, services = current.attempt, current.services
    case = attempt.eval.case
    current.trace = await services.traces.open(attempt.agent, current.sandbox, attempt.key)
    if current.trace:
        current.defer("Closing the trace receiver", current.trace.close)
        current.context.telemetry = current.trace.telemetry
    current.enter("setup")
    current.runner = TestRunner(
        agent=attempt.agent,
        context=current.context,
        changes=current.changes,
        judge=attempt.eval.judge,
        judges=services.judges,
        prices=services.prices,
    )
    if case.definition.setup:
        with current.runner.commands.listening():
            current.defer("The eval's cleanup", await call(case.definition.setup, current.sandbox))
    await _set_up_agent(current)
    current.enter("test")
    await current.runner.run(case.definition.test, case.arguments)


async def collect_diff(current: AttemptTry) -> None:
    """Captures what the agent changed in the sandbox."""
    current.enter("score")
    if current.changes:
        await current.changes.finalise()


async def score(current: AttemptTry) -> None:
    """Grades the assertions that had to wait for the diff, and asks the judges."""
    current.enter("score")
    assert current.runner is not None
    await current.runner.score()


async def _set_up_agent(current: AttemptTry) -> None:
    agent, context = current.attempt.agent, current.context
    current.in_adapter = True
    if agent.teardown:
        current.defer("The agent's teardown", partial(agent.teardown, context))
    if agent.setup:
        # With `gateway=True` its model calls are metered, and a worker that it starts is noticed.
        with context.gateway.scope() as scope, tied(scope, "") if agent.gateway else nullcontext():
            current.defer("The agent's cleanup", await call(agent.setup, context))
    if current.trace and agent.tracing and agent.tracing.configure:
        await call(agent.tracing.configure, current.sandbox, context)
    current.in_adapter = False
