"""`evalyard rescore`."""

import asyncio
import json

import pytest

from evalyard import Answer, define_agent
from evalyard.authoring.replay import RecordedAgent, Recording
from evalyard.testing import HttpError, ToolUse
from tests.scoring.harness import asks, attempt, turn

KEY = "a-dummy-key-that-is-echoed"
EXPERIMENTS = {
    "experiments/chat.py": """
        import os

        from evalyard import define_experiment
        from evalyard.adapters import chat_agent

        def track(order: int):
            return "Friday"

        agent = chat_agent(os.environ["MODEL_URL"], api_key_env="SHOP_KEY", tools=[track])
        experiment = define_experiment(
            agent=agent, model="gpt-4o", runs=2, evals=["chat/"], flags={"day": "Friday"}
        )
    """,
    "experiments/boxed.py": """
        from evalyard import define_experiment, define_sandbox_agent
        from evalyard.sandboxes import local_sandbox

        @define_sandbox_agent
        async def agent(input, ctx):
            ctx.session.capture("thread-1")
            return "Done."

        sandbox = local_sandbox(isolated=False)
        experiment = define_experiment(agent=agent, sandbox=sandbox, evals=["box/"])
    """,
    "evals/box_eval.py": """
        from evalyard import define_eval

        @define_eval
        async def words(t):
            (await t.send("go")).message_includes("Done")
            assert t.session_id == "thread-1"

        @define_eval
        async def files(t):
            (await t.send("go")).succeeded()
            await t.sandbox.write_files({"a": "b"})
    """,
}
EVALS = """
    import asyncio
    import sys

    from evalyard import define_eval
    from evalyard.adapters import simulated_user

    TODAY = {today}
    assert not TODAY or "prefect" not in sys.modules

    @define_eval
    async def stricter(t):
        await t.send("where")
        t.called_tool("track", input={{"order": 8 if TODAY else 7}})

    @define_eval
    async def mended(t):
        await t.send("where")
        t.message_includes(t.flags["day"] if TODAY else "Monday")
        t.max_cost(1)
        assert t.o11y.duration > 0

    @define_eval
    async def sessions(t):
        other = t.new_session()
        await asyncio.gather(other.send("where"), t.send("hello"))
        await other.send("hello")
        other.called_tool("track")
        assert t.reply == "Hi."

    @define_eval
    async def judged(t):
        await t.send("hello")
        t.judge.closed_qa("Polite?", model="judge").gate() if TODAY else t.succeeded()

    @define_eval
    async def stops_sooner(t):
        await t.send("hello")
        assert not TODAY
        await t.send("where")

    @define_eval(rows=[["hello", "hi"], ["hello hello", "hello"], ["hello", "hello hello"]])
    async def prompts(t, row):
        for text in row[TODAY].split():
            await t.send(text)
        t.succeeded()

    @define_eval(rows=["leak", "break"], key=str)
    async def trouble(t, row):
        (await t.send(row)).succeeded()

    @define_eval(rows=["same", "changed", "fails"], key=str)
    async def simulated(t, row):
        goal = row + "!" * (TODAY and row == "changed")
        assert len(await t.converse(simulated_user(goal, "actor"))) == 1
        await t.send("hello")

    if not TODAY:
        @define_eval
        async def removed(t):
            assert True
"""
OUTCOMES = {
    "chat/stricter": ("passed", "failed", None),
    "chat/mended": ("failed", "passed", None),
    "chat/sessions": ("passed", "passed", None),
    "chat/judged": ("passed", "failed", None),
    "chat/stops_sooner": ("passed", "failed", None),
    "chat/prompts/0000": ("passed", "errored", "turn 1 was 'hello' and is now 'hi'"),
    "chat/prompts/0001": ("passed", "errored", "1 recorded turn went unsent"),
    "chat/prompts/0002": ("passed", "errored", "'hello' was not sent then"),
    "chat/trouble/leak": ("passed", "errored", "Not rescored: a credential"),
    "chat/trouble/break": ("errored", "errored", "answered 400"),
    "chat/simulated/same": ("passed", "passed", None),
    "chat/simulated/changed": ("passed", "errored", "it has another simulated user"),
    "chat/simulated/fails": ("errored", "errored", "The simulated user failed"),
    "box/words": ("passed", "passed", None),
    "box/files": ("passed", "errored", "Not rescored: it needs a live sandbox"),
}


def answer(request):
    if request.model == "judge":
        return ToolUse("select_choice", {"choice": "N", "reasons": "Curt."})
    if request.model == "actor":
        ending = HttpError(400) if "fails" in request.messages[0][1] else "###STOP###"
        return ending if request.text == "Hi." else "hello"
    if request.text == "where":
        return "On Friday." if request.tool_results else ToolUse("track", {"order": 7})
    return {"hello": "Hi.", "leak": KEY, "break": HttpError(400)}[request.text]


def test_changed_assertions_give_new_verdicts_with_no_request_to_the_agent(project, serve):
    model = serve(answer)
    project.env = {"MODEL_URL": model.url}
    project.write({**EXPERIMENTS, "evals/chat_eval.py": EVALS.format(today=False)})
    assert "no runs" in project.cli("rescore", "latest", code=2).stderr
    origin = json.loads(project.cli("run", "--json", code=1, env={"SHOP_KEY": KEY}).stdout)[
        "run_id"
    ]

    # The agent's key is gone, and the flag that it ran with has changed.
    changed = EXPERIMENTS["experiments/chat.py"].replace('"day": "Friday"', '"day": "Sunday"')
    project.write({"evals/chat_eval.py": EVALS.format(today=True), "experiments/chat.py": changed})
    model.requests.clear()
    done = project.cli("rescore", origin, "--json", code=1)
    rescored = json.loads(done.stdout)["run_id"]
    assert [request.model for request in model.requests] == ["judge"] * 2
    assert "no longer in chat: chat/removed" in done.stderr
    assert "10 attempts not rescored, 6 attempts now failed, 2 attempts now passed" in done.stderr

    rows = {
        (row["run_id"], row["eval_id"], row["attempt"]): row for row in project.rows("attempts")
    }
    assert sum(run == rescored for run, _, _ in rows) == 13 * 2 + 2
    for id, (before, after, why) in OUTCOMES.items():
        old, new = rows[origin, id, 0], rows[rescored, id, 0]
        assert (old["outcome"], new["outcome"]) == (before, after), id
        assert (why in new["error"]) if why else new["error"] is None, id
        assert new["duration_s"] == old["duration_s"]
    old, new = rows[origin, "chat/mended", 1], rows[rescored, "chat/mended", 1]
    assert (new["recorded_cost_usd"], new["cost_usd"]) == (old["cost_usd"], 0)

    again = json.loads(project.cli("rescore", "latest", "chat/mended", "--json").stdout)
    [run] = [one["run"] for one in again["experiments"]]
    assert (run["rescored_from"], run["eval_ids"]) == (origin, ["chat/mended"])

    (project.root / "experiments/boxed.py").unlink()
    assert "experiments/boxed.py is gone" in project.cli("rescore", origin, code=2).stderr


@pytest.mark.parametrize(
    ("change", "gap"),
    [
        ({}, None),
        ({"file": "Ag=="}, "turn 1 had other files"),
        ({"answer": "text"}, "turn 2 had other answers"),
        ({"timeout": 9}, "turn 3 would end otherwise"),
    ],
)
async def test_files_answers_and_timeouts_are_part_of_a_prompt(change, gap):
    @define_agent
    async def agent(input, ctx):
        if input.text == "hang":
            await asyncio.Event().wait()
        return turn(asks(), status="waiting") if input.files else "Done."

    def written(file="AQ==", answer="option_id", timeout=0.01):
        async def test(t):
            await t.send({"text": "", "files": [{"mime_type": "image/png", "data_base64": file}]})
            await t.respond(Answer(t.require_input_request(), **{answer: "approve"}))
            (await t.send("hang", timeout=timeout)).succeeded()

        return test

    live = await attempt(written(), agent)
    recording = Recording(live.trial.turns)
    replayed = await attempt(written(**change), RecordedAgent.of("agent", recording))
    if gap:
        assert gap in recording.gap
    else:
        assert (recording.gap, replayed.statuses) == (None, ["passed", "failed"])
        assert replayed.trial.turns == live.trial.turns
