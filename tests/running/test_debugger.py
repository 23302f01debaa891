"""`breakpoint()` in an agent, on a terminal."""

import os
import pty
import select
import time

from tests.running.kit import echo_evals, outcomes

EXPERIMENT = """
    from evalyard import define_agent, define_experiment

    @define_agent
    {kind} agent(input, ctx):
        breakpoint()
        return input.text

    experiment = define_experiment(agent=agent, timeout=2)
"""


def test_the_prompt_stays_and_the_clock_stands_still(project):
    for name, kind in {"on_the_loop": "async def", "in_a_thread": "def"}.items():
        project.write({f"experiments/{name}.py": EXPERIMENT.format(kind=kind)})
    project.write({"evals/echo_eval.py": echo_evals(1)})
    ours, theirs = pty.openpty()

    def read_until(words):
        screen = b""
        while words not in screen:
            screen += os.read(ours, 65536)
        return screen

    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": {"TERM": "xterm"}}
    with project.start("run", "--max-concurrency", 1, **terminal) as process:
        os.close(theirs)
        try:
            for _ in range(2):
                read_until(b"(Pdb) ")
                time.sleep(2.5)
                assert not select.select([ours], [], [], 0)[0], os.read(ours, 65536)
                os.write(ours, b"input.text.upper()\n")
                assert b"'CASE 0'" in read_until(b"(Pdb) ")
                os.write(ours, b"continue\n")
            assert b"blocks the event loop" not in read_until(b"on_the_loop: 1 passed")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
    assert set(outcomes(project).values()) == {"passed"}
