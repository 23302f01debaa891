import json

import pytest

from tests.support import wait_for

EVALS = """
import json

from evalyard import AgentError, define_eval
from evalyard.expect import equals, includes, similarity

def answer(input, ctx):
    print("noise")
    return "42"

def offline(input, ctx):
    raise AgentError("The service is down.")

async def asks(t):
    await t.send("What is it?")
    t.check(t.reply, includes("42"))

async def parses(t):
    await t.send("What is it?")
    t.check(json.loads(t.reply), equals(42))

sound = define_eval(solution=answer, tags=["good"])(asks)
sound_without_solution = define_eval(asks)
sound_though_it_raises = define_eval(solution=answer)(parses)
unsolvable = define_eval(solution=lambda input, ctx: "41")(asks)
unsolvable_by_crash = define_eval(solution=lambda input, ctx: 1 / 0)(asks)
unchecked_solution = define_eval(solution=offline)(asks)
unchecked_since_it_raises = define_eval(parses)

@define_eval
async def vacuous(t):
    await t.send("Do no harm.")
    t.not_called_tool("refund")

@define_eval
async def vacuous_without_a_gate(t):
    await t.send("What is it?")
    t.check(t.reply, similarity("42"))

@define_eval(solution=answer)
async def both(t):
    await t.send("What is it?")
    t.check(t.reply, equals(""))

@define_eval(solution=answer)
async def unchecked_typo(t):
    await t.sned("What is it?")

@define_eval
async def skipped(t):
    t.skip("Not today.")
"""
EXPERIMENT = """
from evalyard import define_agent, define_experiment

@define_agent
def real(input, ctx):
    open("real-agent-was-called", "w")

experiment = define_experiment(agent=real{options})
"""


@pytest.fixture
def planted(project):
    experiment = EXPERIMENT.format(options="")
    files = {"experiments/one.py": experiment, "experiments/two.py": experiment}
    return project.write({"evals/q_eval.py": EVALS, **files})


def test_each_eval_is_sorted_by_what_was_shown(planted):
    done = planted.cli("check", "--json", code=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    report = json.loads(done.stdout)
    assert {name: report[name] for name in report if name != "findings"} == {
        "ok": False,
        "gameable": [],
        "unfair": [],
        "sound": ["q/sound", "q/sound_without_solution", "q/sound_though_it_raises"],
        "vacuous": ["q/vacuous", "q/vacuous_without_a_gate", "q/both"],
        "unsolvable": ["q/unsolvable", "q/unsolvable_by_crash", "q/both"],
        "unchecked": ["q/unchecked_solution", "q/unchecked_since_it_raises", "q/unchecked_typo"],
        "skipped": ["q/skipped"],
    }
    assert {finding["experiment"] for finding in report["findings"]} == {"one"}
    assert "evalyard.tasks.local" in done.stderr
    assert " prefect" not in done.stderr
    assert {path.name for path in planted.root.iterdir()} == {"evals", "experiments"}


def test_the_text_says_why(planted):
    assert planted.cli("check", "two", "q/vacuous", "q/unsolvable", code=1).stdout.splitlines() == [
        "UNSOLVABLE q/unsolvable (two)",
        '  its solution failed: evals/q_eval.py:15 t.check(t.reply, includes("42")): '
        "'42' is not in '41'",
        "VACUOUS q/vacuous (two)",
        "  an agent that does nothing passes",
        "1 vacuous, 1 unsolvable.",
    ]


def test_it_succeeds_only_when_something_was_checked_and_all_of_it_is_sound(planted):
    assert planted.cli("check", "--tag", "good").stdout == "1 sound.\n"
    planted.cli("check", "one", "q/sound", "q/skipped")
    planted.cli("check", "one", "q/skipped", code=1)


def test_flags_that_differ_are_each_checked(project):
    test = """
        from evalyard import define_eval
        from evalyard.expect import equals

        @define_eval
        async def test(t):
            await t.send("Hello.")
            t.check(t.reply, equals(t.flags["expected"]))
    """
    project.write({"evals/q_eval.py": test})
    for name, expected in (("hard", "42"), ("soft", "")):
        options = f", flags={{'expected': {expected!r}}}"
        project.write({f"experiments/{name}.py": EXPERIMENT.format(options=options)})
    report = json.loads(project.cli("check", "--json", code=1).stdout)
    assert (report["sound"], report["vacuous"]) == ([], ["q"])


def test_an_eval_whose_sandbox_fails_is_not_sound(project):
    experiment = """
        from evalyard import define_experiment, define_sandbox_agent

        class Broken:
            name, default_limit, network = "broken", 1, False

            def open(self, order):
                raise OSError("out of machines")

        experiment = define_experiment(agent=define_sandbox_agent(print), sandbox=Broken())
    """
    project.write({"evals/q_eval.py": EVALS, "experiments/one.py": experiment})
    output = project.cli("check", "one", "q/sound", "q/sound_without_solution", code=1).stdout
    assert output.count("out of machines") == 2
    assert output.endswith("\n2 unchecked.\n")


def test_a_signal_ends_it_and_leaves_no_container(project, docker_image, docker_api):
    experiment = f"""
        from evalyard import define_experiment, define_sandbox_agent
        from evalyard.sandboxes import docker_sandbox

        sandbox = docker_sandbox({docker_image!r}, network=False)
        experiment = define_experiment(agent=define_sandbox_agent(print), sandbox=sandbox)
    """
    test = """
        from pathlib import Path

        from evalyard import define_eval

        async def slow(input, ctx):
            Path("id.part").write_text(ctx.sandbox.sandbox_id)
            Path("id.part").rename("id")
            await ctx.sandbox.run_command("sleep", ["600"])

        @define_eval(solution=slow)
        async def test(t):
            await t.send("Hello.")
    """
    project.write({"evals/q_eval.py": test, "experiments/one.py": experiment})
    with project.start("check") as process:
        try:
            wait_for((project.root / "id").exists)
        finally:
            process.terminate()
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (130, ""), stderr
    assert "Traceback" not in stderr
    assert not docker_api.containers(all=True, filters={"name": (project.root / "id").read_text()})
