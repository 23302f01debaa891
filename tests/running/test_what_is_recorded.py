"""A timeout says who hung, and the eval's own commands are kept."""

import json

FILES = {
    "experiments/remote.py": """
        import asyncio

        from evalyard import define_agent, define_experiment


        @define_agent
        async def shop(input, ctx):
            if input.text == "hang":
                await asyncio.sleep(600)
            return "done"


        experiment = define_experiment(agent=shop)
    """,
    "evals/hang_eval.py": """
        import asyncio

        from evalyard import define_eval


        @define_eval
        async def agent(t):
            await t.send("hello")
            await t.send("hang")


        @define_eval
        async def own(t):
            await t.send("hello")
            await asyncio.sleep(600)
    """,
}
SANDBOXED = {
    "experiments/boxed.py": """
        from evalyard import define_experiment, define_sandbox_agent
        from evalyard.sandboxes import local_sandbox


        @define_sandbox_agent
        async def agent(input, ctx):
            await ctx.sandbox.run_shell("echo of the agent")
            return "done"


        experiment = define_experiment(agent=agent, sandbox=local_sandbox(isolated=False))
    """,
    "evals/commands_eval.py": """
        from evalyard import define_eval
        from evalyard.expect import command_succeeded


        async def setup(sandbox):
            await sandbox.run_shell("echo prepared")


        @define_eval(setup=setup)
        async def test(t):
            await t.send("go")
            await t.sandbox.run_shell("echo early; sleep 600", timeout=0.2)
            t.check(await t.sandbox.run_shell("seq 20000; exit 3"), command_succeeded())
    """,
}


def test_a_timeout_says_who_hung_and_its_rerun_keeps_the_limit(project):
    said = " ".join(project.write(FILES).cli("run", "--timeout", 2, code=1).stdout.split())
    assert (
        "The agent had not answered turn 2, sent at evals/hang_eval.py:9, "
        "and was waiting at experiments/remote.py:9."
    ) in said
    assert "The eval itself was waiting at evals/hang_eval.py:15." in said
    assert "evalyard run --timeout 2 remote hang/own" in said


def test_the_evals_commands_are_kept_and_the_agents_are_not(project):
    said = project.write(SANDBOXED).cli("run", code=1).stdout
    assert "[... earlier output left out ...]" in said
    [row] = project.rows("attempts", "commands")
    prepared, slow, long = json.loads(row["commands"])
    assert (prepared["stdout"], prepared["exit_code"]) == ("prepared\n", 0)
    assert (slow["command"], slow["timed_out"]) == ("echo early; sleep 600", True)
    assert long["exit_code"] == 3
    assert long["stdout"].startswith("1\n2\n") and long["stdout"].endswith("\n20000\n")
    assert "\n[... 88,894 characters left out ...]\n" in long["stdout"]
