"""What a run holds and copies follows what is in flight, and not what has gone before."""

import gc
import weakref
from collections import Counter

import evalyard
from evalyard import define_agent, define_eval, define_experiment
from evalyard.results.store import staging


@define_eval(rows=range(6))
async def echoes(t, number):
    await t.send(str(number))
    assert t.reply == str(number)


class History:
    pass


def test_a_passed_attempt_is_freed_without_the_collector(tmp_path):
    alive, most = weakref.WeakSet(), []

    @define_agent
    async def agent(input, ctx):
        ctx.session.state["history"] = history = History()
        alive.add(history)
        most.append(len(alive))
        return input.text

    gc.disable()
    try:
        experiment = define_experiment(agent=agent, max_concurrency=1)
        assert evalyard.run(experiment, echoes, project=tmp_path).exit_code == 0
    finally:
        gc.enable()

    assert len(most) == 6 and max(most) <= 2


def test_no_experiment_copies_the_journal_of_another(tmp_path, monkeypatch):
    copies, stage = Counter(), staging.stage

    def counting(place, run, scratch):
        copies[run.experiment] += 1
        return stage(place, run, scratch)

    @define_agent
    async def agent(input, ctx):
        return "Something else."

    monkeypatch.setattr(staging, "stage", counting)
    experiments = {name: define_experiment(agent=agent) for name in "abcd"}
    assert evalyard.run(experiments, echoes, project=tmp_path, confirm=True).exit_code == 1

    assert copies == dict.fromkeys("abcd", 2)  # For `confirm`, and for its Parquet files.
