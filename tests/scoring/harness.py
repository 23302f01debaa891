"""Runs one test in this process, and builds the turns that agents answer with."""

from types import SimpleNamespace

from evalyard import AgentContext, Turn
from evalyard.adapters.agent import Agent
from evalyard.authoring.runner import TestRunner
from evalyard.gateway.cost import Prices
from evalyard.model.settings import JudgeSettings
from evalyard.sandboxes.diff.changes import Changes
from evalyard.scoring.judges import Judges
from evalyard.scoring.outcome import decide
from evalyard.testing import scripted_agent


async def attempt(
    test, script=("Hello.",), *, judge=None, model=None, pricing=None, strict=False, sandbox=None
):
    """`script` is an agent or what `scripted_agent` takes. What errors the attempt is raised."""
    notices = []
    prices = Prices(pricing or {}, notices.append)
    async with Judges(prices) as judges:
        trial = TestRunner(
            agent=script if isinstance(script, Agent) else scripted_agent(script),
            context=AgentContext(eval_id="test", model=model, sandbox=sandbox),
            changes=sandbox and Changes(sandbox),
            judge=JudgeSettings(**judge or {}),
            judges=judges,
            prices=prices,
        )
        await trial.run(test, ())
        await trial.score()
    skipped = trial.skip_reason is not None
    return SimpleNamespace(
        **decide(trial.assertions, skipped=skipped, strict=strict)._asdict(),
        **trial.evidence(),
        trial=trial,
        statuses=[one.status for one in trial.assertions],
        notices=notices,
    )


def turn(*events, **fields):
    """A turn that lists everything. A string is a message, and a list is spliced in."""
    nested = (one if isinstance(one, list) else [one] for one in events)
    flat = [say(one) if isinstance(one, str) else one for some in nested for one in some]
    return Turn(events=flat, **{"events_complete": True, **fields})


def say(text):
    return {"type": "message", "role": "assistant", "text": text}


def tool(name, input=None, status="completed", id="c", output=None):
    called = {"type": "action.called", "call_id": id, "name": name, "input": input}
    return [called] if status == "pending" else [called, result(id, status, output)]


def result(id, status="completed", output=None):
    return {"type": "action.result", "call_id": id, "status": status, "output": output}


def subagent(name, status="completed", url=None):
    called = {"type": "subagent.called", "call_id": "s", "name": name, "remote_url": url}
    return [called, {"type": "subagent.completed", "call_id": "s", "status": status}]


def asks(id="r", options=("approve", "reject"), **fields):
    request = {"id": id, "options": [{"id": option} for option in options], **fields}
    return {"type": "input.requested", "request": request}


def error(message):
    return {"type": "error", "message": message}
