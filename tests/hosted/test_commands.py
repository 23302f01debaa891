"""The real command, with a hosted sandbox in the experiment."""

import pytest

FILES = {
    "agents.py": """
        from evalyard import define_sandbox_agent

        @define_sandbox_agent
        async def writer(input, ctx):
            await ctx.sandbox.run_shell("echo 42 > answer; sleep 600 &> /dev/null &")
            return "Done."
    """,
    "evals/hidden/test.sh": "grep -x 42 answer && ! grep -aq 'sleep.60[0]' /proc/*/cmdline",
    "evals/answer_eval.py": """
        from evalyard import define_eval

        @define_eval
        async def test(t):
            await t.sandbox.write_files({"question": "Six times seven?"})
            await t.send("Answer the question.")
            t.sandbox.file_changed("answer")
            await t.sandbox.verify("hidden", "sh hidden/test.sh", report=False)
    """,
}


@pytest.mark.slow
def test_one_eval_passes_on_every_provider_and_leaves_no_machine(providers, project):
    experiments = {
        f"experiments/{one.name}.py": one.experiment("writer") for one in providers.values()
    }
    project.write(FILES | experiments).cli("run")
    rows = project.rows("attempts", "experiment, outcome", "order by all")
    assert rows == [{"experiment": name, "outcome": "passed"} for name in providers]
    for provider in providers.values():
        assert (len(provider.cloud.history), provider.cloud.running) == (2, {})


@pytest.mark.parametrize("token", ["", "not-the-right-token"], ids=["missing", "refused"])
def test_a_bad_token_is_one_message_before_any_attempt(provider, project, token):
    """In a process of its own, because Modal's SDK keeps the first token that it meets."""
    project.write(FILES | {"experiments/hosted.py": provider.experiment("writer")})
    stderr = project.cli("check", code=2, env={provider.secret: token}).stderr
    assert stderr.count("error:") == 1
    assert provider.secret in stderr
    assert "Traceback" not in stderr
    assert not provider.cloud.history
