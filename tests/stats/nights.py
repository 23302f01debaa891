"""Writes runs into a real store. Each eval's attempts are spelt as letters, such as "PPF"."""

from collections import Counter

from benchmarks.simulation import drive
from evalyard.flows.strategies.confirm import Inquiry
from evalyard.flows.strategies.protocol import evidence_of
from evalyard.results import Results, compare, summarise
from evalyard.results.analysis.confirm import Confirmation
from evalyard.results.store.writer import Store
from tests.store import samples

LETTERS = {
    "P": {"outcome": "passed"},
    "F": {"outcome": "failed"},
    "E": {"outcome": "errored", "error_kind": "agent"},
    "I": {"outcome": "errored", "error_kind": "infra"},
    "S": {"outcome": "skipped"},
    "O": {"outcome": "passed", "scored_only": True},
    "R": {"outcome": "passed", "tries": [{"reason": "429", "cost_usd": 0.5}]},
    "C": {"outcome": "passed", "cached_from": "earlier"},
    "-": {"outcome": None, "stop_reason": "interrupted"},
}


class Nights:
    def __init__(self, location):
        self.store = Store(str(location))
        self.count = 0
        self.reruns = {}
        """How many reruns each eval had in the last confirmed run."""

    def add(
        self,
        evals,
        *,
        settings=None,
        fields=None,
        reruns=None,
        status="completed",
        sources=None,
        **record,
    ):
        """Stores a run. `fields` adds to an eval's attempts, and `reruns` confirms the run.

        `reruns` spells what each eval's reruns give; its last letter repeats for ever.
        """
        self.count += 1
        settings = {"agent": "shop", "runs": max(map(len, evals.values())), **(settings or {})}
        record = {"run_id": f"r{self.count:03}", "eval_ids": list(evals), **record}
        run = samples.run(settings=settings, **record)
        writer = self.store.begin(run, sources or {})

        def attempt(name, number, letter, **more):
            more = {"turns": [], **LETTERS[letter], **(fields or {}).get(name, {}), **more}
            result = samples.attempt(name, number, run.run_id, run.experiment, **more)
            writer.append(result)
            return result

        for name, letters in evals.items():
            for number, letter in enumerate(letters):
                attempt(name, number, letter)
        if reruns is not None:
            run = run.model_copy(update={"findings": self._confirm(run, reruns, attempt)})
        writer.finish(samples.ended(run, status))
        return run.run_id

    def _confirm(self, run, reruns, attempt):
        with Results(self.store) as results:
            known = Confirmation(results, run)
        self.reruns = Counter()

        def rerun(name):
            done = self.reruns[name]
            self.reruns[name] += 1
            letter = reruns[name][min(done, len(reruns[name]) - 1)]
            return known.forgive(attempt(name, run.settings.runs + done, letter, purpose="confirm"))

        inquiry = Inquiry(known.tonight, known.pasts, early_exit=run.settings.early_exit)
        drive(inquiry, lambda _, counts: evidence_of(map(rerun, Counter(counts).elements())))
        return known.complete(inquiry.findings())

    def summary(self, run="latest"):
        with Results(self.store) as results:
            return summarise(results, results.resolve(run))

    def latest(self):
        return self.summary().experiments[0]

    def compare(self, a="r001", b="latest"):
        with Results(self.store) as results:
            (only,) = compare(results, a, b)
        return only
