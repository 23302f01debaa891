"""One night of `run --confirm` through the real command: 200 evals, of which four broke."""

import json
import random
import time
import uuid

from lxml import etree

from evalyard.results import Results
from evalyard.results.store.writer import Store
from tests.running.kit import Prefect
from tests.store import samples
from tests.support import wait_for

RATES = {f"suite/{n:03}": rate for n, rate in enumerate([0.98] * 140 + [0.8] * 40 + [0.5] * 20)}
BROKEN = ["suite/007", "suite/070", "suite/133", "suite/160"]
EVAL = """
    from evalyard import define_eval
    from evalyard.expect import includes

    @define_eval(rows=[{"id": f"{n:03}"} for n in range(200)], key="id")
    async def test(t, row):
        await t.send(f"suite/{row['id']}")
        t.check(t.reply, includes("right"))
"""
EXPERIMENT = """
    import json, os, random
    from collections import Counter
    from evalyard import define_agent, define_experiment

    RATES, asked = json.loads(os.environ["RATES"]), Counter()

    @define_agent
    async def agent(input, ctx):
        asked[input.text] += 1
        chance = random.Random(f"{os.environ['NIGHT']} {input.text} {asked[input.text]}")
        return "right" if chance.random() < RATES[input.text] else "wrong"

    experiment = define_experiment(agent=agent)
"""


def add_earlier_nights(store, count):
    """Like the one stored night, with each outcome drawn afresh."""
    chance = random.Random(0)
    with Results(store) as results:
        (run,) = results.runs()
        attempts = results.attempts(run.run_id, tables=())
    for night in range(count):
        night = {"run_id": f"0{night}"}
        outcomes = ("passed" if chance.random() < RATES[a.eval_id] else "failed" for a in attempts)
        drawn = [a.model_copy(update=night | {"outcome": next(outcomes)}) for a in attempts]
        samples.save(store, drawn, run.model_copy(update=night))


def test_confirm_names_what_broke_and_excuses_the_rest(project):
    name = f"nightly_{uuid.uuid4().hex[:8]}"
    project.write({"evals/suite_eval.py": EVAL, f"experiments/{name}.py": EXPERIMENT})
    project.cli("run", "--quiet", code=1, env={"NIGHT": "1", "RATES": json.dumps(RATES)})
    add_earlier_nights(Store(str(project.root / ".evalyard")), 9)

    prefect = Prefect()
    about = {"prefect.resource.id": f"evalyard.experiment.{name}"}
    trigger = {"type": "event", "posture": "Reactive", "expect": ["evalyard.regression"]}
    automation = prefect.post(
        "/automations/",
        name=name,
        trigger=trigger | {"match": about},
        actions=[{"type": "do-nothing"}],
    )
    tonight = {"NIGHT": "2", "RATES": json.dumps(RATES | dict.fromkeys(BROKEN, 0))}
    done = project.cli("run", "--confirm", "--json", "--junit", "run.xml", code=1, env=tonight)

    summary = json.loads(done.stdout)
    (part,) = summary["experiments"]
    assert summary["regressed"] == BROKEN
    assert [one["eval_id"] for one in part["verdicts"] if one["verdict"] != "passed"] == BROKEN
    assert len(part["run"]["findings"]["excused"]) > 10
    assert f"Confirmed regressions: {', '.join(BROKEN)}." in done.stderr
    failing = etree.parse(project.root / "run.xml").xpath("//testcase[failure or error]/@name")
    assert failing == BROKEN

    rows = project.rows("attempts", "purpose, outcome", f"where run_id = '{summary['run_id']}'")
    planned = [row["outcome"] for row in rows if row["purpose"] == "planned"]
    assert part["pass_rate"] == planned.count("passed") / 200
    assert 200 + part["confirm_attempts"] == len(rows) <= 300

    again = project.cli("run", "--resume", "--json", code=1, env=tonight)
    assert json.loads(again.stdout)["regressed"] == BROKEN

    def events(event, resource):
        wanted = {"event": {"name": [event]}, "resource": {"id": [resource]}}
        return wait_for(
            lambda: prefect.post("/events/filter", filter=wanted)["events"] or time.sleep(0.5), 200
        )

    (event,) = events("evalyard.regression", *about.values())
    assert event["payload"]["regressed"] == BROKEN
    assert events("prefect.automation.triggered", f"prefect.automation.{automation['id']}")
