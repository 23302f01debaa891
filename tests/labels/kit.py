"""Runs with judged assertions, stored without asking any model."""

import csv

from evalyard.results.store.writer import Store
from tests.store import samples


def judged(passed, text="On its way.", name="helpful", **material):
    return {
        "name": name,
        "named": True,
        "severity": "soft",
        "status": "passed",
        "score": float(passed),
        "rationale": "THE JUDGE'S REASONS",
        "judgement": {
            "scorer": "closed_qa",
            "arguments": {"criteria": "Is it helpful?"},
            "material": {"text": text, **material},
            "passed": passed,
        },
    }


def stored(project, assertions, experiment="baseline"):
    """`assertions` has those of one attempt for each eval id."""
    project.write({"evalyard_config.py": "import evalyard\nconfig = evalyard.define_config()"})
    store = Store(str(project.root / ".evalyard"))
    run = samples.run(experiment=experiment, eval_ids=list(assertions))
    writer = store.begin(run, {})
    for eval_id, own in assertions.items():
        writer.append(samples.attempt(eval_id, experiment=experiment, assertions=own))
    writer.finish(samples.ended(run))
    return store


def read_rows(file):
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def write_rows(file, rows, encoding="utf-8", **dialect):
    with file.open("w", encoding=encoding, errors="replace", newline="") as out:
        writer = csv.DictWriter(out, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return file
