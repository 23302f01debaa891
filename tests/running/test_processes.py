"""Children and threads of an agent, and files that a run owes its caller."""

from tests.running.kit import echo_evals, outcomes

FORKING = """
    import multiprocessing, signal, time
    from evalyard import define_agent, define_experiment

    fork = multiprocessing.get_context("fork")

    @define_agent
    def agent(input, ctx):
        for pause in (0, 0.2):
            child = fork.Process(target=time.sleep, args=[60])
            child.start()
            time.sleep(pause)
            child.terminate()
            child.join(30)
            assert child.exitcode == -signal.SIGTERM
        with fork.Pool(2) as pool:
            return pool.apply(str, [input.text])

    experiment = define_experiment(agent=agent)
"""
SLOW_THREADS = """
    import time
    from evalyard import define_agent, define_experiment

    @define_agent
    def agent(input, ctx):
        print("enter", flush=True)
        try:
            if input.text == "case 0":
                time.sleep(4)
            while input.text != "case 2":
                time.sleep(0.01)
        finally:
            print("leave", flush=True)
        return input.text

    experiment = define_experiment(agent=agent, timeout=1, max_concurrency=1)
"""


def test_a_forked_child_can_be_terminated_and_an_unwritten_report_fails_the_run(project):
    project.write({"experiments/e.py": FORKING, "evals/echo_eval.py": echo_evals(1), "out": ""})
    done = project.cli("run", "--junit", "out/junit.xml", code=1)
    assert list(outcomes(project).values()) == ["passed"]
    assert "junit.xml could not be written" in done.stdout


def test_a_timed_out_thread_is_stopped_and_holds_its_slot_until_then(project):
    project.write({"experiments/e.py": SLOW_THREADS, "evals/echo_eval.py": echo_evals(3)})
    lines = project.cli("run", code=1).stdout.splitlines()
    assert [line for line in lines if line in ("enter", "leave")] == ["enter", "leave"] * 3
    assert any("echo/0000 (attempt 0) has ended, but its thread" in line for line in lines)
    assert [end for _, end in sorted(outcomes(project).items())] == ["errored", "errored", "passed"]


def test_a_reporter_that_fails_leaves_no_earlier_runs_file(project):
    config = """
        from evalyard import define_config
        from evalyard.reporters import Json

        class Broken(Json):
            def render(self, summary):
                raise OSError("No space left on device")

        config = define_config(reporters=[Broken("summary.json")])
    """
    project.cli("init")
    project.write({"evalyard_config.py": config, "summary.json": "stale"})
    assert "No space left" in project.cli("run", "baseline", "greeting", code=1).stdout
    assert not (project.root / "summary.json").exists()
