"""Runs a test function against an agent whose prompt is a bash script, without the runner."""

from evalyard import AgentContext, Turn, define_sandbox_agent
from evalyard.authoring.runner import TestRunner
from evalyard.gateway.cost import Prices
from evalyard.model.settings import JudgeSettings
from evalyard.sandboxes.diff.changes import Changes
from evalyard.scoring.judges import Judges


@define_sandbox_agent
async def obedient(input, ctx):
    done = await ctx.sandbox.run_shell(input.text)
    call = {"type": "action.called", "call_id": "1", "name": "shell", "input": {"cmd": input.text}}
    status = "failed" if done.exit_code else "completed"
    return Turn(events=[call, {"type": "action.result", "call_id": "1", "status": status}])


async def attempt(sandbox, test):
    """The assertions that the test recorded."""
    prices = Prices({}, print)
    trial = TestRunner(
        agent=obedient,
        context=AgentContext(eval_id="test", sandbox=sandbox),
        changes=Changes(sandbox),
        judge=JudgeSettings(),
        judges=Judges(prices),
        prices=prices,
    )
    await trial.run(test, ())
    await trial.score()
    assert [one for one in trial.assertions if one.name == "assert"] == []
    return trial.assertions


def statuses(assertions):
    return [(one.name, one.status) for one in assertions]
