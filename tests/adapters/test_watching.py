"""A library outlives the rounds of `--watch`, and so do the connections of its global client."""

from tests.running.kit import read_until

EXPERIMENT = """
    from agents import Agent, RunConfig, Runner

    from evalyard import define_agent, define_experiment

    @define_agent
    async def agent(input, ctx):
        config = RunConfig(tracing_disabled=True)
        return (await Runner.run(Agent("desk"), input.text, run_config=config)).final_output

    experiment = define_experiment(agent=agent, timeout=30)
"""
EVAL = """
    from evalyard import define_eval

    @define_eval
    async def test(t):
        await t.send("{}")
        assert t.reply == "Hello."
"""


def test_a_second_round_can_use_the_connection_of_the_first(project, serve):
    model = serve(["Hello."] * 3)
    project.write({"experiments/desk.py": EXPERIMENT, "evals/greet_eval.py": EVAL.format("Hi")})
    with project.start("run", "--watch") as process:
        try:
            read_until(process, "Watching")
            project.write({"evals/greet_eval.py": EVAL.format("Good day")})
            read_until(process, "Watching")
        finally:
            process.kill()
    assert project.rows("attempts", "outcome") == [{"outcome": "passed"}] * 2
    assert [request.text for request in model.requests] == ["Hi", "Good day"]
